// Package controller runs a node's seat among the controllers and, while that
// node leads, the cluster's decisions. It owns membership, the signing key,
// secrets and the audit log. It feeds reports, commands and time to package plan,
// and has a majority save what that decides before any node sees it. It imports
// nothing of the daemon, and nothing on the failover path imports it or waits for it.
package controller

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/controller/raftlog"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/config"
	"github.com/incumbent-ha/incumbent/internal/loops"
	"github.com/incumbent-ha/incumbent/lease"
)

const (
	// stepEvery is how late one of the planner's timers can fire, besides a rest.
	stepEvery = 250 * time.Millisecond
	// calmEvery takes its place once nothing has happened for calmAfter, and nothing is awaited.
	calmEvery = time.Second
	calmAfter = 5 * time.Second
	// restPerPolicy follows a step that signed nothing. A step looks at every
	// policy, so this keeps an idle planner to a few percent of a core.
	restPerPolicy = 500 * time.Microsecond
)

// Mesh is what the controller asks of members through its own node. Each call
// ends with its context, and node may be the controller's own.
type Mesh interface {
	Report(ctx context.Context, node lease.NodeID) (*cluster.Report, error)
	// Windows are those of the local relay. It does not block.
	Windows() []lease.Window
	// Remember has the local node answer voters in quarantine with these tokens. It keeps the map.
	Remember(highest map[string]lease.Ballot)

	Resolve(ctx context.Context, node lease.NodeID, q cluster.ImageQuery) (cluster.Resolution, error)
	Inspect(ctx context.Context, node lease.NodeID, container string) (cluster.Inspection, error)
	ImageVolumes(ctx context.Context, node lease.NodeID, q cluster.ImageQuery) (cluster.ImageVolumes, error)
	Look(ctx context.Context, node lease.NodeID, kind, source string) (cluster.Finding, error)
	// Units tells the node only the policy's public part.
	Units(ctx context.Context, node lease.NodeID, p *api.Policy) (api.HostUnits, error)
	// AddressUsers has the node look for machines that have the addresses, itself among them.
	AddressUsers(ctx context.Context, node lease.NodeID, prefixes []netip.Prefix) ([]cluster.AddressUser, error)
	// SurveyMirror also has the node test its way to each of the peers.
	SurveyMirror(ctx context.Context, node lease.NodeID, policy string, v api.Volume, peers []lease.NodeID) (cluster.MirrorFinding, error)
	// Kept lists a policy's data on a node, or with "" all, with no state.
	Kept(ctx context.Context, node lease.NodeID, policy string, sized bool) ([]api.KeptData, error)
	// RemoveVolume returns nil only once the node has seen the data gone.
	RemoveVolume(ctx context.Context, node lease.NodeID, name string) error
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
	// API answers the calls that members pass on, and checks their API tokens.
	API http.Handler
	// Vouched answers the calls that another controller passes on, for callers that it has let in.
	Vouched http.Handler
	// Rescue is the node's own answer to a restore.
	Rescue http.Handler
	Log    *slog.Logger
}

// Controller lasts for one time that its node leads. It implements api.Admin by joining
// its jobs, which share nothing but the store, and runs their loops.
type Controller struct {
	applier
	operations
	membership
	secrets
	joinTokens
	apiTokens
	signingKey
	auditLog
	upgrades
	volumes
	reports
	feed
	webhook
	configs *configs
	seating *seating

	store *store
	opts  Options
}

var _ api.Admin = (*Controller)(nil)

// lead reads the records as they are at the start of a tenure.
func lead(seat *Seat, tenure *raftlog.Tenure) (*Controller, error) {
	opts := seat.opts
	s := &store{
		db: seat.db, tenure: tenure, status: seat.log.Status, dir: opts.Dir, identity: opts.Identity, docs: opts.Docs, log: opts.Log,
		contacts: contacts{nodes: map[lease.NodeID]contact{}, joined: map[lease.NodeID]bool{}, lastJoin: time.Now(), sitting: seat.log.Status().All()},
		started:  time.Now(), stepNow: make(chan struct{}, 1), written: make(chan struct{}, 1),
	}
	seating := &seating{store: s}
	c := &Controller{
		applier:    applier{s, opts.Mesh},
		operations: operations{s},
		membership: membership{s, seating},
		secrets:    secrets{s},
		joinTokens: joinTokens{s},
		apiTokens:  apiTokens{s},
		signingKey: signingKey{store: s},
		auditLog:   auditLog{s},
		upgrades:   upgrades{s, &seat.archives},
		volumes:    volumes{s, opts.Mesh},
		reports:    reports{s, opts.Mesh},
		feed:       feed{s},
		webhook:    webhook{store: s, retry: make(chan struct{}, 1)},
		configs:    &configs{store: s, heard: map[lease.NodeID]config.Shared{opts.Identity.ID(): *seat.shared.Load()}},
		seating:    seating, store: s, opts: opts,
	}
	if err := errors.Join(s.load(), c.loadRoll()); err != nil {
		return nil, err
	}
	// If only the save fails, the step loop tries again and says why.
	if err := c.configs.take(); s.inForce.Load() == nil {
		return nil, err
	}
	s.eraseReplaced()
	c.eraseSetAside()
	return c, nil
}

// run plans until the tenure ends.
func (c *Controller) run(ctx context.Context) {
	if len(c.store.current().roster.Seated()) > 1 {
		c.opts.Log.Info("this controller leads")
		defer c.opts.Log.Info("this controller no longer leads")
	}
	var loops sync.WaitGroup
	for _, loop := range []func(context.Context){c.stepLoop, c.chaseLoop, c.postLoop, c.pruneLoop, c.rollLoop, c.surveyLoop} {
		loops.Go(func() { loop(ctx) })
	}
	loops.Wait()
}

func (c *Controller) stepLoop(ctx context.Context) {
	stirred := time.Now()
	var lastFailure string
	var highest, told map[string]lease.Ballot
	for {
		windows := c.opts.Mesh.Windows()
		before, unsaved := c.store.current(), c.configs.take()
		err := c.store.change(func(t *txn) error {
			// They may be newer than those that let the change begin, and catching up would sign over the real leader's roster.
			local := c.opts.Docs()
			if err := c.store.supersededBy(local); err != nil {
				return err
			}
			t.planner.ObserveWindows(t.now, windows)
			t.planner.SetKeyPending(c.keyPending(t))
			highest = t.planner.HighestTokens()
			t.catchUp(local, c.opts.Log)
			t.rotateIfDue()
			if c.store.awaitsSomething(t) {
				stirred = time.Now()
			}
			if self, _ := t.next.roster.ByID(c.opts.Identity.ID()); len(t.next.roster.Seated()) > 1 {
				t.noteLeader(self)
			}
			return nil
		})
		if err = cmp.Or(err, c.seating.advance(), unsaved); c.store.isOldCopy() {
			c.store.tenure.Forget()
		}
		if !maps.Equal(highest, told) {
			told = highest
			c.opts.Mesh.Remember(highest)
		}
		if err == nil || ctx.Err() != nil || api.CodeOf(err) == api.CodeNoLeader {
			lastFailure = ""
		} else if err.Error() != lastFailure {
			lastFailure = err.Error()
			c.opts.Log.Error("the controller cannot plan; failover does not need it", "error", err)
		}
		every := stepEvery
		switch {
		case c.store.current() != before:
			stirred = time.Now()
		case time.Since(stirred) > calmAfter:
			every = calmEvery
		default:
			loops.Sleep(ctx, time.Duration(min(len(before.manifests), maxPolicies))*restPerPolicy)
		}
		select {
		case <-ctx.Done():
			return
		case <-loops.Next(every):
		case <-c.store.stepNow:
			stirred = time.Now()
		}
	}
}

// awaitsSomething reports whether an operation is under way, or a member is silent.
func (s *store) awaitsSomething(t *txn) bool {
	silent := func(m cluster.Member) bool { return !s.contacts.nodes[m.ID].answering() }
	return slices.ContainsFunc(t.next.roster.Members, silent) || len(t.planner.Operations(api.OperationQuery{Active: true})) > 0
}
