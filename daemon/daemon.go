// Package daemon is a node: it joins the pure agent to the mesh, the disk, the
// fences and the container runtime, and serves the API. It decides nothing
// itself, and knows the controller only through [Controllers].
package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/host/enroll"
	"github.com/incumbent-ha/incumbent/daemon/host/retire"
	"github.com/incumbent-ha/incumbent/daemon/server"
	"github.com/incumbent-ha/incumbent/daemon/state"
	"github.com/incumbent-ha/incumbent/gate"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/config"
)

// Options say where a daemon keeps things, and what it is given from outside.
type Options struct {
	ConfigPath string
	StateDir   string
	// Paths are shared with the watchdog. The API's socket is in Paths.Run.
	Paths       gate.Paths
	Controllers Controllers
	// Leave is closed when the host is shutting down. From then on Run does
	// not return before every slot is handed over.
	Leave <-chan struct{}
	// Hangups each have the config reloaded.
	Hangups <-chan os.Signal
	Log     *slog.Logger
}

// Controllers makes the controller's records, and opens a node's seat among the controllers.
type Controllers struct {
	Bootstrap enroll.Bootstrap
	Revive    enroll.Revive
	Rebuild   func(ctx context.Context, r cluster.Revival, theyAreOff bool) (cluster.Bundle, api.RestoreResponse, error)
	Recall    enroll.Recall
	Open      func(node *enroll.Node, calls *Calls, handlers Handlers) (Seat, error)
	// Discard is for a node that has no seat. It erases records that nobody could restore from.
	Discard func(dir string, chain cluster.Chain) error
}

// Handlers are the daemon's own parts of a control port.
type Handlers struct{ Passed, Vouched, Rescue http.Handler }

// Seat is a node's open seat among the controllers.
type Seat interface {
	server.Controller
	ID() cluster.SeatID
	Report() *cluster.SeatReport
	Configure(shared config.Shared)
	Run(ctx context.Context, listener net.Listener) error
}

// daemon is the process, before and after its host has joined a cluster.
type daemon struct {
	Options
	host       enroll.Host
	openHost   hostOpener
	supervisor *supervisor
	server     *server.Server
	// life ends with the process, and tasks are waited for before it exits.
	life  context.Context
	tasks sync.WaitGroup
	// exit acts as SIGTERM does.
	exit func()

	// reloading is held from the read of the config until it is in force, and is taken before enrolling.
	reloading sync.Mutex
	// enrolling is held by whatever changes the node, its config or the listeners.
	enrolling sync.Mutex
	node      atomic.Pointer[node]
	listeners []*listener
}

// Run serves until ctx ends. It leaves the copies running, for the next daemon
// to keep.
func Run(ctx context.Context, o Options) error { return run(ctx, o, openHost) }

func run(ctx context.Context, o Options, open hostOpener) error {
	// No node starts during a reset, and a reset waits until this daemon can be told to exit.
	unlock, err := retire.Lock(ctx, o.Paths.Run)
	if err != nil {
		return err
	}
	defer unlock()
	host, err := enroll.LocalHost(o.StateDir, o.ConfigPath)
	if err != nil {
		return err
	}
	cfg, err := host.Config().Load()
	if err != nil {
		return err
	}
	socket, err := server.ListenSocket(filepath.Join(o.Paths.Run, filepath.Base(api.DefaultSocket)))
	if err != nil {
		return err
	}
	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	ctx, exit := context.WithCancel(ctx)
	defer exit()
	d := &daemon{Options: o, host: host, openHost: open, life: life, exit: exit, supervisor: newSupervisor(life)}
	d.server, d.listeners = server.New(d, o.Log), d.ownListeners()
	defer d.awaitTasks()
	defer stop()
	context.AfterFunc(ctx, func() {
		d.awaitHandover()
		stop()
	})

	if err := d.begin(ctx, cfg); err != nil {
		return errors.Join(err, socket.Close())
	}
	unlock()
	go d.reloadOnHangups()
	return d.server.ServeSocket(life, socket)
}

// begin starts the host's node if it has one, and then the listeners.
func (d *daemon) begin(ctx context.Context, cfg config.Config) error {
	d.enrolling.Lock()
	defer d.enrolling.Unlock()
	switch enrolled, err := d.load(ctx); {
	case api.CodeOf(err) == api.CodeNotJoined:
		d.Log.Info(`waiting for "incumbent init" or "incumbent join"`)
		d.tasks.Go(d.idle)
		d.tasks.Go(d.endOrphans)
	case err != nil:
		return err
	default:
		if err := d.start(enrolled); err != nil {
			return err
		}
		cfg = enrolled.Config
	}
	d.listenAsConfigured(cfg)
	return nil
}

// load opens the host's node. One that has lost its documents gets them back
// first: without them it would take its placements for those of deleted policies.
func (d *daemon) load(ctx context.Context) (*enroll.Node, error) {
	enrolled, err := d.host.Load()
	if !errors.Is(err, state.ErrDocumentsLost) {
		return enrolled, err
	}
	d.Log.Warn("getting the cluster's documents back", "error", err)
	if err := d.host.Refetch(ctx, d.Controllers.Recall); err != nil {
		return nil, err
	}
	return d.host.Load()
}

func (d *daemon) start(enrolled *enroll.Node) error {
	n, err := startNode(d, enrolled)
	if err == nil {
		d.node.Store(n)
		d.tasks.Go(d.noteConfigKeys)
	}
	return err
}

func (d *daemon) noteConfigKeys() {
	file := d.host.Config()
	if skipped := file.Skipped(); len(skipped) > 0 {
		d.Log.Warn("the config has keys of another release, which this one skips", "keys", skipped)
	}
	if err := file.NoteKeys(); err != nil {
		d.Log.Warn("cannot note the config's keys, so an earlier release may refuse them", "error", err)
	}
}

// Node implements [server.Backend].
func (d *daemon) Node() server.Node {
	if n := d.node.Load(); n != nil {
		return n
	}
	return nil
}

// Init implements [server.Backend].
func (d *daemon) Init(ctx context.Context, req api.InitRequest) (api.InitResponse, error) {
	return enrol(ctx, d, func(*enroll.Node) (*enroll.Node, api.InitResponse, error) {
		return d.host.Init(req, d.Controllers.Bootstrap)
	})
}

// Join implements [server.Backend].
func (d *daemon) Join(ctx context.Context, req api.JoinRequest) (api.JoinResponse, error) {
	return enrol(ctx, d, func(*enroll.Node) (*enroll.Node, api.JoinResponse, error) {
		return d.host.Join(ctx, req)
	})
}

// Restore implements [server.Backend].
func (d *daemon) Restore(ctx context.Context, req api.RestoreRequest) (api.RestoreResponse, error) {
	return d.restore(ctx, req, d.Controllers.Revive)
}

// Rebuild implements [server.Backend].
func (d *daemon) Rebuild(ctx context.Context, own []byte, req api.RebuildRequest) (api.RestoreResponse, error) {
	return d.restore(ctx, api.RestoreRequest{Backup: own, Gone: req.Gone}, func(ctx context.Context, r cluster.Revival) (cluster.Bundle, api.RestoreResponse, error) {
		return d.Controllers.Rebuild(ctx, r, req.TheyAreOff)
	})
}

func (d *daemon) restore(ctx context.Context, req api.RestoreRequest, revive enroll.Revive) (api.RestoreResponse, error) {
	return enrol(ctx, d, func(current *enroll.Node) (*enroll.Node, api.RestoreResponse, error) {
		reach := cluster.Reach{Listen: func(port int) (net.Listener, error) { return net.ListenTCP("tcp", &net.TCPAddr{Port: port}) }}
		if n := d.node.Load(); n != nil {
			reach.Report = n.Report
		}
		return d.host.Restore(ctx, req, current, reach, revive)
	})
}

// enrol runs one way of becoming a node, and returns once the controller has
// heard from it.
func enrol[R any](ctx context.Context, d *daemon, do func(current *enroll.Node) (*enroll.Node, R, error)) (R, error) {
	d.enrolling.Lock()
	defer d.enrolling.Unlock()
	var (
		none    R
		current *enroll.Node
	)
	n := d.node.Load()
	if n != nil {
		current = n.enrolled.Load()
	} else if _, err := d.host.Load(); api.CodeOf(err) == api.CodeNotJoined {
		if err := d.checkOrphans(); err != nil {
			return none, err
		}
		if err := d.createGrants(); err != nil {
			return none, err
		}
	}
	enrolled, response, err := do(current)
	if err != nil {
		return none, err
	}
	if n != nil {
		n.startControl(enrolled)
	} else if err := d.start(enrolled); err != nil {
		return none, fmt.Errorf("the host has joined, but its node does not start until this is mended and incumbentd is restarted: %w", err)
	}
	d.listenAsConfigured(enrolled.Config) // The file may have changed since the daemon read it.
	d.node.Load().awaitController(ctx)
	return response, nil
}
