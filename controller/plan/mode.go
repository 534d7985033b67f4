package plan

import (
	"fmt"
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lease"
)

// modes takes a policy from mode to mode, and from one set of voters to the
// next. docs/internals/modes.md has the diagram.
//
// A slot is guarded at all times: by the voters' grants in lease mode, by the
// [ledger] in legacy mode, and by both in the two modes between.
type modes struct {
	*facts
	*modeRecord
	ledger  *ledger
	timers  *timers
	journal *journal
	// op is the running operation, which only abort changes.
	op     *operation
	abort  func(*api.Error)
	reason *api.Reason
}

// advance takes at most one step. It returns why the policy is not in lease mode, or is about to leave it.
func (md *modes) advance() *api.Reason {
	switch md.cfg.Mode {
	case lease.ModeLease:
		md.inLease()
	case lease.ModeClosing:
		md.inClosing()
	case lease.ModeLegacy:
		md.inLegacy()
	case lease.ModeBootstrapping:
		md.inBootstrapping()
	}
	return md.reason
}

// begin chooses a new policy's first mode. No copy runs yet, unless a first holder
// is named, so there is nothing to bootstrap.
func (md *modes) begin(first lease.NodeID) {
	md.Entered = md.nextGeneration()
	md.beginPeriod(ableVoters(md.facts).voters)
	incapable := func(n *node) bool { return !md.fleet.capable(n) && !n.Down }
	if first != 0 {
		md.Eager = true
		if n := md.fleet.node(first); n.report != nil {
			md.ledger.assign(lease.Assignment{Holder: n.report.Holder, Token: lease.FirstBallot(md.nextGeneration())})
		}
	} else if impossible(md.facts) == nil && !slices.ContainsFunc(with(md.wanted, carriers(md.facts)...), incapable) {
		md.cfg.Mode = lease.ModeLease
	}
}

func (md *modes) setMode(mode lease.Mode, why api.Code) {
	if !md.m.Deleted {
		md.journal.event(api.Event{
			Type: api.EventModeChanged, Policy: md.name(), Reason: why,
			Message: fmt.Sprintf("%s went from %s to %s", md.name(), md.cfg.Mode, mode),
		})
	}
	md.cfg.Mode, md.Entered = mode, md.nextGeneration()
}

// beginPeriod forgets every earlier lease. None may be running.
func (md *modes) beginPeriod(voters []lease.NodeID) {
	md.cfg.Voters, md.cfg.Timing, md.cfg.Outgoing = voters, wantedTiming(md.facts), nil
	md.cfg.Since, md.Period, md.Widest = md.nextGeneration(), md.nextGeneration(), md.cfg.Slots
	md.cfg.Founders, md.Eager = md.fleet.bootsOf(voters), false
	forgetRecords(md.facts)
}

func (md *modes) inLease() {
	leave := md.dueToLeave()
	switch {
	case !md.majorities((*node).notDown): // No lease can ever be renewed again.
		md.replaceMajority()
	case md.cfg.Outgoing != nil: // A close asks only one set of voters.
		md.finishJoint()
	case leave:
		md.beginClosing()
	default:
		md.beginJoint()
	}
}

// dueToLeave sets the reason, and reports whether it has lasted long enough.
func (md *modes) dueToLeave() bool {
	if md.m.Deleted || md.Disabled {
		md.reason = disabledReason(md.facts)
		return true
	}
	if md.reason = impossible(md.facts); md.reason == nil {
		return false
	}
	if md.alone() {
		return len(md.cfg.Candidates) == 1 && // a former candidate hands over first
			!md.op.handsOff() // and so does an older version
	}
	start, settle := md.timers.started(timerKey{name: "impossible"}), md.fleet.settings.Settle
	md.reason.Since = start.Wall.UTC().Round(0)
	if md.fleet.since(start.Mono) >= settle {
		return true
	}
	md.reason.ChangeAt = md.reason.Since.Add(settle)
	md.reason.Message += "; unless that ends, the policy leaves lease mode at " + md.reason.ChangeAt.Format(time.RFC3339)
	return false
}

// enter begins bootstrapping once everyone has settled.
func (md *modes) enter() {
	if md.Disabled {
		md.reason = disabledReason(md.facts)
		return
	}
	// Nothing is unsettled about a policy that is only given a second candidate.
	md.Eager = md.Eager || md.alone()
	if md.reason = impossible(md.facts); md.reason != nil {
		return
	}
	e := ableVoters(md.facts)
	md.reason = settling(md.facts, e)
	unstarted := func(a lease.Assignment) bool {
		h := md.holdings[a.Slot]
		return !h.Direct || h.Assignment != a || h.Workload == ""
	}
	// Under leases a node that may not run the copy can still fill one that may.
	mustFill := len(md.cfg.Assigned) == 0 && !md.op.Move.active() && len(md.mirror.Promotable) > 0 && len(md.successors()) == 0
	ready := len(md.reason.NodeIDs)+len(md.reason.RelayIDs) == 0 && // or a rolling upgrade would flip the mode to and fro
		e.enough() &&
		(!recordIsStranded(md.facts) || mustFill) && // the new period voids what a mirror's disks have noted
		len(md.ledger.Unfenced) == 0 && // the voters keep a slot only for the copy that is named
		(md.op.ID == 0 || mustFill || (md.Eager && md.op.yields())) && // a handoff cannot go on through a change of mode
		!slices.ContainsFunc(md.cfg.Assigned, unstarted) // bootstrapping starts no legacy copy
	if ready {
		md.setMode(lease.ModeBootstrapping, "")
		md.beginPeriod(e.voters)
	}
}

// inBootstrapping lets no other node win a slot while its legacy copy has no
// deadline: nothing would stop that copy if its node were cut off. So the manifest
// names the copy until it is fenced, and lease mode begins once it names none.
func (md *modes) inBootstrapping() {
	var waiting []lease.NodeID
	for _, a := range md.cfg.Assigned {
		if md.fenced(a) || md.ledger.givenUp(md.fleet.node(a.Node)) {
			md.ledger.release(a)
		} else {
			waiting = append(waiting, a.Node)
		}
	}
	switch {
	case len(waiting) == 0:
		md.setMode(lease.ModeLease, "")
	case md.m.Deleted || md.Disabled:
		md.reason = disabledReason(md.facts)
		md.beginClosing()
	case md.timers.lasted("bootstrapping", md.Entered, 0) >= max(md.fleet.settings.Settle, 4*md.holdWait()):
		md.reason = impossible(md.facts)
		md.beginClosing()
	default:
		md.reason = md.fleet.reason(api.CodeParticipantsSettling, waiting, nil, "waiting for %s to win a lease", md.fleet.list(waiting))
	}
}

// fenced reports whether a legacy copy has a deadline, or is gone for good.
func (md *modes) fenced(a lease.Assignment) bool {
	n := md.fleet.node(a.Node)
	c := md.placement(n).Copy
	armed, gone := c != nil && c.Armed, c == nil && !md.ledger.mayRun(a)
	return (armed || gone) &&
		md.hasEntered(n) && // under the legacy manifest it would start the copy again
		!md.fleet.cloned(n.ID) // or the report may be the other host's
}
