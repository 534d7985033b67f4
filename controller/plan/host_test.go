package plan_test

import (
	"maps"
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/agent"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// host is one machine.
type host struct {
	name   string
	self   lease.Holder
	agent  *agent.Agent // nil while it is off
	starts uint64

	outdated, noWatchdog bool
	// without has the kinds whose software is not installed.
	without []cluster.WorkloadKind
	// released has none of the features.
	released bool
	// isolated cuts it off from everyone, and unseen from the controller only.
	isolated, unseen bool
	// stray makes its daemon unable to take up what it finds, and undying makes kills fail.
	stray, undying bool
	// blind is a daemon without cluster.FeatureCensus that does not look at its host, and
	// gives in its report only this sign of that.
	blind func(*cluster.Report)
	// problems are added to its report on each policy.
	problems []api.Reason
	// brief has each copy that starts from now on be ready for a second, and exit.
	brief bool
	// offRegistry makes its prepares fail.
	offRegistry bool
	// slow holds back its prepares.
	slow bool
	rtt  time.Duration
	lag  time.Duration

	stalled   []agent.Command
	manifests map[string]*cluster.Manifest
	grants    []lease.Grant
	history   []cluster.Change
	boxes     map[string]*box
	replica   replica
}

func (w *world) kill(name string) {
	h := w.host(name)
	h.agent, h.boxes = nil, nil
	h.replica.powerOff()
}

func (w *world) boot(name string) {
	h := w.host(name)
	h.self.Boot, h.boxes = h.self.Boot+1, map[string]*box{}
	w.restartDaemon(name)
}

func (w *world) setOutdated(name string, outdated bool) {
	w.host(name).outdated = outdated
	w.restartDaemon(name)
}

func (w *world) restartDaemon(name string) {
	h := w.host(name)
	h.starts, h.stalled = h.starts+1, nil
	o := agent.Options{Self: h.self, Seed: h.starts<<8 + uint64(h.self.Node), Grants: slices.Clone(h.grants), NoLeases: h.outdated}
	for _, policy := range slices.Sorted(maps.Keys(h.boxes)) {
		b := h.boxes[policy]
		switch {
		case h.blind != nil:
		case h.stray && b.running:
			o.Found = append(o.Found, agent.Found{Policy: policy, Running: true, Stray: "no BPF"})
		default:
			o.Found = append(o.Found, agent.Found{Policy: policy, Workload: b.workload, Lease: b.lease, Running: b.running})
		}
	}
	h.agent = agent.New(w.nodeNow(), o)
	w.setHost(h)
	h.agent.SetRoster(&cluster.Roster{Members: slices.Clone(w.roster.Members)})
	for _, policy := range slices.Sorted(maps.Keys(h.manifests)) {
		h.agent.Configure(w.nodeNow(), h.manifests[policy])
	}
	h.agent.Started(w.nodeNow())
}

func (w *world) setHost(h *host) {
	state := agent.Host{Runs: !h.stray && h.blind == nil, CannotRun: h.without, NotInstalled: h.without}
	if !h.noWatchdog {
		state.Beat = w.nodeNow().Boot
	}
	h.agent.SetHost(w.nodeNow(), state)
}

func (h *host) up() bool        { return h.agent != nil && !h.isolated }
func (h *host) connected() bool { return h.up() && !h.unseen }

// fetch takes newer manifests from the controller and from peers.
func (w *world) fetch(h *host) {
	take := func(from map[string]*cluster.Manifest) {
		for _, policy := range slices.Sorted(maps.Keys(from)) {
			if m, old := from[policy], h.manifests[policy]; old == nil || m.Revision > old.Revision {
				h.manifests[policy] = m
				h.agent.Configure(w.nodeNow(), m)
			}
		}
	}
	if h.connected() && w.p != nil {
		take(w.manifests)
		return
	}
	for _, peer := range w.hosts {
		if w.linked(h, peer) {
			take(peer.manifests)
		}
	}
}

// linked puts all isolated hosts on a side of their own.
func (w *world) linked(a, b *host) bool {
	return a != b && a.agent != nil && b.agent != nil && a.isolated == b.isolated
}

func (w *world) deliver(from, to *host, messages []lease.Message) {
	if w.linked(from, to) {
		to.agent.Receive(w.nodeNow(), lease.Peer{Holder: from.self, Clock: w.nodeNow().Boot, Able: from.agent.Able()}, messages)
	}
}

func (w *world) carryOut(h *host) bool {
	w.t.Helper()
	a := h.agent
	a.Tick(w.nodeNow())
	commands, sends, saves := slices.Concat(h.stalled, a.Commands), slices.Clone(a.Sends), slices.Clone(a.Saves)
	mirrors := slices.Clone(a.Mirrors)
	busy := len(a.Commands)+len(mirrors)+len(sends)+len(saves) > 0
	for _, c := range a.Changes {
		c.At = w.now().Wall
		h.history = append(h.history[max(0, len(h.history)-63):], c)
	}
	a.Reset()
	h.stalled = nil
	for _, c := range commands {
		w.execute(h, c)
	}
	for _, c := range mirrors {
		w.executeMirror(h, c)
	}
	for _, g := range saves {
		h.grants = append(slices.DeleteFunc(h.grants, func(old lease.Grant) bool { return old.Slot == g.Slot }), g)
		a.Saved(w.nodeNow(), g.Slot, true)
	}
	for _, e := range sends {
		w.deliver(h, w.hosts[e.To-1], []lease.Message{e.Message})
	}
	return busy
}

func (w *world) report(h *host) *cluster.Report {
	r := &cluster.Report{
		Holder: h.self, Process: h.starts, Wall: w.now().Wall, Leases: !h.outdated, Features: cluster.Features, Lag: h.lag,
		Fences: api.Fences{Watchdog: h.agent.Watched()}, Policies: h.agent.Report(w.nodeNow()), History: slices.Clone(h.history),
	}
	if h.released {
		r.Features = nil
	}
	r.Runtime, r.Without, r.Seat = "containerd", h.without, w.seat(h)
	if h.stray {
		r.Problems = []api.Reason{{Code: api.CodeHostUnfit}}
	}
	if h.blind != nil {
		r.Features = nil
		h.blind(r)
	}
	for name, part := range r.Policies {
		part.Problems = append(part.Problems, h.problems...)
		r.Policies[name] = part
		if p := part.Placement; p != nil && p.Copy != nil && h.boxes["web"] != nil && h.boxes["web"].mounted {
			p.Copy.Filesystem = theDisk
		}
	}
	for _, peer := range w.hosts {
		if w.linked(h, peer) {
			r.Peers = append(r.Peers, cluster.PeerReport{
				Node: peer.self.Node, Heard: true, HearsUs: true, DirectIn: true, DirectOut: true, RoundTrip: max(h.rtt, peer.rtt),
			})
		}
	}
	return r
}
