package controller

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/loops"
	"github.com/incumbent-ha/incumbent/lease"
)

// A backup's roster may name nodes and API tokens that were revoked since. So a
// restore signs nothing until it has the newest roster that a majority holds.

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
		case !m.Has(api.RoleController):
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
	return count(g.roster, g.revisions, gone)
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
	config, err := cluster.KeyTLS(g.signer.Key, func(ed25519.PublicKey) error { return nil })
	if err != nil {
		return errors.Join(err, listener.Close())
	}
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
