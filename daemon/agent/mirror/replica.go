package mirror

import (
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// Duty is what the agent needs of a replica.
type Duty uint8

// The duties.
const (
	// Leave takes the replica down, and keeps its data.
	Leave Duty = iota
	// Follow keeps it secondary, and in step with any holder that asks.
	Follow
	// Hold has the slot, from before the mount until after the unmount.
	Hold
	// Abandon may be mounted still, and has lost the slot. No frozen write may go on.
	Abandon
)

// Task is a duty and, for Hold and Abandon, the copy that it is for.
type Task struct {
	Duty  Duty
	Copy  uint64
	Token lease.Ballot
	// Unaided is true for a copy that has no lease, and so no voters to write to.
	Unaided bool
	// Mounted is true once the copy may have written, as one that an earlier daemon left has.
	Mounted bool
}

// Outcome is what a replica asks for. It is good until the next Advance.
type Outcome struct {
	Commands []Command
	Sends    []lease.Envelope
	Wake     lease.Time
	// Failure ends the holding.
	Failure *api.Reason
}

// Replica is one node's part in one policy's mirror. A nil one has no disk, and cannot be promoted.
type Replica struct {
	self     lease.Holder
	voters   *lease.Node
	policy   string
	manifest *cluster.Manifest

	// These are as of the last Advance.
	now     lease.Now
	task    Task
	roster  *cluster.Roster
	verdict verdict
	out     Outcome

	// open is true from OpOpen to OpClose, and closed from then until the next OpOpen.
	open, closed bool
	// busy is the command under way. Disk is the latest look, and may be out of date meanwhile.
	busy     Op
	stamping bool
	disk     Disk
	retries  [opCount]retry

	// note is ahead of saved, or level with it. Saved is nil after a save that failed.
	note  Note
	saved *Note

	nonce, nonces uint64
	words         words
	holding       holding
	session       *session
	// met is true if the link has been seen connected since the last session began.
	// Watched is true if this daemon began that session, and so would have seen it.
	met, watched bool
	// refusals counts the sessions in a row that the kernel has ended before they met.
	refusals int
	// peerSeen is when the peer was last connected or chosen. ToSync is what its resync began with.
	peerSeen lease.Time
	toSync   int64
}

// New touches no disk. Configure comes next.
func New(self lease.Holder, voters *lease.Node, policy string) *Replica {
	return &Replica{self: self, voters: voters, policy: policy}
}

// Configure puts in force a manifest that has a [cluster.Mirror].
func (r *Replica) Configure(m *cluster.Manifest) { r.manifest = m }

func (r *Replica) volume() uint64 { return r.manifest.Data.Mirror.ID }
func (r *Replica) period() uint64 { return r.manifest.Lease.RecordsFrom }

// size is the one that the policy asks for.
func (r *Replica) size() int64 {
	if v := r.manifest.Policy.Volume; v != nil {
		return int64(v.Size)
	}
	return 0
}

// state takes another volume's disk for none.
func (r *Replica) state() cluster.ReplicaState {
	if r.disk.Volume != r.volume() {
		return cluster.ReplicaAbsent
	}
	return r.disk.State
}

func (r *Replica) stamp() lease.Stamp {
	if r.disk.Volume != r.volume() {
		return lease.Stamp{}
	}
	return r.disk.Stamp
}

// alone reports whether the note says that no other node can be promoted.
func (r *Replica) alone() bool {
	return r.note.Alone &&
		r.note.Period == r.period() && // Since then another node may have been forced, or have run with no lease.
		(r.note.Unaided || r.manifest.Lease.Mode != lease.ModeLegacy) // An old copy of the note may be from before the set grew.
}

// Advance takes the steps that are due.
func (r *Replica) Advance(now lease.Now, task Task, roster *cluster.Roster) *Outcome {
	r.out = Outcome{Commands: r.out.Commands[:0], Sends: r.out.Sends[:0], Wake: lease.Forever}
	r.now, r.roster = now, roster
	if r.nonce == 0 || task.Copy != r.task.Copy {
		r.holding = holding{began: now.Boot}
		r.renewNonce()
	}
	r.task = task
	if r.open && r.busy == 0 {
		r.learn()
	}
	r.verdict = r.judge()
	switch {
	case r.busy != 0:
	case !r.open:
		if task.Duty != Leave || !r.closed {
			r.do(Command{Op: OpOpen})
		}
	case task.Duty == Hold:
		r.hold()
	case task.Duty == Abandon:
		r.failFrozenWrites()
	case task.Duty == Follow:
		r.follow()
	default:
		r.leave()
	}
	if task.Duty == Hold {
		r.advanceStamp()
		r.checkHolding()
	}
	r.speak()
	return &r.out
}

func (r *Replica) renewNonce() {
	boot := uint64(r.self.Boot) // The clock tells one daemon from the next, and this one boot from another.
	r.nonces = max(r.nonces+1, uint64(r.now.Boot))
	r.nonce = r.nonces ^ boot
}

// learn draws from the latest look what can be known by it alone.
func (r *Replica) learn() {
	d := &r.disk
	if r.note.Volume != r.volume() {
		r.note = Note{Volume: r.volume()}
	}
	if d.Link == Connected {
		r.met, r.refusals, r.peerSeen, r.note.Refill = true, 0, r.now.Boot, false
	}
	if r.toSync = max(r.toSync, d.Unsynced); d.Link != Connected || d.Unsynced == 0 {
		r.toSync = 0
	}
	r.checkSession()
	whole := r.state() == cluster.ReplicaUpToDate && // A disk that has failed since, or was never synced, lacks writes that the peer took.
		d.Link == StandAlone && // While it is connected, either disk can fail and the other go on.
		r.session == nil // It is about to connect again.
	if whole && !r.note.Whole {
		r.note.Whole = true
		if r.met || !r.watched {
			r.note.PeerStamp = d.Stamp.Previous() // The last one may have been on its way.
		}
	}
}

// retry is an operation's recent trouble.
type retry struct {
	count  int
	failed lease.Time
	at     lease.Time
	// cause is kept until the operation works.
	cause string
}

const (
	// firstRetry doubles with each failure in a row. Writes wait on some operations, so those get to no more than urgentRetry.
	firstRetry  = 100 * time.Millisecond
	urgentRetry = time.Second
	slowRetry   = 30 * time.Second
	// forgiven is how long after a failure the next one counts as the first.
	forgiven = 5 * time.Minute
)

func (t *retry) add(now lease.Time, op Op, cause string) {
	if now.Sub(t.failed) > forgiven {
		t.count = 0
	}
	longest := urgentRetry
	if op >= OpCreate && op <= OpConnect {
		longest = slowRetry
	}
	t.count, t.failed, t.at, t.cause = t.count+1, now, now.Add(min(longest, firstRetry<<min(t.count, 10))), cause
}

// waits reports whether an operation has failed too lately to be tried again.
func (r *Replica) waits(op Op) bool {
	at := r.retries[op].at
	if r.now.Boot < at {
		r.wakeAt(at)
	}
	return r.now.Boot < at
}

// do asks for a command, unless it waits, and reports whether it did.
func (r *Replica) do(cmd Command) bool {
	if r.waits(cmd.Op) {
		return false
	}
	if cmd.Op == OpStamp {
		r.stamping = true
	} else {
		r.busy = cmd.Op
	}
	cmd.Policy, cmd.Manifest, cmd.Volume = r.policy, r.manifest, r.volume()
	r.out.Commands = append(r.out.Commands, cmd)
	return true
}

func (r *Replica) wakeAt(t lease.Time) { r.out.Wake = min(r.out.Wake, t) }

// noteSaved reports whether the disk has the note as it is. If not, it asks for that.
func (r *Replica) noteSaved() bool {
	if r.saved != nil && *r.saved == r.note {
		return true
	}
	// A node that has had no part in the volume leaves nothing behind.
	if r.note == (Note{Volume: r.volume()}) && r.saved != nil && r.saved.Volume != r.volume() {
		return true
	}
	r.do(Command{Op: OpSave, Note: r.note})
	return false
}

// Done takes in the end of a command.
func (r *Replica) Done(now lease.Time, cmd Command, disk Disk, err error) {
	if r.retries[cmd.Op].cause = ""; err != nil {
		r.retries[cmd.Op].add(now, cmd.Op, "cannot "+cmd.Op.String()+" the mirror: "+err.Error())
	}
	if cmd.Op == OpStamp {
		r.stamping = false
		r.holding.stampDone(now, cmd.Stamp, err)
		return
	}
	r.busy = 0
	switch cmd.Op {
	case OpOpen:
		r.open, r.closed, r.note, r.saved, r.peerSeen = err == nil, false, disk.Note, &disk.Note, now
	case OpClose:
		r.open, r.closed = err != nil, err == nil
	case OpSave:
		if r.saved = &cmd.Note; err != nil {
			r.saved = nil
		}
	case OpCreate, OpAttach:
		r.met, r.watched = false, false
	case OpPromote:
		r.holding.promoteDone(r.disk.Link, err)
	}
	r.session.done(cmd.Op, err)
	if cmd.Op == OpAbort || cmd.Op == OpClose || cmd.Op == OpCreate {
		r.disk = disk
	} else {
		r.Seen(now, disk)
	}
}

// Seen takes in a look.
func (r *Replica) Seen(now lease.Time, disk Disk) {
	if attached(r.disk.State) && !attached(disk.State) {
		r.retries[OpAttach].add(now, OpAttach, diskFailed)
	}
	r.disk = disk
}

const diskFailed = "this node's disk has failed under the mirror"
