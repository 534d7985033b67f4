package controller

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/controller/records"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// headStart is the longest that others wait for a holder to save a new generation.
const headStart = 500 * time.Millisecond

// published is the signed documents as they are on disk. A change makes a new one.
type published struct {
	signer    *cluster.Signer
	roster    *cluster.Roster
	rosterDoc cluster.Signed
	manifests map[string]signedManifest
	// replaced is closed when there is a newer one.
	replaced chan struct{}
}

type signedManifest struct {
	// Manifest has its settings decrypted.
	*cluster.Manifest
	doc cluster.Signed
	// Only the nodes in first are sent the manifest, until they have it or until passes.
	first []lease.NodeID
	until time.Time
}

func readPublished(tx *records.Tx) (published, error) {
	p := published{manifests: map[string]signedManifest{}}
	if !tx.Get(tableMeta, keySigner, &p.signer) || !validSigner(p.signer) || !tx.Get(tableMeta, keyRoster, &p.rosterDoc) {
		return p, errors.New("the signing key or the roster is missing")
	}
	var err error
	if p.roster, err = p.signer.Chain.OpenRoster(p.rosterDoc); err != nil {
		return p, err
	}
	for name, doc := range records.All[cluster.Signed](tx, tableManifests) {
		m, err := openWhole(p.signer, doc)
		if err != nil {
			return p, err
		}
		p.manifests[name] = signedManifest{Manifest: m, doc: doc}
	}
	return p, nil
}

func (c *Controller) publish(next published) {
	if c.saved != nil {
		close(c.saved.replaced)
	}
	next.replaced = make(chan struct{})
	c.saved = &next
}

func (c *Controller) current() *published {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.saved
}

// putHoldersFirst spares a holder the rounds that it would lose to voters that
// are a generation ahead of it.
func (c *Controller) putHoldersFirst(t *txn, changed []cluster.Manifest) {
	for i := range changed {
		name := changed[i].Policy.Name
		old, existed := c.saved.manifests[name]
		next := t.next.manifests[name]
		switch {
		case !existed:
			continue
		case old.Lease.Generation == next.Lease.Generation:
			next.first, next.until = old.first, old.until
		default:
			next.first, next.until = c.holders(name), time.Now().Add(headStart)
		}
		t.next.manifests[name] = next
	}
}

// withheld reports whether a node has to wait for a holder to get the manifest.
func (c *Controller) withheld(m signedManifest, from lease.NodeID) bool {
	if !time.Now().Before(m.until) || slices.Contains(m.first, from) {
		return false
	}
	return slices.ContainsFunc(m.first, func(holder lease.NodeID) bool {
		return c.nodes[holder] != nil && c.nodes[holder].report.Policies[m.Policy.Name].Generation < m.Lease.Generation
	})
}

// awaitDocuments returns what a node lacks as soon as there is any, or an empty
// bundle after cluster.PollTime.
func (c *Controller) awaitDocuments(ctx context.Context, node lease.NodeID, have cluster.Index) (cluster.Bundle, error) {
	ctx, cancel := context.WithTimeout(ctx, cluster.PollTime)
	defer cancel()
	for {
		bundle, replaced, waiting, err := c.documents(node, have)
		if err != nil || !bundle.Empty() {
			return bundle, err
		}
		var again <-chan time.Time
		if waiting {
			again = time.After(headStart / 25)
		}
		select {
		case <-ctx.Done():
			return bundle, nil
		case <-replaced:
		case <-again:
		}
	}
}

func (c *Controller) documents(node lease.NodeID, have cluster.Index) (b cluster.Bundle, replaced <-chan struct{}, waiting bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.saved
	if err := c.superseded(); err != nil {
		return b, nil, false, err
	}
	if _, member := p.roster.ByID(node); !member {
		return b, nil, false, errRemoved
	}
	b = cluster.Bundle{Version: cluster.WireVersion, Chain: p.signer.Chain}
	if (cluster.Stamp{Revision: p.roster.Revision, Epoch: p.rosterDoc.Epoch}).After(have.Roster) {
		b.Roster = &p.rosterDoc
	}
	err = c.db.View(func(tx *records.Tx) error {
		size, sent := 0, map[cluster.SecretRef]bool{}
		for _, name := range slices.Sorted(maps.Keys(p.manifests)) {
			m := p.manifests[name]
			newer := cluster.Stamp{Revision: m.Revision, Epoch: m.doc.Epoch}.After(have.Manifests[name])
			if size >= cluster.BundleBudget || newer && c.withheld(m, node) {
				waiting = true
				continue
			}
			if newer {
				b.Manifests, size = append(b.Manifests, m.doc), size+len(m.doc.Body)
			}
			for _, ref := range m.SecretsFor(node) {
				if sent[ref] || !newer && !slices.Contains(have.Lacks, ref) {
					continue
				}
				if value, ok := secretValue(tx, ref); ok {
					b.Secrets = append(b.Secrets, cluster.Secret{SecretRef: ref, Value: value})
					sent[ref], size = true, size+len(value)
				}
			}
		}
		return nil
	})
	return b, p.replaced, waiting, err
}

// firstDocuments is enough for a new node to start on. The manifests follow over its uplink.
func (p *published) firstDocuments() cluster.Bundle {
	roster := p.rosterDoc
	return cluster.Bundle{Version: cluster.WireVersion, Chain: p.signer.Chain, Roster: &roster}
}
