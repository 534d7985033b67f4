package view

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// forecasts says what the loss of each host that answers would do to the copies that are held.
func (v view) forecasts(held []Holding) (all []api.Forecast) {
	mirror := v.mirror()
	for _, m := range v.Roster.Members {
		if v.Reports[m.ID] == nil || len(held) == 0 {
			continue
		}
		l := loss{view: v, data: mirror, held: held, lost: m.ID}
		f := l.ofCopies()
		if woken := l.wakeColdStandbys(); f.Outage && len(woken.started) > 0 && !woken.ofCopies().Outage {
			f = woken.ofCopies()
			f.Message = fmt.Sprintf("no copy serves until the cold standby %s has been started", strings.Join(v.names(woken.started), " or "))
		}
		if !f.Outage && l.strandsARoute() {
			f.Outage, f.Message = true, f.Message+", but a route has no other ingress"
			if len(f.Successors) == 0 && !holds(held, m.ID) && !held[0].Mends {
				f.Message = "the copy runs on, but a route has no other ingress"
			}
		}
		all = append(all, f)
	}
	slices.SortFunc(all, func(a, b api.Forecast) int { return strings.Compare(a.NodeID, b.NodeID) })
	return all
}

func holds(held []Holding, id lease.NodeID) bool {
	return slices.ContainsFunc(held, func(h Holding) bool { return h.Node == id })
}

// loss is a policy as it would be if one host died now.
type loss struct {
	view
	data mirrorView
	held []Holding
	lost lease.NodeID
	// started are cold standbys that are off now, and would be started.
	started []lease.NodeID
}

// ofCopies says which copies would stop, and who would take their slots.
func (l loss) ofCopies() api.Forecast {
	stopped := l.vacated()
	next := l.successors(len(stopped))
	f := api.Forecast{NodeID: l.name(l.lost), Outage: len(next) < len(stopped)}
	cut := slices.IndexFunc(stopped, func(h Holding) bool { return h.Node != l.lost })
	takeover := api.Duration(l.m.Lease.Hold().Round(time.Millisecond))

	switch {
	case slices.Equal(l.data.InSync, []lease.NodeID{l.lost}):
		f.Outage, f.Message = true, "it alone is known to have the data, so nothing serves until it is back"
	case l.held[0].Mends && l.lost == l.data.Peer:
		f.Outage, f.Message = true, "no copy serves, and none can until another node has been filled"
	case len(stopped) == 0 && l.member(l.lost).Has(api.RoleController):
		f.Message = l.ofSurvivor() + "; changes wait for the controller"
	case len(stopped) == 0:
		f.Message = l.ofSurvivor()
	case !slices.ContainsFunc(l.m.Lease.Candidates, l.mayServe):
		f.Message = "the majority is lost, and every copy stops"
	case cut >= 0 && f.Outage:
		f.Message = fmt.Sprintf("%s is cut off from a majority, and its copy stops", l.name(stopped[cut].Node))
	case cut >= 0:
		f.Message = fmt.Sprintf("%s is cut off from a majority, and %s takes over in %v", l.name(stopped[cut].Node), l.name(next[0]), takeover)
	case l.disabled():
		f.Outage, f.Message = true, "its copy is lost, since failover is disabled"
	case f.Outage && len(l.data.Promotable) > 1 && l.m.Lease.Mode == lease.ModeLease:
		f.Message = "its copy is lost, and no node that has the data can take over; one may yet fill another candidate"
	case f.Outage:
		f.Message = "its copy is lost, and no other candidate can take over"
	case l.m.Lease.Mode != lease.ModeLease:
		f.Outage, f.Message = l.byController()
	case l.placement(next[0]).State != api.PlacementStandby:
		f.Message = fmt.Sprintf("%s takes over in %v, and must first prepare its containers", l.name(next[0]), takeover)
	default:
		f.Message = fmt.Sprintf("%s takes over in %v, from its standby", l.name(next[0]), takeover)
	}
	if !f.Outage {
		f.Successors = l.names(next)
	}
	if len(f.Successors) > 0 && slices.Contains(l.data.InSync, l.lost) {
		f.Message += ", with the only copy of the data"
	}
	return f
}

// ofSurvivor is what becomes of a holder that keeps its slot.
func (l loss) ofSurvivor() string {
	source := l.part(l.data.Source).Mirror
	switch {
	case l.held[0].Mends:
		return "no copy serves yet, and the filling of the mirror goes on"
	case source != nil && source.Connected && source.Peer == l.lost && holds(l.held, l.data.Source):
		return fmt.Sprintf("writes pause for up to %v, and then %s serves on with the only copy of the data",
			api.Duration(l.m.Lease.Hold().Round(time.Millisecond)), l.name(l.data.Source))
	}
	return "the copy serves on"
}

// vacated has a holding for each slot that would be left with no copy. In available mode a slot can have two.
func (l loss) vacated() []Holding {
	stopped := filter(l.held, func(h Holding) bool {
		return !slices.ContainsFunc(l.held, func(other Holding) bool {
			return other.Slot == h.Slot && (other == h || other.Ready) && other.Node != l.lost && l.mayServe(other.Node)
		})
	})
	return slices.CompactFunc(stopped, func(a, b Holding) bool { return a.Slot == b.Slot })
}

// byController is what becomes of the lost host's copy outside lease mode.
func (l loss) byController() (outage bool, message string) {
	switch {
	case l.member(l.lost).Has(api.RoleController):
		return true, "its copy is lost, and so is the controller that would replace it"
	case l.m.Policy.LegacyFailover != api.LegacyAuto:
		return true, fmt.Sprintf("its copy is replaced only after `incumbent confirm-down %s`", l.name(l.lost))
	}
	return false, "the controller replaces its copy 15s later"
}

// successors are the candidates that would take so many free slots, in takeover
// order. Those that are backing off come last.
func (l loss) successors(slots int) []lease.NodeID {
	if slots == 0 {
		return nil
	}
	free := filter(l.m.Lease.Candidates, func(id lease.NodeID) bool {
		switch {
		case id == l.lost, holds(l.held, id), !l.mayServe(id), !l.data.hasData(id):
			return false
		case slices.Contains(l.started, id):
			return !slices.Contains(l.m.Lease.Barred, id)
		case l.m.Lease.Mode == lease.ModeLease && l.m.Lease.Available && !l.hearsAnother(id):
			return false // Even with no need of a majority, a node that hears nobody starts nothing.
		}
		return l.able(id)
	})
	backingOff := func(id lease.NodeID) bool { return l.placement(id).BackOff > 0 }
	free = append(slices.DeleteFunc(slices.Clone(free), backingOff), filter(free, backingOff)...)
	return free[:min(slots, len(free))]
}

// mayServe reports whether a candidate would have the majority that its copy needs.
func (l loss) mayServe(id lease.NodeID) bool {
	if l.m.Lease.Mode != lease.ModeLease || l.m.Lease.Available {
		return true
	}
	return l.m.Lease.HasMajority(func(voter lease.NodeID) bool { return l.votes(voter) && l.inTouch(id, voter) })
}

func (l loss) votes(id lease.NodeID) bool {
	return id != l.lost && (l.voting(id) || slices.Contains(l.started, id))
}

func (l loss) hearsAnother(id lease.NodeID) bool {
	r := l.Reports[id]
	return r != nil && slices.ContainsFunc(r.Peers, func(p cluster.PeerReport) bool { return p.Node != l.lost && p.DirectIn })
}

// inTouch reports whether two nodes would still hear each other. The lost host may be their only relay.
func (l loss) inTouch(a, b lease.NodeID) bool {
	if slices.Contains(l.started, a) || slices.Contains(l.started, b) {
		return true // Nothing is known of the paths to a host that is off.
	}
	p, known := l.path(a, b)
	return !known || (p.AToB && p.BToA) || (p.Heard && !slices.Equal(p.Relays, []string{l.name(l.lost)}))
}

// wakeColdStandbys is the loss with those started, if a voter would be left to start them.
func (l loss) wakeColdStandbys() loss {
	if l.m.Lease.Mode == lease.ModeLease && slices.ContainsFunc(l.m.Lease.AllVoters(), l.votes) {
		l.started = filter(l.m.Lease.Candidates, func(id lease.NodeID) bool { return l.resting(id) && !l.member(id).Drained })
	}
	return l
}

// strandsARoute reports whether some route would be left with no ingress, wherever the copy goes.
func (l loss) strandsARoute() bool {
	return slices.ContainsFunc(l.m.Policy.Routes, func(r api.Route) bool {
		carrying := filter(l.ingresses(), func(id lease.NodeID) bool { return l.Reports[id] != nil && r.On(l.name(id)) })
		return slices.Equal(carrying, []lease.NodeID{l.lost})
	})
}
