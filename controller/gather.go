package controller

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/controller/records"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// gathering collects the newest documents from a backup and from the members.
type gathering struct {
	signer *cluster.Signer

	// mu is for the nodes that dial in. Once it is over, a late call changes nothing.
	mu     sync.Mutex
	over   bool
	roster *cluster.Roster
	// revisions has, by TLS key, the revision of the roster that each node holds.
	revisions map[string]uint64
	manifests map[string]signedManifest
}

func newGathering(backup *records.Backup) (*gathering, error) {
	g := &gathering{revisions: map[string]uint64{}, manifests: map[string]signedManifest{}}
	var doc cluster.Signed
	if !backup.Get(tableMeta, keySigner, &g.signer) || !validSigner(g.signer) || !backup.Get(tableMeta, keyRoster, &doc) {
		return nil, records.Damaged("the signing key or the roster is missing")
	}
	var err error
	if g.roster, err = g.signer.Chain.OpenRoster(doc); err != nil {
		return nil, records.Damaged(err.Error())
	}
	for name := range backup.Tables[tableManifests] {
		var doc cluster.Signed
		backup.Get(tableManifests, name, &doc)
		if err := g.merge(cluster.Bundle{Chain: g.signer.Chain, Manifests: []cluster.Signed{doc}}); err != nil {
			return nil, records.Damaged(err.Error())
		}
	}
	return g, nil
}

func (g *gathering) merge(b cluster.Bundle) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.over {
		return nil
	}
	chain, err := g.signer.Chain.Follow(b.Chain)
	if err != nil {
		return api.Errorf(api.CodeWrongCluster, "the backup is not of this host's cluster: %v", err).
			WithRemedy("restore it on a member of its own cluster, or on a host that has joined none")
	}
	if len(chain) > len(g.signer.Chain) {
		return api.Errorf(api.CodeBackupStale, "the signing key was rotated after this backup was taken").
			WithRemedy("restore a backup that was taken after the rotation")
	}
	if b.Roster != nil && b.Roster.Epoch == chain.Epoch() {
		roster, err := chain.OpenRoster(*b.Roster)
		if err != nil {
			return err
		}
		if roster.Revision > g.roster.Revision {
			g.roster = roster
		}
	}
	for _, doc := range b.Manifests {
		if doc.Epoch != chain.Epoch() {
			continue
		}
		m, err := chain.OpenManifest(doc)
		if err != nil {
			return err
		}
		if old, ok := g.manifests[m.Policy.Name]; !ok || m.Revision > old.Revision {
			g.manifests[m.Policy.Name] = signedManifest{Manifest: m, doc: doc}
		}
	}
	return nil
}

// run reads the documents of this host and of a majority, or says why there can be no restore.
func (g *gathering) run(ctx context.Context, r cluster.Revival) error {
	if r.Local != nil {
		if err := g.merge(r.Local()); err != nil {
			return err
		}
		g.heard(r.Self.TLSKey, g.roster.Revision)
	}
	silent, err := g.askMembers(ctx, r.Self)
	if err != nil {
		return err
	}
	if err := g.awaitMajority(ctx, r); err != nil {
		return err
	}
	g.mu.Lock()
	g.over = true
	g.mu.Unlock()
	if err := g.check(r.Self, r.Local != nil); err != nil {
		return err
	}
	return g.checkMajority(r.Gone, silent)
}

// askMembers asks every member, and then those that the answers name. It
// returns the members that did not answer, apart from the controller.
func (g *gathering) askMembers(ctx context.Context, self cluster.Member) (silent []answer[cluster.Bundle], err error) {
	asked := map[lease.NodeID]bool{}
	for {
		roster := g.roster
		fresh := slices.DeleteFunc(slices.Clone(roster.Members), func(m cluster.Member) bool { return asked[m.ID] })
		if len(fresh) == 0 {
			return slices.DeleteFunc(silent, func(a answer[cluster.Bundle]) bool {
				m, member := roster.ByID(a.node.ID)
				return !member || m.ID == self.ID || m.Has(api.RoleController)
			}), nil
		}
		for _, a := range askAll(ctx, fresh, func(ctx context.Context, id lease.NodeID) (cluster.Bundle, error) {
			m, _ := roster.ByID(id)
			return rescue(ctx, g.signer, m, cluster.Bundle{Version: cluster.WireVersion, Chain: g.signer.Chain})
		}) {
			asked[a.node.ID] = true
			if code := api.CodeOf(a.err); code == api.CodeConflict || code == api.CodeBackupStale {
				return nil, fmt.Errorf("node %s says: %w", a.node.Name, a.err)
			} else if a.err != nil {
				silent = append(silent, a)
			} else if err := g.merge(a.value); err != nil {
				return nil, err
			} else {
				g.heard(a.node.TLSKey, g.roster.Revision)
			}
		}
	}
}

// check refuses a restore on a host that the newest roster has no place for.
func (g *gathering) check(self cluster.Member, wasMember bool) error {
	if _, listed := g.roster.ByID(self.ID); wasMember && !listed {
		return errRemoved
	}
	if m, taken := g.roster.ByName(self.Name); taken && m.ID != self.ID && !m.Has(api.RoleController) {
		return api.Errorf(api.CodeNameTaken, "the cluster already has a node named %s", m.Name).WithRemedy("give another with --name")
	}
	return nil
}

func (g *gathering) warnings(r cluster.Revival) (warnings []api.Reason) {
	self, gone := r.Self, r.Gone
	warn := func(code api.Code, nodes []string, format string) {
		if len(nodes) > 0 {
			message := fmt.Sprintf(format, strings.Join(nodes, ", "))
			warnings = append(warnings, api.Reason{Code: code, Message: message, NodeIDs: nodes, RelayIDs: []string{}})
		}
	}
	var old []string
	for _, m := range g.roster.Members {
		if m.Has(api.RoleController) && m.Name != self.Name && !slices.Contains(gone, m.Name) {
			old = append(old, m.Name)
		}
	}
	warn(api.CodeOffline, gone, "%s left the roster; a policy that waits for such a node goes on after `incumbent confirm-down`")
	warn(api.CodeOffline, g.tally(gone).unread, "%s did not answer, and will hear of the new controller from peers")
	if r.Local == nil && !g.tally(gone).sure() {
		var members []string
		for _, m := range g.roster.Members {
			members = append(members, m.Name)
		}
		warn(api.CodeOffline, members, "the newest roster in reach has only %s; if the cluster had grown since, "+
			"tokens and nodes that were removed are back: stop this daemon, and restore on one of the later members")
	}
	warn(api.CodeOffline, old, "the old controller's node stays a member; if it is gone for good, run `incumbent node rm %s`")
	return warnings
}

// rescue gives a bundle to a member's control port and returns the member's documents.
func rescue(ctx context.Context, signer *cluster.Signer, m cluster.Member, give cluster.Bundle) (got cluster.Bundle, err error) {
	config, err := cluster.KeyTLS(signer.Key, func(key ed25519.PublicKey) error {
		if !key.Equal(m.TLSKey) {
			return errors.New("another host has its address")
		}
		return nil
	})
	if err != nil {
		return got, err
	}
	caller := cluster.NewCaller(config)
	defer caller.Close()
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	err = errors.New("it has no address")
	for _, address := range m.ControlAddresses() {
		if err = caller.Call(ctx, address, cluster.PathRescue, give, &got); err == nil || api.CodeOf(err) != "" {
			break
		}
	}
	return got, err
}
