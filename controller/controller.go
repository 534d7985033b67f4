// Package controller runs the cluster's one controller inside a daemon. It owns
// membership, the signing key, secrets and the audit log. It feeds reports,
// commands and time to package plan, and saves what that decides before any
// node sees it. Nothing on the failover path imports it or waits for it.
package controller

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/controller/plan"
	"github.com/incumbent-ha/incumbent/controller/records"
	"github.com/incumbent-ha/incumbent/controller/roll"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/config"
	"github.com/incumbent-ha/incumbent/internal/loops"
	"github.com/incumbent-ha/incumbent/lease"
)

const (
	// stepEvery is how late one of the planner's timers can fire, besides a rest.
	stepEvery = 250 * time.Millisecond
	// restPerPolicy follows a step that signed nothing. A step looks at every
	// policy, so this keeps an idle planner to a few percent of a core.
	restPerPolicy = 500 * time.Microsecond
)

// Mesh is what the controller asks of members through its own node. Each call
// ends with its context, and node may be the controller's own.
type Mesh interface {
	Keepers
	Report(ctx context.Context, node lease.NodeID) (*cluster.Report, error)
	Resolve(ctx context.Context, node lease.NodeID, image string, login cluster.Login) (cluster.Pin, error)
	Inspect(ctx context.Context, node lease.NodeID, container string) (cluster.Inspection, error)
	// ImageVolumes says done=false while the node is still fetching the image.
	ImageVolumes(ctx context.Context, node lease.NodeID, image string, pin cluster.Pin, login cluster.Login) (paths []string, done bool, err error)
	Look(ctx context.Context, node lease.NodeID, kind, source string) (cluster.Finding, error)
	// Windows are those of the local relay. It does not block.
	Windows() []lease.Window
	// Remember has the local node answer voters in doubt with these tokens. It keeps the map.
	Remember(highest map[string]lease.Ballot)
}

// Options are what a controller needs from its node.
type Options struct {
	// Dir is the state directory.
	Dir      string
	Identity *cluster.Identity
	// Docs returns the node's own documents, which its peers keep up to date. It does not block.
	Docs   func() cluster.Documents
	Config config.Config
	Mesh   Mesh
	// API answers the calls that members pass on, and checks their tokens.
	API http.Handler
	Log *slog.Logger
}

// Controller implements api.Admin.
type Controller struct {
	opts    Options
	db      *records.DB
	started time.Time
	// stepNow has the planner stepped soon, and eventsStored wakes the webhook.
	stepNow, eventsStored chan struct{}
	apiCertificate        ownCertificate
	// roll is the latest upgrade, as it is on disk. It is replaced under mu.
	roll atomic.Pointer[roll.Roll]

	mu sync.Mutex
	// planner is nil after a failed save, until it is read from disk again.
	planner *plan.Planner
	saved   *published
	nodes   map[lease.NodeID]*contact
	// keySince is when this process first had the current signing key.
	keySince time.Time
	// lastJoin is when a node last joined, or else when this process started.
	lastJoin time.Time
}

var _ api.Admin = (*Controller)(nil)

// Open reads the controller's records. Only Run closes them.
func Open(opts Options) (*Controller, error) {
	db, err := records.Open(opts.Dir)
	if err != nil {
		return nil, unreadable(err)
	}
	now := time.Now()
	c := &Controller{
		opts: opts, db: db, started: now, keySince: now, lastJoin: now, nodes: map[lease.NodeID]*contact{},
		stepNow: make(chan struct{}, 1), eventsStored: make(chan struct{}, 1),
	}
	if err := errors.Join(c.load(), c.aimWebhook(), c.loadRoll()); err != nil {
		return nil, errors.Join(unreadable(err), db.Close())
	}
	c.eraseReplaced()
	return c, nil
}

func unreadable(err error) error {
	if api.CodeOf(err) != "" {
		return err
	}
	return fmt.Errorf("cannot read the controller's records: %w; if they are lost, run `incumbent restore` with a backup", err)
}

// Run serves nodes on the listener and plans, until ctx ends or the listener fails.
func (c *Controller) Run(ctx context.Context, listener net.Listener) error {
	ctx, cancel := context.WithCancel(ctx)
	var loops sync.WaitGroup
	for _, loop := range []func(context.Context){c.stepLoop, c.chaseLoop, c.webhookLoop, c.pruneLoop, c.rollLoop, c.surveyLoop} {
		loops.Go(func() { loop(ctx) })
	}
	err := c.serve(ctx, listener)
	cancel()
	loops.Wait()
	return errors.Join(err, c.db.Close())
}

func (c *Controller) now() plan.Now {
	now := time.Now()
	return plan.Now{Mono: now.Sub(c.started), Wall: now.UTC()}
}

func (c *Controller) stepLoop(ctx context.Context) {
	ticker := time.NewTicker(stepEvery)
	defer ticker.Stop()
	var lastFailure string
	var highest, told map[string]lease.Ballot
	for {
		windows := c.opts.Mesh.Windows()
		before := c.current()
		err := c.change(func(t *txn) error {
			c.planner.ObserveWindows(t.now, windows)
			c.planner.SetKeyPending(c.keyPending(t))
			highest = c.planner.HighestTokens()
			return c.catchUp(t)
		})
		if !maps.Equal(highest, told) {
			told = highest
			c.opts.Mesh.Remember(highest)
		}
		if err == nil {
			lastFailure = ""
		} else if err.Error() != lastFailure {
			lastFailure = err.Error()
			c.opts.Log.Error("the controller cannot plan; failover does not need it", "error", err)
		}
		if c.current() == before {
			loops.Sleep(ctx, time.Duration(min(len(before.manifests), maxPolicies))*restPerPolicy)
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-c.stepNow:
		}
	}
}
