package server

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/view"
	"github.com/incumbent-ha/incumbent/lease"
)

const (
	// askEvery bounds the load that open pages put on the members, however many pages there are.
	askEvery = 200 * time.Millisecond
	// lateAfter is how long an overview waits for a member whose last answer will do.
	lateAfter = 100 * time.Millisecond
)

// feed keeps each member's latest report, so that the page goes on moving
// while a host that has just died is waited for.
type feed struct {
	mu      sync.Mutex
	members map[lease.NodeID]*source
}

type source struct {
	// report is the latest that came, at the time of got. Lost is when the first call began that has failed since.
	report           *cluster.Report
	got, asked, lost time.Time
	// ended is when the last call ended, either way. Pending is closed when the one under way does.
	ended   time.Time
	pending chan struct{}
}

// ask starts the calls that are due. It returns those under way, and apart
// from them those without which nothing recent is known of a member.
func (f *feed) ask(ctx context.Context, n Node, roster *cluster.Roster) (optional, needed []chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	maps.DeleteFunc(f.members, func(id lease.NodeID, _ *source) bool { _, member := roster.ByID(id); return !member })
	for _, m := range roster.Members {
		src := f.members[m.ID]
		if src == nil {
			src = &source{}
			f.members[m.ID] = src
		}
		if src.pending == nil && time.Since(src.asked) >= askEvery {
			src.asked, src.pending = time.Now(), make(chan struct{})
			go f.fetch(ctx, n, m.ID, src)
		}
		switch {
		case src.pending == nil:
		case src.asked.Sub(src.ended) > reportTimeout:
			needed = append(needed, src.pending)
		case src.lost.IsZero():
			optional = append(optional, src.pending)
		}
	}
	return optional, needed
}

func (f *feed) fetch(ctx context.Context, n Node, from lease.NodeID, src *source) {
	r, err := fetchReport(ctx, n, from, reportTimeout)
	f.mu.Lock()
	defer f.mu.Unlock()
	if src.ended = time.Now(); err == nil {
		src.report, src.got, src.lost = r, src.ended, time.Time{}
	} else if src.lost.IsZero() {
		src.lost = src.asked
	}
	close(src.pending)
	src.pending = nil
}

func (f *feed) snapshot(ctx context.Context, n Node) *view.Snapshot {
	snap := &view.Snapshot{
		Self: n.ID(), Ages: map[lease.NodeID]time.Duration{}, SilentSince: map[lease.NodeID]time.Time{},
		Reports: map[lease.NodeID]*cluster.Report{}, Remembered: map[lease.NodeID]*cluster.Report{},
	}
	snap.Roster, snap.Manifests = n.Documents()
	optional, needed := f.ask(context.WithoutCancel(ctx), n, snap.Roster)
	soon, cancel := context.WithTimeout(ctx, lateAfter)
	defer cancel()
	for until, calls := range map[context.Context][]chan struct{}{soon: optional, ctx: needed} {
		for _, done := range calls {
			select {
			case <-done:
			case <-until.Done():
			}
		}
	}

	f.mu.Lock()
	defer f.mu.Unlock()
	snap.Now = time.Now()
	var peers []cluster.PeerReport
	if own := f.members[n.ID()]; own != nil && own.report != nil {
		peers = own.report.Peers
	}
	for id, src := range f.members {
		unheard := slices.ContainsFunc(peers, func(p cluster.PeerReport) bool { return p.Node == id && !p.Heard })
		switch {
		case src.report == nil:
			continue
		case !src.lost.IsZero() || (unheard && src.pending != nil && snap.Now.Sub(src.asked) > unheardTimeout):
			snap.Remembered[id], snap.SilentSince[id] = src.report, cmp.Or(src.lost, src.asked)
		default:
			snap.Reports[id] = src.report
		}
		snap.Ages[id] = snap.Now.Sub(src.got)
	}
	return snap
}

func (s *Server) overview(r *http.Request) (any, error) {
	n, err := s.node()
	if err != nil {
		return nil, err
	}
	scope := scopeOf(r)
	c, err := s.controller()
	var fetched []api.Operation
	var fetching sync.WaitGroup
	if api.CodeOf(err) == api.CodeNotController {
		fetching.Go(func() { fetched = s.work.active(r.Context(), n) })
	}
	o := s.feed.snapshot(r.Context(), n).Overview()
	fetching.Wait()
	o.Info, o.Operations = s.describe(), append([]api.Operation{}, fetched...)
	if err == nil {
		// A controller whose disk has stalled must not stall the page.
		var active []api.Operation
		active, err = s.activeOperations(r.Context(), c)
		o.Operations = append(o.Operations, active...)
	} else if _, proved := keyOf(r); api.CodeOf(err) == api.CodeNotController && (proved || passes(r, err)) {
		_, shown, known := s.identify(r)
		_, away := s.uplink(changesWait)
		if proved && !known && away == nil {
			return nil, err // The controller may know the token.
		}
		scope, err = shown, away
	}
	if err == nil && scope != api.ScopeAdmin {
		err = errReadOnly
	}
	if err != nil {
		o.ReadOnly = asRefusal(err)
	}
	return o, nil
}

func (s *Server) activeOperations(ctx context.Context, c Controller) ([]api.Operation, error) {
	select {
	case answer := <-s.shared.DoChan("operations", func() (any, error) {
		return c.Operations(context.WithoutCancel(ctx), api.OperationQuery{Active: true})
	}):
		active, _ := answer.Val.([]api.Operation)
		return active, answer.Err
	case <-time.After(time.Second):
		return nil, api.Errorf(api.CodeControllerUnreachable, "the controller is slow to answer").WithRemedy("check its host's disk")
	}
}

// askControllerEvery is longer than askEvery, since each call costs the controller a TLS handshake.
const askControllerEvery = 500 * time.Millisecond

// work keeps the controller's latest list of unfinished operations on another
// node, so that the page there never waits long for a controller that has died.
type work struct {
	mu         sync.Mutex
	operations []api.Operation
	// asked is when the last call began. Pending is closed when the one under way ends.
	asked   time.Time
	pending chan struct{}
}

// active is empty while the controller does not answer.
func (w *work) active(ctx context.Context, n Node) []api.Operation {
	w.mu.Lock()
	if since := time.Since(w.asked); w.pending == nil && since >= askControllerEvery {
		if since > reportTimeout {
			w.operations = nil // No page has been open, and these may be long finished.
		}
		w.asked, w.pending = time.Now(), make(chan struct{})
		go w.fetch(context.WithoutCancel(ctx), n)
	}
	pending, late := w.pending, w.asked.Add(lateAfter)
	w.mu.Unlock()
	if pending != nil {
		select {
		case <-pending:
		case <-time.After(time.Until(late)):
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.operations
}

func (w *work) fetch(ctx context.Context, n Node) {
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	var operations []api.Operation
	if transport, err := n.Uplink(); err == nil {
		// The page has its own word for a controller that is out of reach.
		operations, _ = api.NewClientOver(transport).Operations(ctx, api.OperationQuery{Active: true})
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.operations = operations
	close(w.pending)
	w.pending = nil
}
