// Package uplink owns a node's connection to the controller: reports go up, and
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
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/state"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/loops"
)

const (
	reportEvery = time.Second
	// reportGap folds a burst of pokes into one report.
	reportGap = 20 * time.Millisecond
	// reportTimeout is also how a silently dead connection is noticed.
	reportTimeout = 5 * time.Second
	redialAfter   = 250 * time.Millisecond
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
	// Report returns the node's state now.
	Report func(context.Context) (*cluster.Report, error)
	// Update, if set, is given the answer to each report. It must not block.
	Update func(cluster.UpdateOrder)
	Log    *slog.Logger
}

// Uplink keeps one node connected to its controller.
type Uplink struct {
	opts  Options
	poked chan struct{}

	mu  sync.Mutex
	err error
	// address is where the controller last answered.
	address string
}

// New returns an uplink that does nothing until it is Run.
func New(opts Options) *Uplink {
	return &Uplink{opts: opts, poked: make(chan struct{}, 1), err: errors.New("not connected yet")}
}

// Poke has a report sent at once. It never blocks.
func (u *Uplink) Poke() { loops.Poke(u.poked) }

// Err says why the controller is out of reach, and is nil while it is not.
func (u *Uplink) Err() error {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.err
}

// setErr logs only changes, since the controller may be down for months.
func (u *Uplink) setErr(err error) {
	u.mu.Lock()
	old := u.err
	u.err = err
	u.mu.Unlock()
	switch {
	case err == nil && old != nil:
		u.opts.Log.Info("connected to the controller")
	case err != nil && (old == nil || (api.CodeOf(err) != "" && api.CodeOf(err) != api.CodeOf(old))):
		u.opts.Log.Warn("the controller is out of reach; failover does not need it", "error", err)
	}
}

// Run connects, and connects again, until ctx ends.
func (u *Uplink) Run(ctx context.Context) {
	for ctx.Err() == nil {
		for _, address := range u.addresses() {
			err := u.session(ctx, address, "")
			if errors.Is(err, errNotController) {
				// It may be a restored controller, at the old one's address.
				err = u.session(ctx, address, cluster.SigningName)
			}
			if ctx.Err() != nil {
				return
			}
			u.setErr(err)
		}
		loops.Sleep(ctx, redialAfter+rand.N(redialAfter))
	}
}

// addresses sends the controller's own node over loopback, since an advertised
// address need not be reachable from the host that advertises it.
func (u *Uplink) addresses() []string {
	roster := u.opts.Docs.Roster()
	if self, _ := roster.ByID(u.opts.Identity.ID()); self.Has(api.RoleController) && len(roster.Controllers) > 0 {
		if _, port, err := net.SplitHostPort(roster.Controllers[0]); err == nil {
			return []string{net.JoinHostPort("127.0.0.1", port)}
		}
	}
	return roster.Controllers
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
func (u *Uplink) session(ctx context.Context, address, serverName string) error {
	caller := u.newCaller(serverName)
	defer caller.Close()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return u.sendReports(ctx, caller, address) })
	group.Go(func() error { return u.fetchDocuments(ctx, caller, address) })
	group.Go(func() error { return u.watchAddress(ctx, address) })
	return group.Wait()
}

func (u *Uplink) sendReports(ctx context.Context, caller *cluster.Caller, address string) error {
	var ack cluster.Ack
	for {
		var err error
		if ack, err = u.sendReport(ctx, caller, address, ack.Lacks); err != nil {
			return err
		}
		answered := time.Now()
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-u.poked:
		case <-loops.Next(reportEvery):
		}
		loops.Sleep(ctx, reportGap-time.Since(answered))
	}
}

func (u *Uplink) sendReport(ctx context.Context, caller *cluster.Caller, address string, lacks []cluster.SecretRef) (ack cluster.Ack, err error) {
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	call := cluster.ReportCall{Version: cluster.WireVersion, Self: u.opts.Self, Secrets: u.opts.Docs.Snapshot().Held(lacks)}
	if call.Report, err = u.opts.Report(ctx); err != nil {
		return ack, fmt.Errorf("make a report: %w", err)
	}
	err = caller.Call(ctx, address, cluster.PathReport, call, &ack)
	if api.CodeOf(err) == api.CodeRecovering {
		call.Roster = u.opts.Docs.Snapshot().Export().Roster
		err = caller.Call(ctx, address, cluster.PathReport, call, &ack)
	}
	if err != nil {
		return ack, err
	}
	u.mu.Lock()
	u.address = address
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

// watchAddress ends the session once the roster puts the controller elsewhere.
func (u *Uplink) watchAddress(ctx context.Context, address string) error {
	for {
		snap := u.opts.Docs.Snapshot()
		if !slices.Contains(u.addresses(), address) {
			return errors.New("the controller has moved")
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-snap.Replaced():
		}
	}
}

// RoundTrip passes a call of the public API on to the controller, and to no
// host that lacks its key. It never sends a call twice.
func (u *Uplink) RoundTrip(r *http.Request) (*http.Response, error) {
	u.mu.Lock()
	address := u.address
	u.mu.Unlock()
	return u.newCaller("").Pass(address, r)
}

// Release gives use a release's archive from the controller, on a connection of its own.
func (u *Uplink) Release(ctx context.Context, sha256 string, use func(io.Reader) error) error {
	caller := u.newCaller("")
	defer caller.Close()
	err := errNotController
	for _, address := range u.addresses() {
		var archive io.ReadCloser
		if archive, err = caller.Release(ctx, address, sha256); err == nil {
			err = use(archive)
			_ = archive.Close() // It was only read.
			break
		}
	}
	return err
}
