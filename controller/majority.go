package controller

import (
	"context"
	"crypto/ed25519"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/controller/records"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/loops"
	"github.com/incumbent-ha/incumbent/lease"
)

// A backup's roster may name nodes and API tokens that were revoked since. So a
// restore signs nothing until it has the newest roster that a majority holds.

// gathering collects the newest documents from a backup and from the members.
type gathering struct {
	signer *cluster.Signer
	// off are the controllers that the user says are off. They stay members, and are not waited for.
	off []string

	// mu is for the nodes that dial in. Once it is over, a late call changes nothing.
	mu     sync.Mutex
	over   bool
	roster *cluster.Roster
	// revisions has, by TLS key, the revision of the roster that each node holds.
	revisions map[string]uint64
	manifests map[string]signedManifest
}

func newGathering(backup *records.Backup) (*gathering, error) {
	p, err := readRoster(backup.Get)
	if err != nil {
		return nil, records.Damaged(err.Error())
	}
	g := &gathering{signer: p.signer, roster: p.roster, manifests: p.manifests, revisions: map[string]uint64{}}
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
		return cluster.ErrBackupStale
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
// returns the members that did not answer, apart from an only controller.
func (g *gathering) askMembers(ctx context.Context, self cluster.Member) (silent []answer[cluster.Bundle], err error) {
	asked := map[lease.NodeID]bool{}
	for {
		roster := g.roster
		fresh := slices.DeleteFunc(slices.Clone(roster.Members), func(m cluster.Member) bool { return asked[m.ID] })
		if len(fresh) == 0 {
			return slices.DeleteFunc(silent, func(a answer[cluster.Bundle]) bool {
				m, member := roster.ByID(a.node.ID)
				return !member || m.ID == self.ID || isOnlyController(roster, m)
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
	gone, t := r.Gone, g.tally(r.Gone)
	warn := func(nodes []string, format string) {
		if len(nodes) > 0 {
			message := fmt.Sprintf(format, strings.Join(nodes, ", "))
			warnings = append(warnings, api.Reason{Code: api.CodeOffline, Message: message, NodeIDs: nodes, RelayIDs: []string{}})
		}
	}
	var old []string
	for _, m := range g.roster.Members {
		if m.Has(api.RoleController) && m.Name != r.Self.Name && !slices.Contains(gone, m.Name) {
			old = append(old, m.Name)
		}
	}
	warn(gone, "%s left the roster; a policy that waits for such a node goes on after `incumbent confirm-down NODE --it-is-off`")
	warn(t.unread, "%s did not answer, and will hear of the new controller from peers")
	if r.Local == nil && !t.sure() {
		var members []string
		for _, m := range g.roster.Members {
			members = append(members, m.Name)
		}
		warn(members, "the newest roster in reach has only %s; if the cluster had grown since, "+
			"tokens and nodes that were removed are back: stop this daemon, and restore on one of the later members")
	}
	warn(old, "%s stayed on the roster, without the controller's role; for a host that is off for good, run `incumbent confirm-down NODE --it-is-off` and `incumbent node rm NODE`")
	return warnings
}

// rescue gives a bundle to a member's control port and returns the member's documents.
func rescue(ctx context.Context, signer *cluster.Signer, m cluster.Member, give cluster.Bundle) (got cluster.Bundle, err error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	err = callMember(ctx, signer.Key, m, cluster.PathRescue, give, &got)
	return got, err
}

const (
	// majorityWait outlasts a node's call to the lost controller, and its pause before the next.
	majorityWait = 8 * time.Second
	majorityPoll = 100 * time.Millisecond
)

var errRestoring = api.Errorf(api.CodeRecovering, "the controller is being restored, and needs this node's roster")

// tally says who has shown a roster, and how many must.
type tally struct {
	read, unread []string
	needed       int
	// ahead is true while a member has a newer roster than any that was read.
	ahead bool
	// majority is more than needed in a cluster of one or two.
	majority int
}

func (t tally) enough() bool { return len(t.read) >= t.needed && !t.ahead }

// sure is false for a roster so small that it may be all that a grown cluster has left behind.
func (t tally) sure() bool { return t.enough() && len(t.read) >= t.majority }

func isOnlyController(roster *cluster.Roster, m cluster.Member) bool {
	return m.Has(api.RoleController) && len(roster.ControllerNodes()) == 1
}

// count leaves out the members that the operator says are gone for good.
func count(roster *cluster.Roster, revisions map[string]uint64, gone []string) (t tally) {
	voices := 0
	for _, m := range roster.Members {
		revision, heard := revisions[string(m.TLSKey)]
		switch {
		case heard && revision <= roster.Revision:
			t.read = append(t.read, m.Name)
		case heard:
			t.ahead, t.unread = true, append(t.unread, m.Name)
		case slices.Contains(gone, m.Name):
			continue
		case !isOnlyController(roster, m):
			t.unread = append(t.unread, m.Name)
		}
		voices++
	}
	// The lost controller cannot answer. In a cluster of one or two, all the others will do.
	t.majority = lease.Majority(voices)
	t.needed = min(t.majority, len(t.read)+len(t.unread))
	return t
}

func (g *gathering) tally(gone []string) tally {
	g.mu.Lock()
	defer g.mu.Unlock()
	return count(g.roster, g.revisions, slices.Concat(gone, g.off))
}

func (g *gathering) heard(key ed25519.PublicKey, revision uint64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.over {
		g.revisions[string(key)] = revision
	}
}

// awaitMajority hears the members whose control port is out of reach. A member
// has the mesh for that. A new host can meet them only at the old controller's address.
func (g *gathering) awaitMajority(ctx context.Context, r cluster.Revival) error {
	if g.tally(r.Gone).sure() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, majorityWait)
	defer cancel()
	if r.Local != nil {
		return g.askOverMesh(ctx, r)
	}
	if !slices.ContainsFunc(r.Self.ControlAddresses(), func(a string) bool { return slices.Contains(g.roster.Controllers, a) }) {
		return nil
	}
	listener, err := r.Listen(r.Self.ControlPort)
	if err != nil {
		return fmt.Errorf("listen for the members' rosters: %w", err)
	}
	go func() {
		for loops.Sleep(ctx, majorityPoll) && !g.tally(r.Gone).sure() {
		}
		cancel()
	}()
	return g.takeCalls(ctx, listener)
}

// askOverMesh learns which roster each peer has. The node itself fetches a newer one.
func (g *gathering) askOverMesh(ctx context.Context, r cluster.Revival) error {
	for !g.tally(r.Gone).enough() && loops.Sleep(ctx, majorityPoll) {
		for _, a := range askAll(ctx, g.roster.Members, func(ctx context.Context, id lease.NodeID) (*cluster.Report, error) {
			ctx, cancel := context.WithTimeout(ctx, chaseTimeout)
			defer cancel()
			return r.Report(ctx, id)
		}) {
			if a.err == nil {
				g.heard(a.node.TLSKey, a.value.RosterRevision)
			}
		}
		if err := g.merge(r.Local()); err != nil {
			return err
		}
	}
	return nil
}

// takeCalls reads the rosters of the nodes that dial in, and gives them nothing.
func (g *gathering) takeCalls(ctx context.Context, listener net.Listener) error {
	config := cluster.KeyTLS(g.signer.Key, anyKey)
	mux := http.NewServeMux()
	mux.Handle("POST "+cluster.PathReport, cluster.Handle(func(r *http.Request) (any, error) {
		var call cluster.ReportCall
		if err := cluster.ReadCall(r, cluster.MaxMessage, &call); err != nil || call.Report == nil {
			return nil, errRestoring
		}
		if call.Roster != nil {
			if err := g.merge(cluster.Bundle{Chain: g.signer.Chain, Roster: call.Roster}); err != nil {
				return nil, err
			}
		}
		g.heard(cluster.PeerKey(*r.TLS), call.Report.RosterRevision)
		return nil, errRestoring
	}))
	// A refusal here would end the node's session before it has sent its roster.
	mux.Handle("POST "+cluster.PathDocuments, cluster.Handle(func(r *http.Request) (any, error) {
		loops.Sleep(r.Context(), chaseTimeout)
		return nil, errRestoring
	}))
	return cluster.Serve(ctx, listener, config, mux, slog.New(slog.DiscardHandler))
}

// checkMajority refuses a restore that could undo a removal or a revocation that it has not seen.
func (g *gathering) checkMajority(gone []string, silent []answer[cluster.Bundle]) error {
	t := g.tally(gone)
	for _, name := range gone {
		if _, listed := g.roster.ByName(name); !listed {
			return api.Errorf(api.CodeNotFound, "the roster has no node %q", name).WithRemedy("leave it out of --gone")
		}
		if slices.Contains(t.read, name) || slices.Contains(t.unread, name) {
			return api.Errorf(api.CodeNodeAlive, "%s has just answered, so it is not gone", name).WithRemedy("leave it out of --gone")
		}
	}
	switch {
	case t.enough():
		return nil
	case t.ahead:
		return api.Errorf(api.CodeControllerUnreachable, "a node has a newer roster than any that this host could read").
			WithRemedy("let this host reach the control port of %s, or restore on a host that is a member already", strings.Join(t.unread, ", "))
	}
	return api.Errorf(api.CodeControllerUnreachable,
		"a restore needs the rosters of %d nodes, or it could readmit one that was removed, and only %d answered (%s)", t.needed, len(t.read), causes(silent)).
		WithRemedy("bring back %s, or let this host reach their control port, which a member need not; "+
			"name those that will never come back with --gone, which removes them", strings.Join(t.unread, ", "))
}
