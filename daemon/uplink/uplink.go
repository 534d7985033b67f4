// Package uplink owns a node's connection to the controller that leads: reports go up, and
// documents and secrets come down into the node's store. Nothing on the
// failover path waits for it.
package uplink

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/state"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/config"
	"github.com/incumbent-ha/incumbent/internal/loops"
	"github.com/incumbent-ha/incumbent/lease"
)

const (
	reportEvery = time.Second
	// reportGap folds a burst of pokes into one report.
	reportGap = 20 * time.Millisecond
	// reportTimeout is also how a silently dead connection is noticed.
	reportTimeout = 5 * time.Second
	redialAfter   = 250 * time.Millisecond
	// electionWait is longer than controllers that have a majority take to elect a leader.
	electionWait = 10 * time.Second
	// importPause keeps a node that cannot save from fetching in a tight loop.
	importPause = time.Second
)

var errNotController = errors.New("the host that answered is not this cluster's controller")

// Options are what an Uplink needs from the daemon.
type Options struct {
	Identity *cluster.Identity
	Docs     *state.Documents
	// Self is the node as its config describes it. If nil, its roster entry stays as it is.
	Self *cluster.Member
	// Config goes with each report while the node is a controller.
	Config *config.Shared
	// Report returns the node's state now.
	Report func(context.Context) (*cluster.Report, error)
	// Update, if set, is given the answer to each report. It must not block.
	Update func(cluster.UpdateOrder)
	// Removed, if set, is given a controller's word that the node is no member, in a goroutine of its own.
	Removed func(error)
	Log     *slog.Logger
}

// Uplink keeps one node connected to its controller.
type Uplink struct {
	opts  Options
	poked chan struct{}
	// meeting lets one caller with an unknown key be read at a time.
	meeting sync.Mutex

	mu  sync.Mutex
	err error
	// lostAt is when err last stopped being nil, and changed is closed when it next becomes so.
	lostAt  time.Time
	changed chan struct{}
	// leader is the one that last answered.
	leader leader
	// self and config begin as the options have them.
	self   *cluster.Member
	config *config.Shared
}

// leader is a controller that has said that it leads, or the only one.
type leader struct {
	node                lease.NodeID
	address, serverName string
	// tenure ends when calls that were passed to it should be made again elsewhere.
	tenure context.Context
}

// New returns an uplink that does nothing until it is Run.
func New(opts Options) *Uplink {
	return &Uplink{
		opts: opts, poked: make(chan struct{}, 1), err: errors.New("not connected yet"), lostAt: time.Now(),
		changed: make(chan struct{}), leader: leader{tenure: context.Background()}, self: opts.Self, config: opts.Config,
	}
}

// Describe replaces the options' Self and Config, and has them reported at once.
func (u *Uplink) Describe(self cluster.Member, shared config.Shared) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.self, u.config = &self, &shared
	u.Poke()
}

func (u *Uplink) described() (*cluster.Member, *config.Shared) {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.self, u.config
}

// Poke has a report sent at once. It never blocks.
func (u *Uplink) Poke() { loops.Poke(u.poked) }

// Err says why the controller is out of reach, and is nil while it is not.
func (u *Uplink) Err() error {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.err
}

// Leader is the controller that the node is connected to, or 0.
func (u *Uplink) Leader() lease.NodeID {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.err != nil {
		return 0
	}
	return u.leader.node
}

// Await is [Uplink.Err], once an election that may be under way has had its time.
func (u *Uplink) Await(ctx context.Context) error {
	u.mu.Lock()
	err, left, changed := u.err, time.Until(u.lostAt.Add(electionWait)), u.changed
	u.mu.Unlock()
	if err == nil || api.CodeOf(err) == api.CodeNodeRemoved || len(u.opts.Docs.Roster().Seated()) == 1 {
		return err
	}
	select {
	case <-changed:
		return nil
	case <-ctx.Done():
	case <-time.After(left):
	}
	return u.Err()
}

// setErr logs only changes, since the controller may be down for months.
func (u *Uplink) setErr(err error) {
	u.mu.Lock()
	old := u.err
	if api.CodeOf(old) == api.CodeNodeRemoved {
		// No removal is undone. A controller that says otherwise has been removed too.
		u.mu.Unlock()
		return
	}
	if api.CodeOf(err) == api.CodeNodeRemoved && u.opts.Removed != nil {
		go u.opts.Removed(err)
	}
	if u.err = err; old == nil {
		u.lostAt = time.Now()
	} else if err == nil {
		close(u.changed)
		u.changed = make(chan struct{})
	}
	u.mu.Unlock()
	switch {
	case errors.Is(err, errMoved):
	case err == nil && old != nil && !errors.Is(old, errMoved):
		u.opts.Log.Info("connected to the controller")
	case err != nil && (old == nil || errors.Is(old, errMoved) || (api.CodeOf(err) != "" && api.CodeOf(err) != api.CodeOf(old))):
		u.opts.Log.Warn("the controller is out of reach; failover does not need it", "error", err)
	}
}

func (u *Uplink) acceptController(key ed25519.PublicKey) error {
	snap := u.opts.Docs.Snapshot()
	if m, _ := snap.Roster.ByTLSKey(key); m.Has(api.RoleController) || key.Equal(snap.Chain.Current()) {
		return nil
	}
	return errNotController
}

func (u *Uplink) newCaller(serverName string) *cluster.Caller {
	return cluster.NewCaller(u.opts.Identity.TLSPrivate, serverName, u.acceptController)
}

// session talks to one address until something fails.
func (u *Uplink) session(ctx context.Context, to leader) error {
	caller := u.newCaller(to.serverName)
	defer caller.Close()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return u.sendReports(ctx, caller, to) })
	group.Go(func() error { return u.fetchDocuments(ctx, caller, to.address) })
	return group.Wait()
}

func (u *Uplink) sendReports(ctx context.Context, caller *cluster.Caller, to leader) error {
	var ack cluster.Ack
	for routine := false; ; {
		var err error
		if ack, err = u.sendReport(ctx, caller, to, ack.Lacks, routine); err != nil {
			return err
		}
		answered := time.Now()
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-u.poked:
			routine = false
		case <-loops.Next(reportEvery):
			routine = true
		}
		loops.Sleep(ctx, reportGap-time.Since(answered))
	}
}

func (u *Uplink) sendReport(ctx context.Context, caller *cluster.Caller, to leader, lacks []cluster.SecretRef, routine bool) (ack cluster.Ack, err error) {
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	stated, shared := u.described()
	call := cluster.ReportCall{Version: cluster.WireVersion, Self: stated, Secrets: u.opts.Docs.Snapshot().Held(lacks), Routine: routine}
	if self, _ := u.opts.Docs.Roster().ByID(u.opts.Identity.ID()); self.Has(api.RoleController) {
		call.Config = shared
	}
	if call.Report, err = u.opts.Report(ctx); err != nil {
		return ack, fmt.Errorf("make a report: %w", err)
	}
	err = caller.Call(ctx, to.address, cluster.PathReport, call, &ack)
	if api.CodeOf(err) == api.CodeRecovering {
		call.Roster = u.opts.Docs.Snapshot().Export().Roster
		err = caller.Call(ctx, to.address, cluster.PathReport, call, &ack)
	}
	if err != nil {
		return ack, err
	}
	u.mu.Lock()
	u.leader = to
	u.mu.Unlock()
	u.setErr(nil)
	if u.opts.Update != nil {
		u.opts.Update(ack.Update)
	}
	return ack, nil
}

func (u *Uplink) fetchDocuments(ctx context.Context, caller *cluster.Caller, address string) error {
	for failure := ""; ; {
		var bundle cluster.Bundle
		callCtx, cancel := context.WithTimeout(ctx, 3*cluster.PollTime)
		err := caller.Call(callCtx, address, cluster.PathDocuments, u.opts.Docs.Snapshot().Index(), &bundle)
		cancel()
		if err != nil {
			return err
		}
		before := u.opts.Docs.Snapshot()
		if err := u.opts.Docs.Import(bundle); err != nil {
			if err.Error() != failure {
				u.opts.Log.Error("cannot take the controller's documents", "error", err)
			}
			failure = err.Error()
			loops.Sleep(ctx, importPause)
			continue
		}
		if failure = ""; u.opts.Docs.Snapshot() == before {
			// A peer was quicker. If that is not the reason, the same answer will come again.
			loops.Sleep(ctx, reportGap)
		}
	}
}

// RoundTrip passes a call of the public API on to the controller, and to no
// host that lacks its key. It never sends a call twice.
func (u *Uplink) RoundTrip(r *http.Request) (*http.Response, error) {
	u.mu.Lock()
	to := u.leader
	u.mu.Unlock()
	return u.newCaller("").CloseOn(to.tenure).Pass(to.address, r)
}

// Release gives use a release's archive from the first controller that has it, on a connection of its own.
func (u *Uplink) Release(ctx context.Context, sha256 string, use func(io.Reader) error) error {
	caller := u.newCaller("")
	defer caller.Close()
	err := errNotController
	controllers := u.opts.Docs.Roster().ControllerNodes()
	if i := slices.IndexFunc(controllers, func(m cluster.Member) bool { return m.ID == u.Leader() }); i > 0 {
		controllers[0], controllers[i] = controllers[i], controllers[0] // That one is known to be up.
	}
	for _, m := range controllers {
		for _, address := range u.addresses(m) {
			var archive io.ReadCloser
			if archive, err = caller.Release(ctx, address, sha256); err == nil {
				defer archive.Close()
				return use(archive)
			}
		}
	}
	return err
}
