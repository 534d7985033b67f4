package sim

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

var (
	fast     = named(api.TimingFast)
	ordinary = named(api.TimingDefault)
	patient  = named(api.TimingPatient)
)

type ids = []lease.NodeID

// hosts lays out n hosts and one policy, which n1 and then n2 may hold and the first three vote on.
func hosts(n int, timings ...lease.Timing) layout {
	c := lease.Config{Policy: "p1", Slots: 1, Timing: timings[0], Candidates: ids{1, 2}, Voters: ids{1, 2, 3}}
	return layout{
		hosts: make([]hostLayout, n), policies: []policyLayout{{config: c}}, timings: timings,
		latency: ms, diskLatency: 2 * ms,
	}
}

func (l *layout) config() *lease.Config { return &l.policies[0].config }

// rig is a world with no storm, in which a test brings on each fault itself.
// All the checkers are at work, and the seed decides only the jitter.
type rig struct{ *world }

// halt unwinds a scene once a rule is broken.
type halt struct{}

// play runs a scene under several seeds. A failure shows the end of its trace.
func play(t *testing.T, seeds uint64, l layout, scene func(rig)) {
	t.Helper()
	for seed := range seeds {
		w := newWorld(newDice(seed), l, nil)
		if perform(w, scene); w.violation == nil {
			continue
		}
		var trace strings.Builder
		perform(newWorld(newDice(seed), l, &trace), scene)
		lines := strings.SplitAfter(trace.String(), "\n")
		t.Fatalf("seed %d: %v\n%s", seed, w.violation, strings.Join(lines[max(0, len(lines)-80):], ""))
	}
}

func perform(w *world, scene func(rig)) {
	defer func() {
		if cause := recover(); cause != nil && cause != (halt{}) {
			panic(cause)
		}
	}()
	w.begin()
	scene(rig{w})
}

func (s rig) require(ok bool, format string, args ...any) {
	if !ok {
		s.violate("scene", format, args...)
	}
	if s.violation != nil {
		panic(halt{})
	}
}

func (s rig) wait(d time.Duration) {
	s.reassess()
	s.runFor(d)
	s.require(true, "")
}

// until waits for a condition, which it looks at after every step of the given length.
func (s rig) until(limit, step time.Duration, what string, condition func() bool) {
	for end := s.now + limit; !condition(); s.wait(step) {
		s.require(s.now < end, "waited %v in vain until %s", limit, what)
	}
}

func (s rig) hold() time.Duration { return s.layout.longestHold() }

func (s rig) placement(id lease.NodeID) *placement { return &s.node(id).placements[0] }

// copyOn is one run of a copy, under one token.
type copyOn struct {
	*placement
	run   *process
	token lease.Ballot
}

// serving waits for a copy on one of the nodes.
func (s rig) serving(limit time.Duration, nodes ...lease.NodeID) (c copyOn) {
	s.until(limit, s.layout.timings[0].Renew/8, "a copy serves where it should", func() bool {
		for _, id := range nodes {
			if p := s.placement(id); p.process != nil && p.gateOpen() && !p.process.stopping {
				c = copyOn{p, p.process, p.lease.Token}
			}
		}
		return c.run != nil
	})
	return c
}

// settled waits until the best candidate has served for long enough that every path is known.
func (s rig) settled() copyOn {
	c := s.serving(s.hold(), s.layout.config().Candidates[0])
	s.keeps(c, 2*time.Second)
	return c
}

// keeps sees a copy run on undisturbed.
func (s rig) keeps(c copyOn, d time.Duration) {
	s.wait(d)
	s.require(c.process == c.run && !c.run.stopping && c.gateOpen(), "the copy on %s was stopped: %s", c.host.name, c.ended)
	s.require(c.lease.Token == c.token, "its token went from %v to %v", c.token, c.lease.Token)
}

func (s rig) cut(from, to lease.NodeID) (mend func()) {
	return s.cutLinks(func(a, b *host) bool { return a.id == from && b.id == to })
}

// split parts some hosts from all others.
func (s rig) split(side ...lease.NodeID) (mend func()) {
	return s.cutLinks(func(a, b *host) bool { return slices.Contains(side, a.id) != slices.Contains(side, b.id) })
}

func (s rig) restart(id lease.NodeID) {
	s.node(id).killDaemon()
	s.node(id).startDaemon()
}

// say has a node send a message that its own agent did not ask for.
func (s rig) say(from, to lease.NodeID, m lease.Message) {
	h, f := s.node(from), s.network.newFrame()
	m.Slot, m.Sent = lease.Slot{Policy: "p1"}, h.now().Boot
	m.Holding.Holder = lease.Holder{Node: from, Boot: h.boot}
	f.messages = append(f.messages, m)
	h.daemon.send(h.now().Boot, to, f)
}

// deliver makes datagrams arrive that were taken out of the network. They count
// as duplicates, so no replay window keeps them from the lease.
func (s rig) deliver(delay time.Duration, datagrams ...datagram) {
	for i, g := range datagrams {
		g.duplicate = true
		g.frame.users++
		s.queue.push(event{at: s.now + delay + time.Duration(i), datagram: g})
	}
}

// record keeps the datagrams that match, and lets them through.
func (s rig) record(match func(datagram) bool) *[]datagram {
	var kept []datagram
	s.network.intercept = func(g datagram) bool {
		if match(g) {
			g.frame.users++
			kept = append(kept, g)
		}
		return false
	}
	return &kept
}

func (g datagram) has(kinds ...lease.Kind) bool {
	return slices.ContainsFunc(g.frame.messages, func(m lease.Message) bool { return slices.Contains(kinds, m.Kind) })
}

func (g datagram) isFrom(id lease.NodeID) bool { return g.frame.from.id == id }

func (g datagram) isFor(id lease.NodeID) bool { return lease.NodeID(g.to+1) == id }

// edit signs a changed manifest of the same generation.
func (s rig) edit(change func(*cluster.Manifest)) {
	script := s.signer.(*script)
	m := script.draft(s.policies[0])
	change(m)
	script.publish(m)
}

// view is what a node would tell status about its paths to a peer.
func (s rig) view(of, peer lease.NodeID) cluster.PeerReport {
	h := s.node(of)
	reports := h.daemon.table.Reports(h.now().Boot)
	i := slices.IndexFunc(reports, func(r cluster.PeerReport) bool { return r.Node == peer })
	s.require(i >= 0, "n%d reports nothing of n%d", of, peer)
	return reports[i]
}

func (s rig) vote(id lease.NodeID) lease.Vote {
	h := s.node(id)
	return h.daemon.agent.Report(h.now())["p1"].Votes[0]
}
