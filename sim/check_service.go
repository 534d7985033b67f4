package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/lease"
)

// checkService sees that a healed cluster serves again, unattended and in time.
func (w *world) checkService() {
	hold := w.layout.longestHold()
	if !w.runUntil(w.signer.patience(), func() bool { return w.dataGone || w.signer.settled() }) {
		w.violate("service", "the change of manifests never ends%s", w.describeReplicas())
		return
	}
	limit := w.serviceBound()
	if !w.runUntil(limit, func() bool { return w.dataGone || w.unserved() == nil }) {
		w.violate("service", "%v after healing, %v%s", limit, w.unserved(), w.describeReplicas())
	}
	// The other checkers go on, and see whether it stays that way.
	if w.percent(10) {
		w.runFor(3 * hold)
	}
	w.unattended = true
	w.checkMirror()
}

// serviceBound allows for a hold that starts as the world heals, a handover
// after it, a back-off, and the time to find paths again.
func (w *world) serviceBound() time.Duration {
	failures := 0
	for _, h := range w.hosts {
		for i := range h.placements {
			failures = max(failures, h.placements[i].failures)
		}
	}
	backOff := min(30*time.Second, 250*ms<<min(failures, 10))
	bound := 3*w.layout.longestHold() + 2*w.stopTimeout() + backOff + 2*time.Second
	if w.layout.driver != "" {
		// A late attach may yet take the disk from a copy, which has to notice and be replaced.
		bound += (slowestRequest+2)*w.layout.longestHold() + 2*backOff
	}
	if w.mirrored() {
		bound += mirrorBound
	}
	return bound
}

// shortfall is a policy that does not serve as it should.
type shortfall struct {
	policy     string
	have, want int
}

func (s *shortfall) String() string {
	return fmt.Sprintf("%s has %d copies in good order and should have %d", s.policy, s.have, s.want)
}

func (w *world) unserved() *shortfall {
	for _, policy := range w.policies {
		c := &policy.signed.Lease
		have, able := 0, 0
		for _, h := range w.hosts {
			p := &h.placements[policy.index]
			if p.process != nil && !p.serves() {
				return &shortfall{policy.name, have, c.Slots}
			}
			if p.process != nil {
				have++
			}
			if h.boot != 0 && slices.Contains(c.Candidates, h.id) && !slices.Contains(c.Barred, h.id) {
				able++
			}
		}
		if want := min(c.Slots, able); have < want || have > c.Slots {
			return &shortfall{policy.name, have, want}
		}
	}
	return nil
}

// serves reports whether a copy runs with a majority's word, and every relay
// and ingress admits it.
func (p *placement) serves() bool {
	m := p.policy.signed
	if !p.gateOpen() || p.process.stopping || p.lease.Token == 0 || p.lease.Token != p.policy.slot(p.lease.Slot).Token || p.unwanted(m) {
		return false
	}
	if mount := p.volume.mount; m.Policy.Volume != nil && (mount == nil || mount.stopped || !mount.device.admits(p.host)) {
		return false
	}
	for _, proxy := range p.host.world.hosts {
		if len(m.Policy.Routes) == 0 || proxy.daemon == nil || (!proxy.relay && !proxy.ingress) {
			continue
		}
		if !slices.ContainsFunc(proxy.daemon.windows, func(w lease.Window) bool {
			return w.Node == p.host.id && w.Slot.Policy == p.policy.name && w.Token == p.lease.Token && w.Ready && w.Until > proxy.now().Boot
		}) {
			return false
		}
	}
	return true
}
