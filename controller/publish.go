package controller

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/controller/plan"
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

// readRoster reads the signing key and the roster, from the records or from a backup.
func readRoster(get func(records.Table, string, any) bool) (p published, err error) {
	p.manifests = map[string]signedManifest{}
	if !get(tableMeta, keySigner, &p.signer) || !validSigner(p.signer) || !get(tableMeta, keyRoster, &p.rosterDoc) {
		return p, errors.New("the signing key or the roster is missing")
	}
	p.roster, err = p.signer.Chain.OpenRoster(p.rosterDoc)
	return p, err
}

func readPublished(tx *records.Tx) (published, error) {
	p, err := readRoster(tx.Get)
	if err != nil {
		return p, err
	}
	for name, doc := range records.All[cluster.Signed](tx, tableManifests) {
		if p.manifests[name], err = openWhole(p.signer, doc); err != nil {
			return p, err
		}
	}
	return p, nil
}

// putHoldersFirst spares a holder the rounds that it would lose to voters that
// are a generation ahead of it.
func (t *txn) putHoldersFirst(saved *published, changed []cluster.Manifest, holders func(policy string) []lease.NodeID) {
	for i := range changed {
		name := changed[i].Policy.Name
		old, existed := saved.manifests[name]
		next := t.next.manifests[name]
		switch {
		case !existed:
			continue
		case old.Lease.Generation == next.Lease.Generation:
			next.first, next.until = old.first, old.until
		default:
			next.first, next.until = holders(name), time.Now().Add(headStart)
		}
		t.next.manifests[name] = next
	}
}

// feed hands each node the documents and secrets that it lacks.
type feed struct{ store *store }

// awaitDocuments returns what a node lacks as soon as there is any, or an empty
// bundle after cluster.PollTime.
func (f *feed) awaitDocuments(ctx context.Context, node cluster.Member, have cluster.Index) (cluster.Bundle, error) {
	ctx, cancel := context.WithTimeout(ctx, cluster.PollTime)
	defer cancel()
	for {
		bundle, replaced, waiting, err := f.documents(node.ID, have)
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

// documents returns what a node lacks. If waiting, there is more that it cannot have yet.
func (f *feed) documents(node lease.NodeID, have cluster.Index) (b cluster.Bundle, replaced <-chan struct{}, waiting bool, err error) {
	// No change may come between the manifests and their secrets.
	err = f.store.hold(func(*plan.Planner) error {
		p := f.store.current()
		if _, member := p.roster.ByID(node); !member {
			return errRemoved
		}
		b, replaced = cluster.Bundle{Version: cluster.WireVersion, Chain: p.signer.Chain}, p.replaced
		if (cluster.Stamp{Revision: p.roster.Revision, Epoch: p.rosterDoc.Epoch}).After(have.Roster) {
			b.Roster = &p.rosterDoc
		}
		return f.store.view(func(tx *records.Tx) { waiting = f.addManifests(&b, tx, p, node, have) })
	})
	return b, replaced, waiting, err
}

func (f *feed) addManifests(b *cluster.Bundle, tx *records.Tx, p *published, node lease.NodeID, have cluster.Index) (waiting bool) {
	size, sent := 0, map[cluster.SecretRef]bool{}
	for _, name := range slices.Sorted(maps.Keys(p.manifests)) {
		m := p.manifests[name]
		newer := cluster.Stamp{Revision: m.Revision, Epoch: m.doc.Epoch}.After(have.Manifests[name])
		if size >= cluster.BundleBudget || (newer && f.store.contacts.withheld(m, node)) {
			waiting = true
			continue
		}
		if newer {
			b.Manifests, size = append(b.Manifests, m.doc), size+len(m.doc.Body)
		}
		for _, ref := range m.SecretsFor(node) {
			if wanted := newer || slices.Contains(have.Lacks, ref); !wanted || sent[ref] {
				continue
			}
			if value, ok := secretValue(tx, ref); ok {
				b.Secrets = append(b.Secrets, cluster.Secret{SecretRef: ref, Value: value})
				sent[ref], size = true, size+len(value)
			}
		}
	}
	return waiting
}

// firstDocuments is enough for a new node to start on. The manifests follow over its uplink.
func (p *published) firstDocuments() cluster.Bundle {
	roster := p.rosterDoc
	return cluster.Bundle{Version: cluster.WireVersion, Chain: p.signer.Chain, Roster: &roster}
}
