package view

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// This file works out who leads the controllers, and which losses changes would survive. controllerwords.go says why.

// enoughSeats is the fewest that can survive a loss.
const enoughSeats = 3

// Controllers says who leads, and how many more hosts can be lost.
func (s *Snapshot) Controllers() api.Controllers {
	c := s.council()
	out := api.Controllers{Voters: c.names(c.allVoters()), Followers: c.names(c.followers()), Warnings: []api.Reason{}}
	if c.leader != 0 {
		out.Leader, out.Spare = c.name(c.leader), c.spare(c.reliable)
	}
	var why advice
	if out.State, why = c.judge(out.Spare); out.State != api.ControllersReady {
		out.Reason, out.Remedy = &why.Reason, why.remedy
	}
	if out.State == api.ControllersReady || out.State == api.ControllersSingle {
		for _, f := range c.faults() {
			f.Message += "; " + f.remedy
			out.Warnings = append(out.Warnings, f.Reason)
		}
	}
	out.Summary = summary(out)
	return out
}

func (c council) judge(spare int) (api.ControllersState, advice) {
	switch removal := c.ownRemoval(); {
	case removal != nil:
		return api.ControllersUnknown, *removal
	case c.leader == 0:
		return c.whyNoneLeads()
	case spare > 0:
		return api.ControllersReady, advice{}
	case c.spare(c.presumed) > 0, !c.works(c.able) && c.works(c.presumed):
		return api.ControllersUnknown, c.outOfSight(filter(c.allVoters(), c.unseen))
	case !c.works(c.able):
		return api.ControllersDown, c.sum(api.CodeControllerUnreachable, "changes fail: ", c.faults())
	case len(c.seated) < enoughSeats && len(c.allVoters()) == 1:
		return api.ControllersSingle, c.whySingle()
	}
	return api.ControllersAtRisk, c.whyAtRisk()
}

// council is the snapshot as it bears on the controllers.
type council struct {
	*Snapshot
	seated []lease.NodeID
	// leader is 0 if none answers.
	leader lease.NodeID
	// A change needs a majority of voters and, while they change, one of outgoing too.
	voters, outgoing []lease.NodeID
}

func (s *Snapshot) council() council {
	c := council{Snapshot: s}
	for _, m := range s.Roster.Seated() {
		c.seated = append(c.seated, m.ID)
	}
	var best cluster.SeatReport
	for _, id := range c.seated {
		switch seat := c.seat(id); {
		case seat.Leads && !c.deposed(seat) && (c.leader == 0 || seat.Term > best.Term):
			c.leader, best = id, seat
		case c.leader == 0 && seat.Applied > best.Applied:
			best = seat
		}
	}
	if c.voters, c.outgoing = best.Voters, best.Outgoing; len(c.seated) == 1 && len(c.voters) == 0 {
		c.voters = c.seated
	}
	return c
}

// seat is empty for a node that does not answer.
func (c council) seat(id lease.NodeID) cluster.SeatReport {
	switch r := c.Reports[id]; {
	case r != nil && r.Seat != nil:
		return *r.Seat
	case r != nil && len(c.seated) == 1:
		// A release that has no seats has one controller, which leads if it answers.
		return cluster.SeatReport{Leads: true, Readable: true, Voters: c.seated}
	}
	return cluster.SeatReport{}
}

// deposed reports whether a leader has yet to hear of a later election, as after a freeze.
func (c council) deposed(leader cluster.SeatReport) bool {
	return slices.ContainsFunc(leader.Voters, func(id lease.NodeID) bool { return c.seat(id).Term > leader.Term && c.seat(id).Problem == nil })
}

func (c council) votes(id lease.NodeID) bool {
	return slices.Contains(c.voters, id) || slices.Contains(c.outgoing, id)
}

func (c council) allVoters() []lease.NodeID { return filter(c.seated, c.votes) }

// followers is empty while nobody who answers knows the voters.
func (c council) followers() []lease.NodeID {
	return filter(c.seated, func(id lease.NodeID) bool { return len(c.voters) > 0 && !c.votes(id) })
}

func (s *Snapshot) isController(id lease.NodeID) bool { return s.member(id).Has(api.RoleController) }

func (s *Snapshot) silent(id lease.NodeID) bool { return s.Reports[id] == nil }

// hasRecords is false for a relay, which cannot read what it keeps.
func (c council) hasRecords(id lease.NodeID) bool { return c.isController(id) && c.seat(id).Readable }

// sound reports whether a seat could save a vote or a change.
func (c council) sound(id lease.NodeID) bool {
	return !c.silent(id) &&
		!c.cloned(id) && // the report may be the other host's
		c.seat(id).Problem == nil &&
		c.Reports[id].Problem(api.CodeSaveFailed, api.CodeControllerUnreachable) == ""
}

func (c council) current(id lease.NodeID) bool {
	return id == c.leader || slices.Contains(c.seat(c.leader).Current, id)
}

// able reports whether a seat would take part in a change now.
func (c council) able(id lease.NodeID) bool { return c.sound(id) && c.current(id) }

// reliable reports whether a seat can also be counted on to go on doing so.
func (c council) reliable(id lease.NodeID) bool {
	return c.able(id) &&
		!c.member(id).Drained && // its host may be switched off at any moment
		c.Reports[id].Problem(api.CodeStateDiskFull) == "" // it is on its reserve
}

// unseen reports whether a seat keeps up with the leader, and only the asking node gets no answer from it.
func (c council) unseen(id lease.NodeID) bool { return c.silent(id) && c.current(id) }

// presumed gives the unseen the benefit of the doubt.
func (c council) presumed(id lease.NodeID) bool {
	return c.reliable(id) || (c.unseen(id) && !c.member(id).Drained)
}

// reaches reports whether one seat's connections to another work. One that is silent cannot deny it.
func (c council) reaches(from, to lease.NodeID) bool {
	return from == to || c.silent(to) || slices.Contains(c.seat(to).Hears, from)
}

// works reports whether the seats that count have a controller that could win the lead and keep it.
func (c council) works(counts func(lease.NodeID) bool) bool {
	return slices.ContainsFunc(c.voters, func(next lease.NodeID) bool {
		follows := func(id lease.NodeID) bool { return counts(id) && c.reaches(id, next) && c.reaches(next, id) }
		return counts(next) &&
			(c.hasRecords(next) || (c.silent(next) && c.isController(next))) &&
			lease.MajorityOf(c.voters, follows) &&
			(len(c.outgoing) == 0 || lease.MajorityOf(c.outgoing, follows))
	})
}

// host names a node's physical host.
func (s *Snapshot) host(id lease.NodeID) string {
	return cmp.Or(s.member(id).FaultDomain, cluster.StandIn(id))
}

func (c council) without(counts func(lease.NodeID) bool, lost lease.NodeID) func(lease.NodeID) bool {
	host := c.host(lost)
	return func(id lease.NodeID) bool { return counts(id) && c.host(id) != host }
}

// spare is how many hosts can be lost, whichever they are.
func (c council) spare(counts func(lease.NodeID) bool) int {
	left := filter(c.allVoters(), counts)
	spare := 0
	for len(left) > 0 && c.survives(left, spare+1) {
		spare++
	}
	return spare
}

// survives tries each way in which some voters could lose so many hosts. There are at most seven voters.
func (c council) survives(left []lease.NodeID, losses int) bool {
	among := func(id lease.NodeID) bool { return slices.Contains(left, id) }
	if losses == 0 || len(left) == 0 {
		return c.works(among)
	}
	return !slices.ContainsFunc(left, func(lost lease.NodeID) bool { return !c.survives(filter(left, c.without(among, lost)), losses-1) })
}

// outlives reports whether changes work, and would once a node's host had died.
func (c council) outlives(lost lease.NodeID) bool {
	return len(c.seated) == 0 || (c.leader != 0 && c.works(c.without(c.able, lost)))
}

func summary(c api.Controllers) string {
	switch {
	case c.State == api.ControllersUnknown && c.Leader == "":
		return "it is not known here whether a controller leads"
	case c.Leader == "":
		return "no controller leads, so changes wait"
	case c.State == api.ControllersUnknown:
		return c.Leader + " leads; it is not known here whether a host can be lost"
	case c.State == api.ControllersDown:
		return c.Leader + " leads, but changes fail"
	case c.State == api.ControllersSingle:
		return c.Leader + " leads alone; changes stop if it is lost"
	case c.Spare == 0:
		return c.Leader + " leads; changes may stop if one more host is lost"
	case c.Spare == 1:
		return c.Leader + " leads; changes survive the loss of 1 more host"
	}
	return fmt.Sprintf("%s leads; changes survive the loss of %d more hosts", c.Leader, c.Spare)
}

// OwnSpare is the controllers' spare going by one voter's report alone, which takes the voters that it is in
// step with to be well. Each voter knows of its own faults, so the least of their answers is the one to trust.
// A node that is not in step with a majority cannot tell.
func OwnSpare(roster *cluster.Roster, own *cluster.Report) (spare int, known bool) {
	self, seat := own.Holder.Node, own.Seat
	if seat == nil || !slices.Contains(seat.Voters, self) {
		return 0, false
	}
	s := &Snapshot{Roster: roster, Reports: map[lease.NodeID]*cluster.Report{self: own}}
	for _, id := range seat.Current {
		s.Reports[id] = &cluster.Report{Seat: &cluster.SeatReport{Readable: true, Hears: append(list(seat.Current), self)}}
	}
	c := s.council()
	c.leader, c.voters, c.outgoing = self, seat.Voters, seat.Outgoing
	return c.spare(c.reliable), lease.MajorityOf(c.voters, c.current)
}
