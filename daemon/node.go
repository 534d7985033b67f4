package daemon

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/agent"
	"github.com/incumbent-ha/incumbent/daemon/host/enroll"
	"github.com/incumbent-ha/incumbent/daemon/mesh"
	"github.com/incumbent-ha/incumbent/daemon/server/metrics"
	"github.com/incumbent-ha/incumbent/daemon/state"
	"github.com/incumbent-ha/incumbent/daemon/workload/imagecopy"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/loops"
	"github.com/incumbent-ha/incumbent/lease"
	"github.com/incumbent-ha/incumbent/traffic"
)

// node is a running member of a cluster: its parts, wired together.
type node struct {
	*Calls
	daemon *daemon
	log    *slog.Logger
	// config has the keys that last as long as the process, and enrolled has those that a reload changes too.
	config   fixedConfig
	enrolled atomic.Pointer[enroll.Node]
	self     lease.Holder
	// process changes with each start of the daemon.
	process uint64
	// wired is closed once every part below is set. The mesh takes calls before that.
	wired chan struct{}

	docs    *state.Documents
	grants  *state.Grants
	history *state.History
	mesh    *mesh.Mesh
	loop    *loop
	// runner is nil unless the node can run copies, and traffic unless it can carry links.
	runner  *runner
	traffic *traffic.Node
	// commands is the runner even where it cannot: every node can end a copy.
	commands *runner
	images   *imagecopy.Copier

	references referenceClocks
	updates    updates
	problems   problems
	lacks      lacks
	control    atomic.Pointer[control]
	// removed is set once a controller has said that the node is no member.
	removed atomic.Bool
	// execs counts the commands that controllers have asked for here.
	execs       atomic.Int32
	tally       metrics.Tally
	certificate *state.Certificate
}

// startNode does as little as it can before the first round, since a restarted
// holder has only the rest of its term.
func startNode(d *daemon, enrolled *enroll.Node) (*node, error) {
	boot, err := readBootID()
	if err != nil {
		return nil, err
	}
	store, saved, err := state.OpenGrants(d.StateDir)
	if err != nil {
		return nil, err
	}
	n := &node{
		daemon: d, log: d.Log, config: fixedIn(enrolled.Config), process: rand.Uint64(), wired: make(chan struct{}),
		self: lease.Holder{Node: enrolled.Identity.ID(), Boot: boot},
		docs: enrolled.Docs, grants: store, history: state.OpenHistory(d.StateDir, d.Log),
	}
	n.enrolled.Store(enrolled)
	n.problems.log, n.lacks.told, n.certificate = d.Log, map[lackKey]cluster.Lack{}, state.OpenCertificate(d.StateDir)
	n.lacks.addressLooks = make(chan *state.Snapshot)
	n.mesh, err = mesh.Listen(mesh.Options{
		Self: n.self, PrivateKey: enrolled.Identity.BoxPrivate, Address: fmt.Sprintf(":%d", n.settings().Ports.Mesh), Handler: n.answer,
	})
	if err != nil {
		return nil, fmt.Errorf("listen for heartbeats: %w", err)
	}
	n.Calls = &Calls{mesh: n.mesh, windows: map[lease.Slot]lease.Window{}}
	n.images = imagecopy.New(imagePeers{n}, n.log)
	n.openTraffic(enrolled.Identity)
	found := n.openRunner()
	n.loop = newLoop(n, agent.Options{
		Self: n.self, Seed: n.process, Grants: saved, Quarantine: n.beginVoting(), History: n.history.Changes(), NoLeases: !n.config.Leases, Found: found,
	})
	n.Calls.loop = n.loop
	n.openUpdates()
	listed, _ := n.docs.Roster().ByID(n.self.Node)
	n.startControl(enrolled)
	close(n.wired)

	ctx := d.life
	d.tasks.Go(func() { n.loop.run(ctx) })
	d.tasks.Go(func() { n.grants.Run(ctx, n.saved) })
	d.tasks.Go(func() { n.history.Run(ctx) })
	d.tasks.Go(func() { n.followDocuments(ctx) })
	d.tasks.Go(func() { n.pullDocuments(ctx) })
	d.tasks.Go(func() { n.followRoles(ctx, listed) })
	d.tasks.Go(func() { n.watchHost(ctx) })
	d.tasks.Go(func() { n.updates.Run(ctx) })
	d.tasks.Go(func() { n.startMirrorGuard(ctx) })
	if err := n.orderReset(n.settings().Reset); err != nil {
		n.log.Error(err.Error())
	}
	n.watchFreezes()
	n.startChecks(ctx)
	d.tasks.Go(func() { n.keepCertificate(ctx) })
	n.endLeftCommands(ctx)
	if n.traffic != nil {
		d.tasks.Go(func() { n.traffic.Run(ctx) })
	}
	n.log.Info("node started", "name", n.config.Name, "roles", n.config.Roles, "version", api.Version)
	return n, nil
}

func (n *node) openTraffic(identity *cluster.Identity) {
	var err error
	n.traffic, err = traffic.New(traffic.Options{
		Identity: identity, Listen: fmt.Sprintf(":%d", n.settings().Ports.Link), Log: n.log, Call: n.callTraffic,
		Limits: n.settings().Limits, Lack: n.tellLack, Source: n.sendImage, Executor: n.execute,
		Blocked: func(policy string, better lease.NodeID) {
			n.loop.post(func(now lease.Now) { n.loop.agent.Blocked(now, policy, better) })
		},
	})
	n.problems.set(api.CodeListenFailed, wrap("the node carries no traffic", err))
}

// saved tells the agent of a save. It is checkStateDisk that tells users of a failed one.
func (n *node) saved(batch []lease.Grant, err error) {
	if len(batch) == 0 {
		return
	}
	n.loop.post(func(now lease.Now) {
		for _, g := range batch {
			n.loop.agent.Saved(now, g.Slot, err == nil)
		}
	})
}

// ID implements [server.Node].
func (n *node) ID() lease.NodeID { return n.self.Node }

// Documents implements [server.Node].
func (n *node) Documents() (*cluster.Roster, []*cluster.Manifest) {
	snapshot := n.docs.Snapshot()
	return snapshot.Roster, slices.Collect(maps.Values(snapshot.Manifests))
}

// nodeName is for logs.
func (n *node) nodeName(id lease.NodeID) string {
	member, _ := n.docs.Roster().ByID(id)
	return member.Name
}

func wrap(what string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", what, err)
}

// every calls do at once and then at each interval, until ctx ends.
func every(ctx context.Context, interval time.Duration, do func()) {
	for {
		do()
		select {
		case <-ctx.Done():
			return
		case <-loops.Next(interval):
		}
	}
}
