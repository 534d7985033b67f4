package plan

import (
	"slices"

	"github.com/incumbent-ha/incumbent/controller/audit"
	"github.com/incumbent-ha/incumbent/lease"
)

// pass is one look at one policy, and yields at most one manifest. It alone has
// the whole record. It calls these in order, and hands each the [facts] and its part:
//
//	data.go, intake.go  the manifest's Data
//	mirror.go           its Mirror
//	spread.go           the order of its candidates, if it names none
//	candidates.go       its Candidates, Barred and Standbys
//	tracker             the running operation, which a mover or a rollout advances
//	modes               the mode, the voters and the timing
//	ledger              the copies that have no deadline, for modes and the tracker
//	noteWriter          the manifest's Notes
type pass struct {
	*facts
	pol      *policy
	policies policyList
	journal  *journal
	ledger   *ledger
	tracker  *tracker
}

func (p *Planner) begin(pol *policy) *pass {
	pol.timers.clock = p.clock
	f := factsOf(pol, p.fleet, &p.journal.counters)
	l := &ledger{f, &pol.ledgerRecord, &pol.unconfirmed}
	t := &tracker{f, &pol.Running, &pol.saved.Manifest, &pol.pauseUntil, l, &pol.timers, p.journal}
	return &pass{f, pol, p.policies, p.journal, l, t}
}

func (s *pass) modes() *modes {
	return &modes{
		facts: s.facts, modeRecord: &s.pol.modeRecord, ledger: s.ledger, timers: &s.pol.timers, journal: s.journal,
		op: &s.pol.Running, abort: s.tracker.fail,
	}
}

func (s *pass) rollout() *rollout { return &rollout{mover{s.tracker}, &s.pol.rollbackRecord} }

// reconcile brings a policy one step closer to what it should be.
func (p *Planner) reconcile(pol *policy) {
	if pol.Finalized && pol.Running.ID == 0 && pol.Queued.ID == 0 {
		p.journal.commit(pol)
		return
	}
	if !p.recovery.heldBack(pol) {
		p.begin(pol).advance(p.log)
	}
	pol.noteFormer()
	if len(pol.Former) > 0 && p.begin(pol).formerGone() {
		pol.Former = nil
	}
	pol.timers.sweep()
	p.journal.commit(pol)
}

func (s *pass) advance(log *audit.Log) {
	outrankForgottenTokens(s.facts, &s.pol.timers, log)
	if !s.informed() {
		return
	}
	s.advanceData()
	s.startQueued()
	s.advanceCandidates()
	followSwitch(s.facts)
	s.advanceOperation()
	mode := s.cfg.Mode
	reason := s.modes().advance()
	if s.cfg.Mode != mode {
		s.advanceCandidates()
	}
	s.lookAtSlots()
	s.startAutomatic()
	endWishes(s.facts, &s.pol.Running)
	s.logMirror()
	s.m.Notes = (&noteWriter{s.facts, s.ledger, &s.pol.saved, &s.pol.near, log}).notes(reason)
}

// informed is false while a controller that has just started could mistake a
// held slot for a vacant one, or a slow node for an absent one.
func (s *pass) informed() bool {
	switch {
	case s.fleet.since(s.fleet.started) >= offlineAfter:
		return true // Every node has had time to connect.
	case s.pol.saved.Manifest.Revision == 0:
		return true // No node knows of the policy yet.
	case s.cfg.Mode == lease.ModeLegacy:
		return s.fleet.all(s.cfg.Candidates, (*node).answeredOrDown) // No voter can speak for a holder.
	}
	return s.majorities((*node).answeredOrDown)
}

// advanceData follows what the nodes report of the data.
func (s *pass) advanceData() {
	if s.m.Deleted {
		return
	}
	if pinToHomes(s.facts) {
		s.look()
	}
	if done := recordVolume(s.facts); done != nil && s.pol.Waiting != nil && leavesBehind(s.pol.Waiting, done) {
		s.dropQueued(gaveWay("the data's arrival on the volume; apply it again"))
	}
	d := &s.m.Data
	s.pol.Withdrawn = s.pol.Withdrawn && s.m.Mirrored() && d.Intake != nil && !restoreCreator(s.facts)
	if s.m.Mirrored() {
		replaceCreator(s.facts, &s.pol.timers)
	}
	d.OnTrial = d.OnTrial && !s.pol.Proven
	d.Halted = d.Halted && s.pol.Running.Failure != nil
}

func (s *pass) advanceCandidates() {
	if s.m.Deleted {
		return
	}
	if s.spread(&s.m.Policy) {
		s.look()
	}
	if candidates := wantedCandidates(s.facts); len(candidates) > 0 {
		s.rollout().noteLeaving(except(s.cfg.Candidates, candidates))
		s.cfg.Candidates = candidates
	}
	s.cfg.Barred = wantedBars(s.facts)
}

// with, only and without return new slices, and nil for none, as a saved record would.
func with[T any](list []T, more ...T) []T { return slices.Concat(list, more) }

func only[T any](list []T, keep func(T) bool) (kept []T) {
	for _, v := range list {
		if keep(v) {
			kept = append(kept, v)
		}
	}
	return kept
}

func without[T any](list []T, drop func(T) bool) []T {
	return only(list, func(v T) bool { return !drop(v) })
}

func except(ids, others []lease.NodeID) []lease.NodeID {
	return without(ids, func(id lease.NodeID) bool { return slices.Contains(others, id) })
}

// find returns the first match, or the zero value.
func find[T any](list []T, match func(T) bool) (v T, found bool) {
	if i := slices.IndexFunc(list, match); i >= 0 {
		return list[i], true
	}
	return v, false
}
