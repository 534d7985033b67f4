package sim

import (
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/agent"
	"github.com/incumbent-ha/incumbent/daemon/agent/mirror"
	"github.com/incumbent-ha/incumbent/daemon/mesh/paths"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

const (
	// timerLag is the most that a healthy daemon oversleeps.
	timerLag = 200 * time.Microsecond
	// maxBacklog stands for the socket's buffer.
	maxBacklog = 64
)

// daemon is one run of incumbentd: the real agent and path table, in a loop
// like the real one.
type daemon struct {
	world   *world
	host    *host
	process uint64
	agent   *agent.Agent
	table   *paths.Table

	manifests, saving documents
	digest            uint64
	nextPull          [maxHosts]time.Duration
	// sources are where the reader last heard each node from.
	sources [maxHosts + 1]port
	// windows are the kernel's link filters, which go with the daemon's sockets.
	windows []lease.Window

	// inbox and backlog are the events and datagrams that wait out a pause.
	inbox   []func()
	backlog []datagram

	// decided is when a start was asked for that waits for the end of the turn, or lease.Forever.
	decided           lease.Time
	lookAt            lease.Time
	leaving, noLeases bool
	// learnt is set from proof of a long freeze to the end of that turn.
	learnt bool
	due    []lease.NodeID
}

func (h *host) startDaemon() {
	w := h.world
	if h.boot == 0 || h.daemon != nil {
		return
	}
	if h.pause >= frozen {
		h.postponed = append(h.postponed, h.startDaemon)
		return
	}
	w.logf(h, "daemon starts")
	w.daemons++
	now, self := h.now(), lease.Holder{Node: h.id, Boot: h.boot}
	d := &daemon{
		world: w, host: h, process: w.source.Uint64(), table: paths.New(self), noLeases: h.noLeases, decided: lease.Forever,
		manifests: make(documents, len(w.policies)), saving: make(documents, len(w.policies)),
	}
	for i := range d.sources {
		d.sources[i] = noPort
	}
	o := agent.Options{Self: self, Seed: d.process, Grants: slices.Clone(h.disk.grants), Quarantine: h.quarantineAtStart(), History: h.disk.remembered, NoLeases: h.noLeases}
	for i := range h.placements {
		p := &h.placements[i]
		if f, ok := p.found(); ok {
			o.Found = append(o.Found, f)
		}
		p.watched, p.volume.diskWork = 0, diskWork{}
	}
	h.daemon, h.pause, d.agent = d, awake, agent.New(now, o)
	d.look(now)
	d.takeRoster()
	for i, m := range h.disk.manifests {
		if m != nil {
			d.configure(i, m)
		}
	}
	d.agent.Started(now)
	d.setIntervals()
	w.reassess()
	h.dialController()
	d.turn()
}

// found is what a daemon learns of a placement as it starts. On an unfit host
// it can open no map or record, and sees only which cgroups have processes.
func (p *placement) found() (agent.Found, bool) {
	f := agent.Found{Policy: p.policy.name, Running: p.process != nil, Disk: p.volume.attached, Mounted: p.volume.mayBeMounted}
	if p.host.unfit {
		f.Stray = "the host is unfit"
		return f, f.Disk || (p.exists && f.Running)
	}
	f.Workload, f.Lease = p.workload, p.lease
	return f, f.Disk || p.exists
}

func (h *host) killDaemon() {
	if h.boot != 0 && h.daemon != nil {
		h.world.logf(h, "daemon dies")
	}
	if h.daemon != nil {
		h.memory.quarantine = h.daemon.agent.Quarantine()
	}
	if h.pause == stalled {
		h.pause = awake
	}
	h.daemon, h.wake = nil, never
	h.world.reassess()
}

func (d *daemon) alive() bool { return d.host.daemon == d }

// later runs something in another goroutine of the daemon, so it dies with it.
func (d *daemon) later(delay time.Duration, action func()) {
	d.world.after(delay, func() {
		switch {
		case !d.alive():
		case d.host.pause != awake:
			d.inbox = append(d.inbox, action)
		default:
			action()
		}
	})
}

// tell hands an event to the loop.
func (d *daemon) tell(event func()) {
	switch {
	case d == nil || !d.alive():
	case d.host.pause != awake:
		d.inbox = append(d.inbox, func() { d.tell(event) })
	default:
		event()
		d.turn()
	}
}

// catchUp works through what piled up in a pause. The timer, the events and
// the frames come in any order, as they do from a select.
func (d *daemon) catchUp() {
	w := d.world
	d.host.wake = w.now + w.between(0, timerLag)
	at := w.between(0, timerLag)
	for _, action := range d.inbox {
		at++
		d.later(at, action)
	}
	at = w.now + w.between(0, timerLag)
	for _, g := range d.backlog {
		at++
		w.queue.push(event{at: at, datagram: g})
	}
	d.inbox, d.backlog = nil, nil
}

func (d *daemon) setIntervals() {
	peers := d.agent.Peers()
	d.table.SetIntervals(func(id lease.NodeID) time.Duration { return peers[id] })
}

func (d *daemon) look(now lease.Now) {
	h := d.host
	if h.watchdogStalled == 0 {
		h.beat = now.Boot
	}
	d.agent.SetHost(now, agent.Host{Beat: h.beat, Runs: !h.unfit})
	d.lookAt = now.Boot.Add(agent.HostInterval)
}

func (d *daemon) receive(g datagram) {
	w, now, f := d.world, d.host.now(), g.frame
	f.header.Path = g.path
	a := d.table.Receive(now.Boot, &f.header, g.source.address())
	if a.Freeze.Lost > 0 {
		w.checkFreeze(d.host, a.Freeze)
		if w.trace != nil {
			w.logf(d.host, "learns from %s of %v lost since %d", f.from.name, a.Freeze.Lost, a.Freeze.Since)
		}
		d.agent.Lost(now, a.Freeze.Since, a.Freeze.Lost)
		d.learnt = d.learnt || d.host.endsException(a.Freeze)
	}
	// The replay windows do not survive a restart, so a duplicate may get through.
	if a.Verdict == paths.Counted || (a.Verdict == paths.Copy && g.duplicate) {
		w.traceFrame(d.host, f)
		d.agent.Receive(now, a.Peer, f.messages)
		if a.Digest != d.digest {
			d.pull(f.from)
		}
	} else if a.Verdict == paths.Copy && a.Freeze.Lost == 0 {
		return
	}
	// A busy loop takes in several frames before it acts on any.
	if w.percent(w.storm.batching) {
		if slices.ContainsFunc(d.agent.Commands, func(c agent.Command) bool { return c.Op == agent.OpStart }) {
			d.decided = min(d.decided, now.Boot)
		}
		d.host.wake = min(d.host.wake, w.now+timerLag)
		return
	}
	d.turn()
}

// turn ends a turn of the loop: it does what is due and carries out the effects.
func (d *daemon) turn() {
	w, a, now := d.world, d.agent, d.host.now()
	if now.Boot >= d.lookAt {
		d.look(now)
	}
	if a.Wake() <= now.Boot {
		a.Tick(now)
	}
	if len(a.Commands)+len(a.Saves)+len(a.Windows)+len(a.Changes)+len(a.Mirrors) > 0 && !d.carryOut() {
		return
	}
	if d.learnt {
		d.learnt = false
		d.host.endException()
	}
	d.table.Advertise(a.Able(), d.digest)
	if len(a.Sends) > 0 {
		d.sendMessages(now.Boot)
	}
	a.Reset()
	d.decided = lease.Forever
	d.due = d.table.Due(now.Boot, d.due[:0])
	for _, to := range d.due {
		d.send(now.Boot, to, w.network.newFrame())
	}
	next := d.host.clock.when(min(a.Wake(), d.table.Next()))
	d.host.wake = max(next, w.now) + time.Duration(uint64(next^w.now)%uint64(timerLag)) + 1
}

// carryOut does all but the sending. It reports whether the daemon lived through it.
func (d *daemon) carryOut() bool {
	w, a := d.world, d.agent
	// An arm that fails or is late adds commands.
	for i := 0; i < len(a.Commands); i++ {
		cmd := &a.Commands[i]
		p := &d.host.placements[w.policy(cmd.Policy).index]
		if p.execute(d, cmd); cmd.Op.Arms() && !p.unwritten {
			a.Armed(d.host.now(), *cmd)
		}
		if cmd.Op != agent.OpArm || cmd.Lease.Deadline == 0 || i+1 < len(a.Commands) {
			if w.ambush(d.host); !d.alive() {
				return false
			}
		}
	}
	for _, cmd := range a.Mirrors {
		if d.beginMirror(cmd); cmd.Op != mirror.OpStamp {
			if w.ambush(d.host); !d.alive() {
				return false
			}
		}
	}
	for _, g := range a.Saves {
		d.saveGrant(g)
		if w.ambush(d.host); !d.alive() {
			return false
		}
	}
	for i := range a.Changes {
		d.noteChange(&a.Changes[i])
	}
	if len(a.Windows) > 0 {
		for _, window := range a.Windows {
			d.setWindow(window)
		}
		w.checkWindowsOf(d)
	}
	return true
}

// sendMessages sends one frame to each node that has messages waiting.
func (d *daemon) sendMessages(now lease.Time) {
	w := d.world
	var frames [maxHosts + 1]*frame
	for i := range d.agent.Sends {
		e := &d.agent.Sends[i]
		w.checkMessage(d.host, &e.Message)
		if frames[e.To] == nil {
			frames[e.To] = w.network.newFrame()
		}
		frames[e.To].messages = append(frames[e.To].messages, e.Message)
	}
	for to, f := range frames {
		if f != nil {
			d.send(now, lease.NodeID(to), f)
		}
	}
}

// setWindow keeps one window for each placement. A close applies only to its own token.
func (d *daemon) setWindow(next lease.Window) {
	i := slices.IndexFunc(d.windows, func(old lease.Window) bool { return old.Node == next.Node && old.Slot.Policy == next.Slot.Policy })
	switch {
	case i < 0:
		d.windows = append(d.windows, next)
	case next.Until != 0 || (d.windows[i].Slot == next.Slot && d.windows[i].Token == next.Token):
		d.windows[i] = next
	}
}

// report is what the daemon says of itself.
func (d *daemon) report() *cluster.Report {
	h, now := d.host, d.host.now()
	r := &cluster.Report{
		Process: d.process, Leases: !d.noLeases, Features: cluster.Features, Wall: wallClock(d.world.now),
		Fences:   api.Fences{Watchdog: d.agent.Watched(), Gate: true, KernelKill: !h.oldKernel},
		Policies: d.agent.Report(now), Peers: d.table.Reports(now.Boot),
	}
	r.Holder.Node, r.Holder.Boot, r.History = h.id, h.boot, h.disk.history
	for i := range h.placements {
		h.placements[i].reportVolume(r.Policies[d.world.policies[i].name].Placement)
	}
	return r
}
