// Package traffic is the daemon's one handle on links and routes, for a node of
// any mix of roles. It owns their wiring and their upkeep. It decides no window
// and no handover, and imports no controller package.
//
// Every method but Run, Drain, Fetch, Exec, AwaitSync, MakeRoom and ListenOn returns at once, so the lease loop may call it.
package traffic

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/config"
	"github.com/incumbent-ha/incumbent/internal/loops"
	"github.com/incumbent-ha/incumbent/lease"
	"github.com/incumbent-ha/incumbent/traffic/ingress"
	"github.com/incumbent-ha/incumbent/traffic/link"
)

const (
	// upkeepEvery paces the retries of listeners and the other chores.
	upkeepEvery = 500 * time.Millisecond
	// crowd is the number of connections whose memory is worth returning early.
	crowd = 512
)

// Options are what a Node is made from.
type Options struct {
	Identity *cluster.Identity
	// Listen is the address of the link port.
	Listen string
	Limits config.Limits
	Log    *slog.Logger
	// Call asks another node's Answer, over a path that needs no link.
	Call func(ctx context.Context, to lease.NodeID, request []byte) ([]byte, error)
	// Blocked says that an ingress has no path to this node's copy, and that
	// every ingress has one to better. It repeats while that is so.
	Blocked func(policy string, better lease.NodeID)
	// Lack says that this node would not serve the routes behind a policy's
	// address or, with no severity, that it would again.
	Lack func(policy string, lack cluster.Lack)
	// Source answers other runners' Fetch. It decides what each may have.
	Source link.Source
	// Executor answers a controller's Exec.
	Executor link.Executor
}

// Node carries one node's traffic.
type Node struct {
	options  Options
	host     *link.Host
	windows  *link.Windows
	holder   *link.Holder
	sessions *link.Sessions
	dialer   *link.Dialer
	relay    *link.Relay
	server   *link.Server
	ingress  *ingress.Ingress
	changed  chan struct{}
	// awaited brings Run a channel to close after a sync.
	awaited chan chan struct{}
	// moved brings Run the link port's next listener.
	moved chan net.Listener

	mu        sync.Mutex
	manifests map[string]*cluster.Manifest
	// routing is when this node began to keep paths to the runners, if it does.
	routing time.Time
	// deaf is why the link port is not open.
	deaf *api.Reason
}

// New loads the link filter. Nothing listens or dials until Run.
func New(o Options) (*Node, error) {
	o.Log = cmp.Or(o.Log, slog.Default())
	host, err := link.NewHost(o.Identity, o.Listen, o.Limits, o.Log)
	if err != nil {
		return nil, err
	}
	n := &Node{options: o, host: host, changed: make(chan struct{}, 1), awaited: make(chan chan struct{}), moved: make(chan net.Listener), manifests: map[string]*cluster.Manifest{}}
	if n.windows, err = link.NewWindows(host); err != nil {
		return nil, err
	}
	n.holder = link.NewHolder(host, o.Source, o.Executor)
	n.sessions = link.NewSessions(host, n.holder)
	n.dialer = link.NewDialer(host, n.windows, n.sessions)
	n.relay = link.NewRelay(host, n.windows)
	n.server = link.NewServer(host, n.relay, n.holder)
	n.ingress = ingress.New(host, n.dialer)
	return n, nil
}

// SetRoster sets the members, and with them this node's roles.
func (n *Node) SetRoster(r *cluster.Roster) {
	n.host.SetRoster(r)
	loops.Poke(n.changed)
}

// SetManifest sets or replaces one policy. The manifest must not change afterwards.
func (n *Node) SetManifest(m *cluster.Manifest) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.manifests[m.Policy.Name] = m; m.Deleted {
		delete(n.manifests, m.Policy.Name)
	}
	n.holder.SetRoutes(m.Policy.Name, m.Policy.Routes)
	loops.Poke(n.changed)
}

// SetWindow opens, extends or closes a link in the kernel. A new token for the
// same node keeps the link's connections. A close applies only to its own token.
func (n *Node) SetWindow(w lease.Window) { n.windows.Set(w) }

// SetPlacement registers this node's link for a policy on every relay, or stops.
func (n *Node) SetPlacement(policy string, exists bool) {
	if n.holder.SetPlacement(policy, exists) {
		n.sessions.Register()
	}
}

// Serve lets connections through to a copy that has started.
func (n *Node) Serve(policy string, addresses link.Addresses) { n.holder.Serve(policy, addresses) }

// Withdraw resets the connections of a copy that has stopped.
func (n *Node) Withdraw(policy string) { n.holder.Withdraw(policy) }

// Drain turns new connections away to be held, and returns when the open ones
// have finished or moved, or after Limits.DrainTimeout.
func (n *Node) Drain(ctx context.Context, policy string) { n.holder.Drain(ctx, policy) }

// Fetch writes what another runner's Source answers to a request.
func (n *Node) Fetch(ctx context.Context, from lease.NodeID, request []byte, to io.Writer) error {
	return n.sessions.Fetch(ctx, from, request, to)
}

// Run carries traffic until ctx ends, and then resets every connection.
func (n *Node) Run(ctx context.Context) {
	var tasks sync.WaitGroup
	defer func() {
		n.ingress.Sync(ctx, nil)
		n.holder.Close()
		tasks.Wait()
		_ = n.windows.Close()
	}()
	tasks.Go(func() { n.listen(ctx) })
	tasks.Go(func() { n.watchPaths(ctx) })
	tick := loops.Next(upkeepEvery)
	var routes []ingress.Route
	var watch frontWatch
	var peak uint64
	for {
		var done chan struct{}
		select {
		case <-ctx.Done():
			return
		case <-n.changed:
			routes, watch.fronts = n.sync(ctx)
		case done = <-n.awaited:
			routes, watch.fronts = n.sync(ctx)
		case <-tick:
			tick = loops.Next(upkeepEvery)
			peak = n.returnMemory(peak)
		}
		n.ingress.Sync(ctx, routes)
		n.checkFronts(&watch)
		if done != nil {
			close(done)
		}
	}
}

// AwaitSync returns once Run has tried the routes of the manifests that are set, and has told of any lack.
func (n *Node) AwaitSync(ctx context.Context) {
	done := make(chan struct{})
	select {
	case n.awaited <- done:
	case <-ctx.Done():
	}
	select {
	case <-done:
	case <-ctx.Done():
	}
}

// sync follows the roster and the manifests, and returns this node's routes and fronts.
func (n *Node) sync(ctx context.Context) ([]ingress.Route, []front) {
	roster := n.host.Roster()
	self, _ := roster.ByID(n.host.Self)
	n.mu.Lock()
	manifests := slices.Collect(maps.Values(n.manifests))
	n.mu.Unlock()
	slices.SortFunc(manifests, func(a, b *cluster.Manifest) int { return cmp.Compare(a.Policy.Name, b.Policy.Name) })
	var routes []ingress.Route
	for _, m := range manifests {
		for _, r := range m.Policy.Routes {
			if self.Serves(r) {
				routes = append(routes, ingress.Route{
					Policy: m.Policy.Name, Route: r, Stopped: m.Stopped, Reserved: copyNeeds(self.ID, m, r),
					Floating: slices.ContainsFunc(manifests, func(owner *cluster.Manifest) bool { return owner.Floats(r) }),
				})
			}
		}
	}
	n.sessions.Sync(ctx, self.Has(api.RoleRunner) || self.Has(api.RoleIngress))
	n.mu.Lock()
	if len(routes) > 0 && n.routing.IsZero() {
		n.routing = time.Now()
	}
	// Paths stay once made, for the connections of a route that was removed.
	routing := !n.routing.IsZero()
	n.mu.Unlock()
	n.dialer.Sync(ctx, routing)
	return routes, frontsOf(self, roster, manifests)
}

// copyNeeds reports whether a route listens where a copy on this host's own
// network is reached. On any other address the two can share a port.
func copyNeeds(self lease.NodeID, m *cluster.Manifest, r api.Route) bool {
	addr, port := r.Listen.AddrPort()
	otherAddress := addr.IsValid() && !addr.IsUnspecified() && !addr.IsLoopback() && !m.Floats(r)
	if otherAddress || !slices.Contains(m.Lease.Candidates, self) {
		return false
	}
	project, _ := m.Policy.Containers()
	return slices.ContainsFunc(m.Policy.Routes, func(to api.Route) bool {
		at := slices.IndexFunc(project.Services, func(s api.Service) bool { return to.Service == "" || s.Name == to.Service })
		return to.Port == port && to.Protocol == r.Protocol && at >= 0 && project.Services[at].Network == api.NetworkHost
	})
}

// returnMemory frees what a crowd of connections left behind. An idle Go
// program would keep it for minutes.
func (n *Node) returnMemory(peak uint64) uint64 {
	open := n.host.Connections.Used()
	if peak < crowd || open > peak/8 {
		return max(peak, open)
	}
	runtime.GC() // A pool gives up its buffers only at the second collection.
	debug.FreeOSMemory()
	return open
}

func codeOf(err error) api.Code {
	if _, ok := errors.AsType[*link.Refusal](err); ok {
		return api.CodeConnectionsRefused
	}
	if ingress.InUse(err) {
		return api.CodePortInUse
	}
	return api.CodeListenFailed
}

func (n *Node) reason(code api.Code, err error, since time.Time) api.Reason {
	self, _ := n.host.Roster().ByID(n.host.Self)
	return api.Reason{Code: code, Message: err.Error(), NodeIDs: []string{self.Name}, RelayIDs: []string{}, Since: since}
}

// Problems says what keeps a policy's traffic from flowing here. The empty name
// stands for the node itself.
func (n *Node) Problems(policy string) []api.Reason {
	roster := n.host.Roster()
	self, _ := roster.ByID(n.host.Self)
	n.mu.Lock()
	deaf, m := n.deaf, n.manifests[policy]
	n.mu.Unlock()
	var reasons []api.Reason
	if policy == "" && deaf != nil {
		reasons = append(reasons, *deaf)
		reasons[0].NodeIDs = []string{self.Name}
	}
	for _, p := range n.ingress.Problems(policy) {
		reasons = append(reasons, n.reason(codeOf(p.Err), p.Err, p.Since))
	}
	if m == nil || !routesAt(self, m) {
		return reasons
	}
	for _, id := range n.windows.Holders(policy) {
		if err := n.dialer.Unreachable(id); err != nil {
			holder, _ := roster.ByID(id)
			err = fmt.Errorf("%s has no path to the holder %s (%w); let TCP port %d through to the holder or to a relay", self.Name, holder.Name, err, holder.LinkPort)
			reasons = append(reasons, n.reason(api.CodeUnreachable, err, time.Time{}))
		}
	}
	return reasons
}

// Unserved returns the indexes of a policy's routes that this node should listen
// for and does not. A route is among them until its listener is open.
func (n *Node) Unserved(policy string) []int {
	self, _ := n.host.Roster().ByID(n.host.Self)
	n.mu.Lock()
	m := n.manifests[policy]
	n.mu.Unlock()
	if m == nil {
		return nil
	}
	var unserved []int
	for i, r := range m.Policy.Routes {
		if self.Serves(r) && !n.ingress.Listens(policy, r) {
			unserved = append(unserved, i)
		}
	}
	return unserved
}

// Unreached returns a policy's candidates to which this node, as its ingress, has no path.
func (n *Node) Unreached(policy string) []lease.NodeID {
	self, _ := n.host.Roster().ByID(n.host.Self)
	n.mu.Lock()
	m := n.manifests[policy]
	n.mu.Unlock()
	if m == nil || !routesAt(self, m) {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(m.Lease.Candidates), func(id lease.NodeID) bool { return n.dialer.Unreachable(id) == nil })
}

func routesAt(member cluster.Member, m *cluster.Manifest) bool {
	return slices.ContainsFunc(m.Policy.Routes, member.Serves)
}

// Counters returns the node's traffic counters by name.
func (n *Node) Counters() map[string]uint64 {
	c := map[string]uint64{"connections": n.host.Connections.Used(), "connections_refused": n.host.Connections.Refused()}
	n.windows.Count(c)
	n.holder.Count(c)
	n.dialer.Count(c)
	n.relay.Count(c)
	n.server.Count(c)
	n.ingress.Count(c)
	return c
}
