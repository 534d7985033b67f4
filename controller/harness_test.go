package controller

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/host/enroll"
	"github.com/incumbent-ha/incumbent/daemon/uplink"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// world runs the real controller, enrolment, uplinks and stores on loopback.
// It stands in for the mesh and the runtimes, and no node takes a slot.
type world struct {
	t   *testing.T
	ctl *host

	mu sync.Mutex
	up map[lease.NodeID]*host
	// images and containers are by "node/name". An image under "*/name" is on every node.
	images     map[string]cluster.Pin
	containers map[string]cluster.Inspection
	logins     []cluster.Login
	// kept is by node.
	kept map[string][]api.KeptData
	// units is by node.
	units map[string]api.HostUnits
	// addressUsers are found by every node.
	addressUsers []cluster.AddressUser
	// remembered is what the controller last told its node.
	remembered map[string]lease.Ballot
}

type host struct {
	enroll.Host
	w    *world
	node *enroll.Node
	// port stays open for the whole test, so that nothing else takes it across a restart.
	port *net.TCPListener
	// seat is nil on a host that has none, and admin on one that did not lead as it started.
	seat   *Seat
	admin  *Controller
	uplink *uplink.Uplink
	stop   func()
}

func newWorld(t *testing.T, runners ...string) (*world, []*host) {
	t.Parallel()
	w := &world{
		t: t, up: map[lease.NodeID]*host{}, containers: map[string]cluster.Inspection{},
		images: map[string]cluster.Pin{"*/web:1": {ID: "sha256:one"}},
	}
	w.ctl = w.newHost("ctl")
	var err error
	request := api.InitRequest{NodeOptions: api.NodeOptions{Roles: []api.Role{api.RoleController}}}
	if w.ctl.node, _, err = w.ctl.Init(request, Bootstrap); err != nil {
		t.Fatal(err)
	}
	w.ctl.start()
	var hosts []*host
	for _, name := range runners {
		hosts = append(hosts, w.join(name))
	}
	return w, hosts
}

func (w *world) newHost(name string) *host {
	dir := w.t.TempDir()
	h := &host{w: w, port: must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})), stop: func() {}}
	h.Host = enroll.Host{
		StateDir: filepath.Join(dir, "state"), ConfigPath: filepath.Join(dir, "config.yaml"),
		Hostname: name, Machine: cluster.Machine{ID: dir, UUID: dir},
	}
	_, port, _ := net.SplitHostPort(h.port.Addr().String())
	h.configure("# the user's comment\nadvertise: [127.0.0.1]\nports: {controller: " + port + "}\n")
	w.t.Cleanup(func() {
		h.stop()
		h.port.Close()
	})
	return h
}

func (h *host) configure(lines string) {
	old, _ := os.ReadFile(h.ConfigPath)
	if err := os.WriteFile(h.ConfigPath, append(old, lines...), 0o600); err != nil {
		h.w.t.Fatal(err)
	}
}

func (w *world) token() string {
	return must(w.ctl.admin.CreateJoinToken(w.t.Context(), api.JoinTokenRequest{Roles: []api.Role{api.RoleRunner}})).Token
}

func (w *world) join(name string) *host {
	h := w.newHost(name)
	if _, _, err := h.Join(w.t.Context(), api.JoinRequest{Token: w.token()}); err != nil {
		w.t.Fatal(err)
	}
	h.start()
	w.await(name+" is connected", func() bool { return h.uplink.Err() == nil })
	return h
}

// echo stands in for the API, and answers with what it was asked.
var echo = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	fmt.Fprint(w, r.Method, " ", r.URL.RequestURI(), " ", r.Header.Get("Authorization"))
})

// boot runs the host's daemon from its disk.
func (h *host) boot() {
	w, log := h.w, slog.New(slog.NewTextHandler(h.w.t.Output(), nil)).With("host", h.Hostname)
	node := must(h.Load())
	file := must(h.port.File())
	defer file.Close()
	listener := must(net.FileListener(file))
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	link := uplink.New(uplink.Options{
		Identity: node.Identity, Docs: node.Docs, Self: &node.Self, Config: new(node.Config.Shared()), Log: log,
		Report: func(context.Context) (*cluster.Report, error) { return reportOf(node), nil },
	})
	h.uplink, h.seat, h.admin = link, nil, nil
	serve := link.ServeRescue
	if self, _ := node.Docs.Roster().ByID(node.Self.ID); self.SeatID() != 0 {
		h.seat = must(Open(Options{
			Dir: h.StateDir, Identity: node.Identity, Docs: node.Documents, Config: node.Config, Mesh: w,
			API: echo, Vouched: echo, Rescue: link.Rescue(), Log: log,
		}))
		serve = h.seat.Run
	}
	w.edit(func() { h.node, w.up[node.Self.ID] = node, h })
	running.Go(func() { link.Run(ctx) })
	running.Go(func() {
		if err := serve(ctx, listener); err != nil {
			w.t.Error(err)
		}
	})
	h.stop = sync.OnceFunc(func() {
		w.mu.Lock()
		delete(w.up, node.Self.ID)
		w.mu.Unlock()
		cancel()
		running.Wait()
	})
}

// start boots the host, and waits until it leads if it has the only seat.
func (h *host) start() {
	h.boot()
	if h.seat != nil && len(h.node.Docs.Roster().Seated()) == 1 {
		h.w.await(h.Hostname+" leads", func() bool {
			h.admin, _ = h.seat.current()
			return h.admin != nil
		})
	}
}

// dialOnly runs a stopped node as one behind NAT, with no control port.
func (h *host) dialOnly() {
	node := must(h.Load())
	h.w.edit(func() { h.node, h.w.up[node.Self.ID] = node, h })
	h.uplink = uplink.New(uplink.Options{
		Identity: node.Identity, Docs: node.Docs, Log: slog.New(slog.DiscardHandler),
		Report: func(context.Context) (*cluster.Report, error) { return reportOf(node), nil },
	})
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { h.uplink.Run(ctx) })
	h.stop = func() {
		cancel()
		running.Wait()
	}
}

func (h *host) restart() {
	h.stop()
	h.start()
}

// destroy also closes the port, so that a call is refused and does not hang.
func (h *host) destroy() {
	h.stop()
	h.port.Close()
}

// released has the ids of the nodes that report no features.
var released sync.Map

// running has the ids of the nodes that, as a policy's only candidate, report a copy that is ready.
var running sync.Map

func reportOf(node *enroll.Node) *cluster.Report {
	snap := node.Docs.Snapshot()
	r := &cluster.Report{
		Holder: lease.Holder{Node: node.Self.ID, Boot: 1}, Process: 1, Wall: time.Now(), Leases: true, Features: cluster.Features,
		Fences: api.Fences{Watchdog: true, Gate: true}, RosterRevision: snap.Roster.Revision,
		Policies: map[string]cluster.PolicyReport{},
	}
	if _, earlier := released.Load(node.Self.ID); earlier {
		r.Features = nil
	}
	for name, m := range snap.Manifests {
		part := cluster.PolicyReport{Revision: m.Revision, Generation: m.Lease.Generation}
		if _, runs := running.Load(node.Self.ID); runs && !m.Stopped && len(m.Lease.Assigned) > 0 {
			part.Placement = &cluster.PlacementReport{
				State: api.PlacementRunning, Workload: m.Workload,
				Copy: &cluster.CopyReport{Token: m.Lease.Assigned[0].Token, Armed: true, Ready: true, Age: time.Hour, Headroom: time.Hour},
			}
		}
		r.Policies[name] = part
	}
	return r
}

func (w *world) Report(_ context.Context, id lease.NodeID) (*cluster.Report, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if h := w.up[id]; h != nil {
		r := reportOf(h.node)
		if h.seat != nil {
			r.Seat = h.seat.Report()
		}
		return r, nil
	}
	return nil, errors.New("down")
}

func (w *world) Resolve(_ context.Context, id lease.NodeID, q cluster.ImageQuery) (cluster.Resolution, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.logins = append(w.logins, q.Login)
	if h := w.up[id]; h != nil {
		for _, where := range []string{h.Hostname, "*"} {
			if pin, ok := w.images[where+"/"+q.Name]; ok {
				r := cluster.Resolution{Pin: pin}
				if pin.ID != "" && pin == q.Pin {
					r.Pinned = &cluster.HeldImage{ID: pin.ID}
				}
				return r, nil
			}
		}
	}
	return cluster.Resolution{Problem: "image not found"}, nil
}

func (w *world) Inspect(_ context.Context, id lease.NodeID, name string) (cluster.Inspection, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if h := w.up[id]; h != nil {
		if found, ok := w.containers[h.Hostname+"/"+name]; ok {
			return found, nil
		}
	}
	return cluster.Inspection{}, errors.New("no such container")
}

func (*world) ImageVolumes(context.Context, lease.NodeID, cluster.ImageQuery) (cluster.ImageVolumes, error) {
	return cluster.ImageVolumes{Done: true}, nil
}

func (*world) Look(context.Context, lease.NodeID, string, string) (cluster.Finding, error) {
	return cluster.Finding{}, nil
}

func (*world) Windows() []lease.Window { return nil }

func (w *world) Remember(highest map[string]lease.Ballot) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.remembered = highest
}

func (w *world) edit(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
}

func (w *world) await(what string, done func() bool) {
	w.t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			w.t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (w *world) tryApply(policies ...api.Policy) (api.ApplyResponse, error) {
	return w.ctl.admin.Apply(w.t.Context(), api.ApplyRequest{Policies: policies})
}

func (w *world) apply(p api.Policy) api.ApplyResult {
	w.t.Helper()
	resp, err := w.tryApply(p)
	if err != nil {
		w.t.Fatal(err)
	}
	return resp.Results[0]
}

func (h *host) manifest(policy string) *cluster.Manifest {
	return h.node.Docs.Snapshot().Manifests[policy]
}

func (h *host) awaitSecret(policy, name, value string) {
	h.w.t.Helper()
	h.w.await(fmt.Sprintf("%s has %s=%s", h.Hostname, name, value), func() bool {
		snap := h.node.Docs.Snapshot()
		if snap.Manifests[policy] == nil {
			return false
		}
		values, _ := snap.Secrets(snap.Manifests[policy])
		return values[name] == value
	})
}

// files is all that the host has on disk.
func (h *host) files() map[string]string {
	files := map[string]string{}
	err := filepath.WalkDir(filepath.Dir(h.ConfigPath), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[path] = string(must(os.ReadFile(path)))
		}
		return err
	})
	if err != nil {
		h.w.t.Fatal(err)
	}
	return files
}

func (w *world) events(kind api.EventType) (found []api.Event) {
	for _, e := range must(w.ctl.admin.Events(w.t.Context(), api.EventQuery{})) {
		if e.Type == kind {
			found = append(found, e)
		}
	}
	return found
}

func wantCode(t *testing.T, what string, err error, code api.Code) {
	t.Helper()
	if api.CodeOf(err) != code {
		t.Errorf("%s: got %v (%s), want %s", what, err, api.CodeOf(err), code)
	}
}
