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
	// askControllerEvery is longer, since each call costs the controller a TLS handshake.
	askControllerEvery = 500 * time.Millisecond
	// lateAfter is how long an overview waits for a member whose last answer will do.
	lateAfter = 100 * time.Millisecond
)

// feed keeps each member's latest report and the controller's unfinished operations,
// so that the page goes on moving while a host that has just died is waited for.
type feed struct {
	mu         sync.Mutex
	members    map[lease.NodeID]*source[*cluster.Report]
	operations source[[]api.Operation]
}

// source is something that the feed asks for again and again, one call at a time.
type source[T any] struct {
	// latest came at the time of got. Lost is when the first call began that has failed since.
	latest           T
	got, asked, lost time.Time
	// ended is when the last call ended, either way. Pending is closed when the one under way does.
	ended   time.Time
	pending chan struct{}
}

// ask starts a call if one is due. The caller holds mu. The call outlasts ctx, since other pages share it.
func (src *source[T]) ask(ctx context.Context, mu *sync.Mutex, every time.Duration, call func(context.Context) (T, error)) {
	if src.pending != nil || time.Since(src.asked) < every {
		return
	}
	src.asked, src.pending = time.Now(), make(chan struct{})
	go func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), reportTimeout)
		defer cancel()
		answer, err := call(ctx)
		mu.Lock()
		defer mu.Unlock()
		if src.ended = time.Now(); err == nil {
			src.latest, src.got, src.lost = answer, src.ended, time.Time{}
		} else if src.lost.IsZero() {
			src.lost = src.asked
		}
		close(src.pending)
		src.pending = nil
	}()
}

// ask starts the calls that are due. It returns those under way, and apart
// from them those without which nothing recent is known of a member.
func (f *feed) ask(ctx context.Context, n Node, roster *cluster.Roster) (optional, needed []chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	maps.DeleteFunc(f.members, func(id lease.NodeID, _ *source[*cluster.Report]) bool { _, member := roster.ByID(id); return !member })
	for _, m := range roster.Members {
		src := f.members[m.ID]
		if src == nil {
			src = &source[*cluster.Report]{}
			f.members[m.ID] = src
		}
		src.ask(ctx, &f.mu, askEvery, func(ctx context.Context) (*cluster.Report, error) { return n.Report(ctx, m.ID) })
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

func (f *feed) snapshot(ctx context.Context, n Node) *view.Snapshot {
	snap := &view.Snapshot{
		Self: n.ID(), Ages: map[lease.NodeID]time.Duration{}, SilentSince: map[lease.NodeID]time.Time{},
		Reports: map[lease.NodeID]*cluster.Report{}, Remembered: map[lease.NodeID]*cluster.Report{},
	}
	snap.Roster, snap.Manifests = n.Documents()
	optional, needed := f.ask(ctx, n, snap.Roster)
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
	if own := f.members[n.ID()]; own != nil && own.latest != nil {
		peers = own.latest.Peers
	}
	for id, src := range f.members {
		unheard := slices.ContainsFunc(peers, func(p cluster.PeerReport) bool { return p.Node == id && !p.Heard })
		switch {
		case src.latest == nil:
			continue
		case !src.lost.IsZero() || (unheard && src.pending != nil && snap.Now.Sub(src.asked) > unheardTimeout):
			snap.Remembered[id], snap.SilentSince[id] = src.latest, cmp.Or(src.lost, src.asked)
		default:
			snap.Reports[id] = src.latest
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
	var active []api.Operation
	var slow error
	var fetching sync.WaitGroup
	fetching.Go(func() {
		if c := n.Controller(); c != nil && n.Leader() == n.ID() {
			// A controller whose disk has stalled must not stall the page.
			active, slow = s.activeOperations(r.Context(), c)
		} else {
			active = s.feed.activeElsewhere(r.Context(), n)
		}
	})
	snap := s.feed.snapshot(r.Context(), n)
	o := snap.Overview()
	fetching.Wait()
	o.Info, o.Operations = s.describe(), append([]api.Operation{}, active...)
	var away error
	if _, cause := n.Uplink(); cause != nil {
		away = whyNoLeader(snap, cause)
	}
	_, err = s.controllerNode()
	if _, proved := keyOf(r); err == nil {
		err = cmp.Or(away, slow)
	} else if proved || passes(r, err) {
		_, shown, known := s.identify(r)
		if proved && !known && away == nil {
			return nil, err // The controller may know the token.
		}
		scope, err = shown, away
	} else {
		err = absenceIn(snap, n, err)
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
		ctx := context.WithoutCancel(ctx)
		admin, err := c.Leading(ctx)
		if err != nil {
			return nil, err
		}
		return admin.Operations(ctx, api.OperationQuery{Active: true})
	}):
		active, _ := answer.Val.([]api.Operation)
		return active, answer.Err
	case <-time.After(time.Second):
		return nil, api.Errorf(api.CodeControllerUnreachable, "the controller is slow to answer").WithRemedy("check its host's disk")
	}
}

// activeElsewhere is the controller's list on another node, whose page must not
// wait long for a controller that has died. It is empty while that does not answer.
func (f *feed) activeElsewhere(ctx context.Context, n Node) []api.Operation {
	f.mu.Lock()
	src := &f.operations
	if src.pending == nil && time.Since(src.asked) > reportTimeout {
		src.latest = nil // No page has been open, and these may be long finished.
	}
	src.ask(ctx, &f.mu, askControllerEvery, func(ctx context.Context) ([]api.Operation, error) {
		transport, err := n.Uplink()
		if err != nil {
			return nil, err
		}
		return api.NewClientOver(transport).Operations(ctx, api.OperationQuery{Active: true})
	})
	pending, late := src.pending, src.asked.Add(lateAfter)
	f.mu.Unlock()
	if pending != nil {
		select {
		case <-pending:
		case <-time.After(time.Until(late)):
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if !src.lost.IsZero() {
		return nil // The page has its own word for a controller that is out of reach.
	}
	return src.latest
}
