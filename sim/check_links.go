package sim

// noteStart records the token under which a copy runs, which outdates every
// lower one's windows.
func (w *world) noteStart(p *placement) {
	if slot := p.policy.slot(p.lease.Slot); p.gateOpen() && p.lease.Token > slot.started {
		slot.started = p.lease.Token
		w.checkWindows()
	}
}

func (w *world) checkWindows() {
	for _, h := range w.hosts {
		if h.daemon != nil {
			w.checkWindowsOf(h.daemon)
		}
	}
}

// checkWindowsOf sees that a relay or ingress admits one copy of a slot at a
// time, and none that still exists once a later one has started. That holds
// for a copy woken with a stopped clock too, unless the proxy's own clock stopped.
func (w *world) checkWindowsOf(d *daemon) {
	proxy := d.host
	now := proxy.now().Boot
	for i, window := range d.windows {
		if window.Until <= now || !proxy.executes() {
			continue
		}
		for _, other := range d.windows[:i] {
			if other.Slot == window.Slot && other.Until > now {
				w.violate("windows", "%s admits %v on both n%d and n%d", proxy.name, window.Slot, window.Node, other.Node)
			}
		}
		policy := w.policy(window.Slot.Policy)
		p, started := &w.node(window.Node).placements[policy.index], policy.slot(window.Slot.Index).started
		outdated := window.Token != 0 && window.Token < started && p.process != nil && p.lease.Token == window.Token && p.lease.Slot == window.Slot.Index
		paused := proxy.stoppedAt != 0 && window.Until <= proxy.stoppedAt.Add(w.layout.longestHold())
		if outdated && !paused {
			w.violate("windows", "%s admits %v on n%d with token %v, after a copy started with %v", proxy.name, window.Slot, window.Node, window.Token, started)
		}
	}
}
