package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/controller/plan"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// operator is the person at the real planner. A command that is refused is
// simply not carried out, as in life.
type operator struct {
	c *controller
	// wanted is the policy as the operator has it on file.
	wanted api.Policy
	// insists is true while the operator wants the policy applied and serving.
	insists bool
}

func newOperator(c *controller) *operator {
	l := c.layout.policies[0]
	o := &operator{c: c, insists: true, wanted: api.Policy{Name: l.config.Policy, Image: "app:0", StopTimeout: api.Duration(c.stopTimeout())}}
	o.wanted.Ready = &api.Probe{Exec: []string{"true"}, StartTimeout: api.Duration(5 * time.Second)}
	o.setCandidates(l.config.Candidates)
	o.setTiming(l.config.Timing)
	o.setSlots(l.config.Slots)
	if l.routed {
		o.wanted.Routes = []api.Route{{Listen: "80", Port: 80}}
	}
	c.beforeStep = o.pursue
	return o
}

func (o *operator) begin() {
	o.c.start()
	o.c.poll()
}

func (o *operator) setCandidates(ids []lease.NodeID) {
	o.wanted.Candidates = nil
	for _, id := range ids {
		o.wanted.Candidates = append(o.wanted.Candidates, o.c.node(id).name)
	}
}

// staying lists the hosts that are neither scrapped nor to be removed.
func (o *operator) staying() []lease.NodeID {
	return slices.DeleteFunc(o.c.layout.nodes(), func(id lease.NodeID) bool { return o.c.node(id).scrapped || o.c.node(id).retired })
}

func (o *operator) setTiming(t lease.Timing) {
	o.wanted.Timing = api.Timing{Renew: api.Duration(t.Renew), Term: api.Duration(t.Term), Grace: api.Duration(t.Grace), Margin: api.Duration(t.Margin)}
}

func (o *operator) setSlots(slots int) {
	o.wanted.Mode, o.wanted.Replicas = api.ModeFailover, 1
	if slots = min(slots, len(o.wanted.Candidates)); slots > 1 {
		o.wanted.Mode, o.wanted.Replicas = api.ModeReplicated, slots
	}
}

func (o *operator) apply() error {
	if slices.ContainsFunc(o.c.hosts, func(h *host) bool { return h.retired && slices.Contains(o.wanted.Candidates, h.name) }) {
		o.setCandidates(o.staying())
		o.setSlots(o.wanted.Replicas)
	}
	_, err := o.c.apply(o.wanted)
	if api.CodeOf(err) == api.CodeInvalid {
		panic(err)
	}
	return err
}

// order gives a command that names a policy or a node, and reports whether it was accepted.
func (o *operator) order(verb string, command func(plan.Now, string) ([]api.Operation, error), name string) bool {
	_, err := command(o.c.clock(), name)
	o.c.logf(nil, "operator: %s %s: %v", verb, name, err)
	return err == nil
}

func (o *operator) meddle() {
	if o.c.planner == nil {
		return
	}
	o.insists = false
	if h, n := pick(&o.c.dice, o.c.hosts...), o.c.below(edits+commands); n < edits {
		o.edit()
	} else {
		o.command(n-edits, h)
	}
}

// edits and commands are the odds of each.
const edits, commands = 6, 24

const deleteCommand = 16

// command does one of all that is not an apply.
func (o *operator) command(n int, h *host) {
	c, name := o.c, o.wanted.Name
	switch {
	case n < 3:
		o.order("disable", c.planner.Disable, name)
	case n < 7:
		o.order("start", c.planner.Start, name)
	case n < 10:
		c.settings.NoLeases = !c.settings.NoLeases
		c.crash()
	case n < 12:
		h.setLeases(h.noLeases)
	case n == 12:
		o.order("move to", func(now plan.Now, to string) ([]api.Operation, error) {
			return c.planner.Move(now, api.MoveRequest{Policy: name, To: to})
		}, h.name)
	case n == 13:
		o.order("drain", c.planner.Drain, h.name)
	case n == 14:
		o.order("restart", c.planner.Restart, name)
	case n == 15:
		o.order("stop", c.planner.Stop, name)
	case n == deleteCommand:
		if o.order("delete", c.planner.Delete, name) {
			c.stats[Deletions]++
		}
		o.insists = true
	case n == 17:
		o.scrap(h)
	case n < 20:
		o.remove(h)
	case c.backup == nil:
		c.backUp()
	default:
		c.restore()
	}
}

func (o *operator) edit() {
	c := o.c
	switch c.below(5) {
	case 0, 1:
		o.setCandidates(c.layout.drawCandidates(&c.dice))
		o.setSlots(o.wanted.Replicas)
	case 2:
		o.setTiming(pick(&c.dice, c.layout.timings...))
	case 3:
		o.setSlots(1 + c.below(2))
	default:
		o.wanted.Image = fmt.Sprintf("app:%d", c.below(1000))
	}
	c.logf(nil, "operator: apply: %v", o.apply())
}

// scrap switches a host off for good, and sometimes a second, which may be a
// majority of the voters. Three hosts always remain.
func (o *operator) scrap(h *host) {
	c := o.c
	for _, h := range []*host{h, pick(&c.dice, c.hosts...)} {
		if len(o.staying()) > 3 && !h.hasOnlyCopy() {
			h.powerOff()
			h.scrapped = true
		}
	}
}

// remove is "node rm", of a host that may be up, out of reach or scrapped.
func (o *operator) remove(h *host) {
	if h.scrapped || h.retired || (len(o.staying()) > 3 && !h.hasOnlyCopy()) {
		h.retired = o.order("remove", o.c.planner.RemoveNode, h.name) || h.retired
	}
}

func (h *host) setLeases(on bool) {
	if h.noLeases == on && h.executes() {
		h.world.logf(h, "is set to leases: %v", on)
		h.noLeases = !on
		h.killDaemon()
		h.startDaemon()
	}
}

// pursue repeats, before each step, the commands that must get through in the end.
func (o *operator) pursue() {
	o.clearUp()
	if _, exists := o.c.planner.Spec(o.wanted.Name); o.insists && (!exists || o.c.healed) {
		_ = o.apply()
	}
	o.resume()
}

// clearUp switches off the hosts that were removed, and confirms that those that are off are down.
func (o *operator) clearUp() {
	c, now := o.c, o.c.clock()
	for _, h := range c.hosts {
		if h.removed && c.healed {
			h.powerOff()
			h.scrapped = true
		}
		if h.scrapped {
			if _, err := c.planner.ConfirmDown(now, h.name); h.removed && api.CodeOf(err) == api.CodeNotFound {
				// A restored controller may know it only by its id.
				_, _ = c.planner.ConfirmDown(now, cluster.StandIn(h.id))
			}
		}
	}
}

// resume undoes every stop and drain, once the world has healed.
func (o *operator) resume() {
	c, name, now := o.c, o.wanted.Name, o.c.clock()
	if o.insists && c.healed {
		_, _ = c.planner.Start(now, name)
		for _, h := range c.hosts {
			_, _ = c.planner.Undrain(now, h.name)
		}
	}
}

func (o *operator) force(h *host) bool {
	return o.c.planner != nil && o.order("force", func(now plan.Now, on string) ([]api.Operation, error) {
		return o.c.planner.ForceVolume(now, api.ForceRequest{Policy: o.wanted.Name, On: on, AcceptDataLoss: true})
	}, h.name)
}

func (o *operator) heal() {
	c := o.c
	o.insists = true
	for _, h := range c.hosts {
		h.setLeases(true)
	}
	if alive := o.staying(); len(alive) < len(c.hosts) {
		o.setCandidates(alive)
		o.setSlots(o.wanted.Replicas)
	}
	if c.settings.NoLeases {
		c.settings.NoLeases, c.planner = false, nil
		c.start()
	}
}

// settled is true once the policy is as the operator wants it, and under leases if it has a rival.
func (o *operator) settled() bool {
	m, mode := o.c.policies[0].signed, lease.ModeLease
	if len(o.wanted.Candidates) == 1 {
		mode = lease.ModeLegacy
	}
	return m != nil && !newer(m, o.c.policies[0].served) && m.Lease.Mode == mode && m.Lease.Outgoing == nil && !m.Stopped && !m.Deleted &&
		slices.Equal(m.Policy.Candidates, o.wanted.Candidates) && m.Policy.Image == o.wanted.Image &&
		m.Policy.Replicas == o.wanted.Replicas && m.Lease.Timing == cluster.LeaseTiming(o.wanted.Timing) &&
		!slices.ContainsFunc(m.Lease.Barred, func(id lease.NodeID) bool { return slices.Contains(o.wanted.Candidates, o.c.node(id).name) })
}

// patience allows for a back-off, a few of the planner's own pauses, and a
// close, an entry and a joint change.
func (o *operator) patience() time.Duration { return 90*time.Second + 20*o.c.layout.longestHold() }
