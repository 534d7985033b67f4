package sim

import (
	"fmt"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

const (
	ms = time.Millisecond
	// maxHosts bounds a cluster, clones included.
	maxHosts = 8
)

// layout is a cluster before anything happens to it.
type layout struct {
	hosts    []hostLayout
	policies []policyLayout
	// timings are those that the policies may be changed between.
	timings []lease.Timing
	// latency and diskLatency are the most that a healthy hop and save take.
	latency, diskLatency time.Duration
	// storm is how long the faults go on.
	storm time.Duration
	// planned gives the manifests to the real planner, in place of the script.
	planned bool
	// hinted gives the hosts an RTC, which shows freezes and is also stepped.
	hinted bool
	// forgetful has voters come back with old grants.
	forgetful bool
	// driver is the fence of the first policy's volume, if it has or may get one.
	driver string
	// opening is how the planner's policy begins, if it has data.
	opening opening
	// ownWire gives a mirror a network of its own, which no cut of the mesh touches.
	ownWire      bool
	rebuildAfter time.Duration
}

type hostLayout struct {
	relay, ingress bool
	// behindNAT can only dial out.
	behindNAT bool
	// oldKernel has no kernel kill.
	oldKernel bool
}

type policyLayout struct {
	config lease.Config
	routed bool
}

func named(name string) lease.Timing {
	t, _ := api.NamedTiming(name)
	return cluster.LeaseTiming(t)
}

// drawTiming favours short custom terms, which fit the most takeovers into a run.
func drawTiming(d *dice) lease.Timing {
	switch n := d.below(100); {
	case n < 2:
		return named(api.TimingPatient)
	case n < 15:
		return named(api.TimingDefault)
	case n < 35:
		return named(api.TimingFast)
	}
	return customTiming(d, pick(d, 40*ms, 100*ms, 200*ms, 400*ms))
}

func customTiming(d *dice, renew time.Duration) lease.Timing {
	return lease.Timing{
		Renew: renew, Term: d.between(3*renew, 6*renew), Grace: pick(d, 0, 0, 0, renew),
		Margin: pick(d, 50*ms, 50*ms, 100*ms),
	}
}

func drawLayout(d *dice) layout {
	first := drawTiming(d)
	second := customTiming(d, max(40*ms, pick(d, first.Renew/2, first.Renew, 2*first.Renew)))
	if d.percent(2) {
		second = drawTiming(d)
	}
	renew := min(first.Renew, second.Renew)
	l := layout{
		hosts: make([]hostLayout, pick(d, 3, 3, 3, 3, 3, 3, 3, 4, 4, 4, 4, 4, 4, 4, 5, 5, 5, 5, 5, 7)), timings: []lease.Timing{first, second},
		latency: d.scale(renew/256, renew/8), diskLatency: d.scale(renew/64, renew/4),
		storm: d.between(2*first.Hold(), 6*first.Hold()),
	}
	relays := pick(d, 0, 0, 0, 1, 1, 1, 1, 2)
	for i := range l.hosts {
		h := &l.hosts[i]
		h.relay, h.oldKernel = i >= len(l.hosts)-relays, d.percent(30)
		h.ingress, h.behindNAT = d.percent(15), relays > 0 && !h.relay && d.percent(10)
	}
	for i := range pick(d, 1, 1, 1, 1, 1, 1, 1, 2) {
		c := lease.Config{Policy: fmt.Sprintf("p%d", i+1), Slots: pick(d, 1, 1, 1, 1, 2, 2, 3), Timing: first, Available: d.percent(12)}
		c.Candidates = l.drawCandidates(d)
		c.Voters = l.drawVoters(d)
		l.policies = append(l.policies, policyLayout{config: c, routed: d.percent(40)})
	}
	return l
}

// drawPlannedLayout leaves the voters to the planner, and gives it time for
// several changes of mode.
func drawPlannedLayout(d *dice) layout {
	const renew = 200 * ms
	first := customTiming(d, renew)
	l := layout{
		hosts: make([]hostLayout, pick(d, 3, 4, 4, 5)), timings: []lease.Timing{first, customTiming(d, pick(d, renew, 2*renew))},
		latency: d.scale(renew/256, renew/8), diskLatency: d.scale(renew/64, renew/4),
		storm: d.between(6*first.Hold(), 14*first.Hold()), planned: true,
	}
	l.hosts[0].relay = d.percent(40)
	c := lease.Config{Policy: "p1", Slots: pick(d, 1, 1, 2), Timing: first, Candidates: l.drawCandidates(d)}
	l.policies = []policyLayout{{config: c, routed: l.hosts[0].relay}}
	return l
}

// drawDataLayout has time for several rollouts to fail.
func drawDataLayout(d *dice) layout {
	l := drawPlannedLayout(d)
	l.addVolume(d)
	l.storm *= 3
	l.opening = pick(d, oneCandidate, oneCandidate, oneCandidate, onlyHost, onlyHost, carryingVolume, volumeWithPath, upgraded)
	return l
}

// addVolume gives the first policy a volume, and so one strict slot. The exec
// driver stands for gce too, since both fence by the order of arrival.
func (l *layout) addVolume(d *dice) {
	l.driver = pick(d, api.DriverReservation, api.DriverReservation, api.DriverExec, api.DriverExec, api.DriverShared)
	l.policies[0].config.Slots, l.policies[0].config.Available = 1, false
}

// addMirror gives the first policy a mirror, and time for it to be filled and lost several times.
func (l *layout) addMirror(d *dice) {
	l.addVolume(d)
	l.useMirror(d)
	l.hosts, l.policies, l.storm = l.hosts[:min(5, len(l.hosts))], l.policies[:1], 3*l.storm
	for i := range l.hosts {
		l.hosts[i].behindNAT = false
	}
	l.policies[0].config.Candidates, l.policies[0].config.Voters = l.drawCandidates(d), l.drawVoters(d)
}

func (l *layout) useMirror(d *dice) {
	hold := l.timings[0].Hold()
	l.driver, l.ownWire, l.rebuildAfter = api.DriverMirror, d.percent(50), max(second, d.scale(hold, 20*hold))
}

func (l *layout) nodes() []lease.NodeID {
	ids := make([]lease.NodeID, len(l.hosts))
	for i := range ids {
		ids[i] = lease.NodeID(i + 1)
	}
	return ids
}

func (l *layout) drawCandidates(d *dice) []lease.NodeID {
	return some(d, min(len(l.hosts), pick(d, 2, 2, 3, 3, 3, 4)), l.nodes())
}

// drawVoters pays no heed to the candidates, since any of them may lack a vote.
func (l *layout) drawVoters(d *dice) []lease.NodeID {
	return some(d, 3+2*d.below((len(l.hosts)-1)/2), l.nodes())
}

// longestHold is that of any timing that the run may use.
func (l *layout) longestHold() (hold time.Duration) {
	for _, t := range l.timings {
		hold = max(hold, t.Hold())
	}
	return hold
}
