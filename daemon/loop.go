package daemon

import (
	"context"
	"sync"
	"time"

	"github.com/incumbent-ha/incumbent/daemon/agent"
	"github.com/incumbent-ha/incumbent/daemon/mesh"
	"github.com/incumbent-ha/incumbent/daemon/state"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/loops"
	"github.com/incumbent-ha/incumbent/lease"
)

const (
	// frameBatch bounds the frames taken in before the timers get their turn.
	frameBatch = 256
	// lagWindow is how long the worst lateness is remembered, at the least.
	lagWindow = 30 * time.Second
)

// loop owns the agent and the mesh, and works in turns, one at a time. It waits
// for no disk, log, runtime or peer: that work is done elsewhere and posted back.
type loop struct {
	node       *node
	events     chan func(lease.Now)
	framesWait chan struct{}

	// turn guards the mesh and all that follows.
	turn  sync.Mutex
	agent *agent.Agent
	// timer is set for due, unless it rang.
	timer *time.Timer
	due   lease.Time
	rang  bool
	// snapshot has the documents that are in force.
	snapshot *state.Snapshot
	// behind names peers whose documents differ from ours.
	behind chan lease.NodeID
	// news is true while the controller has yet to be told of a change.
	news bool
	// lag has the worst lateness in this window and in the last.
	lag      [2]time.Duration
	lagSince lease.Time
	// frozen is the last freeze that was logged.
	frozen   time.Duration
	frozenAt lease.Time
	// quarantine is the one that the next daemon would be given.
	quarantine lease.Quarantine
}

func newLoop(n *node, o agent.Options) *loop {
	now := readClocks()
	l := &loop{
		node: n, agent: agent.New(now, o), quarantine: o.Quarantine,
		events: make(chan func(lease.Now), 256), framesWait: make(chan struct{}, 1), behind: make(chan lease.NodeID, 1),
	}
	l.agent.SetHost(now, n.hostState())
	l.enforce(now, n.docs.Snapshot())
	l.agent.Started(now)
	return l
}

// ask runs do on the loop. It gives up only when the daemon is exiting.
func (l *loop) ask(do func(lease.Now)) {
	select {
	case l.events <- do:
	case <-l.node.daemon.life.Done():
	}
}

// holds asks the loop a question and waits for the answer, which is no if ctx ends first.
func (l *loop) holds(ctx context.Context, question func(lease.Now) bool) bool {
	answer := make(chan bool, 1)
	l.ask(func(now lease.Now) { answer <- question(now) })
	select {
	case yes := <-answer:
		return yes
	case <-ctx.Done():
		return false
	}
}

// post is ask for an event that the controller should hear of at once.
func (l *loop) post(do func(lease.Now)) {
	l.ask(func(now lease.Now) {
		do(now)
		l.news = true
	})
}

func (l *loop) run(ctx context.Context) {
	m := l.node.mesh
	defer func() { _ = m.Close() }() // The process is exiting.
	l.timer, l.due = time.NewTimer(0), readClocks().Boot
	m.OnFrames(l.framesCame)
	for leave := l.node.daemon.Leave; ; {
		do := func(lease.Now) {}
		select {
		case <-ctx.Done():
			l.turn.Lock() // No more are taken.
			return
		case <-leave:
			leave = nil
			l.node.log.Info("handing every slot over")
			do = l.agent.Leave
		case <-l.framesWait:
		case do = <-l.events:
		case <-l.timer.C:
			do = func(lease.Now) { l.rang = true }
		}
		l.turn.Lock()
		do(readClocks())
		l.advance()
		l.turn.Unlock()
	}
}

// framesCame takes a turn on the mesh's goroutine if it can, since waking
// another thread costs more than most turns do.
func (l *loop) framesCame(spare bool) {
	if !spare || !l.turn.TryLock() {
		loops.Poke(l.framesWait)
		return
	}
	defer l.turn.Unlock()
	l.advance()
}

// advance is the rest of a turn: it takes in frames, does what is due, and sets the timer.
func (l *loop) advance() {
	m := l.node.mesh
	l.receiveBatch()
	now := readClocks()
	l.noteLag(now.Boot, now.Boot.Sub(l.due))
	l.agent.Tick(now)
	l.carryOut()
	m.Advertise(l.agent.Able(), l.snapshot.Digest)
	now = readClocks()
	// Go's timers stand still in suspend, so no sleep is long.
	due := min(m.Flush(now.Boot), l.agent.Wake(), now.Boot.Add(agent.HostInterval))
	// Setting a timer wakes a thread too.
	if due != l.due || l.rang {
		l.due, l.rang = due, false
		l.timer.Reset(due.Sub(now.Boot))
	}
}

func (l *loop) receiveBatch() {
	for range frameBatch {
		select {
		case frame := <-l.node.mesh.Frames():
			l.receive(frame)
		default:
			return
		}
	}
	loops.Poke(l.framesWait)
}

func (l *loop) receive(frame mesh.Frame) {
	now := readClocks()
	got := l.node.mesh.Receive(now.Boot, frame)
	if got.Freeze.Lost > 0 {
		// Every frame that queued up meanwhile shows a little more of the one freeze.
		if got.Freeze.Lost > 2*l.frozen || now.Boot.Sub(l.frozenAt) > time.Second {
			l.node.log.Warn("this host's clock stood still", "atLeast", got.Freeze.Lost)
			l.frozen, l.frozenAt = got.Freeze.Lost, now.Boot
		}
		l.agent.Lost(now, got.Freeze.Since, got.Freeze.Lost)
	}
	if !got.Counted {
		return
	}
	l.agent.Receive(now, got.Peer, got.Messages)
	if got.Digest != l.snapshot.Digest {
		select {
		case l.behind <- got.Peer.Node:
		default:
		}
	}
}

// carryOut does what the agent has asked. Deadlines are written first, so that
// nothing is announced that the fences do not yet enforce.
func (l *loop) carryOut() {
	a, n := l.agent, l.node
	// An arm that fails or is late adds commands.
	for i := 0; i < len(a.Commands); i++ {
		cmd := a.Commands[i]
		if err := n.commands.do(cmd); err != nil {
			a.Done(readClocks(), cmd, err)
		} else if cmd.Op.Arms() {
			a.Armed(readClocks(), cmd)
		}
		l.news = l.news || cmd.Op != agent.OpArm
	}
	for _, cmd := range a.Mirrors {
		n.commands.mirrors.Do(cmd)
	}
	l.keepQuarantine()
	n.grants.Save(a.Saves)
	n.mesh.Queue(a.Sends)
	for _, w := range a.Windows {
		n.keepWindow(w)
		if n.traffic != nil {
			n.traffic.SetWindow(w)
		}
	}
	for _, change := range a.Changes {
		l.record(change)
	}
	for _, order := range a.Power {
		go n.switchPower(order)
	}
	a.Reset()
	if l.news {
		l.news = false
		n.control.Load().uplink.Poke()
	}
}

func (l *loop) record(change cluster.Change) {
	n := l.node
	change.At, l.news = time.Now(), true
	n.history.Add(change)
	n.tally.Add(n.self.Node, change)
	log := n.log.With("policy", change.Slot.Policy, "slot", change.Slot.Index, "token", uint64(change.Token))
	if change.Ended != "" {
		log.Info("slot given up", "reason", change.Ended)
		return
	}
	log.Info("slot taken", "from", n.nodeName(change.Previous.Node), "planned", change.Planned)
}

func (l *loop) noteLag(now lease.Time, late time.Duration) {
	if now.Sub(l.lagSince) > lagWindow {
		l.lag, l.lagSince = [2]time.Duration{0, l.lag[0]}, now
	}
	l.lag[0] = max(l.lag[0], late)
}
