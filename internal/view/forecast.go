package view

import (
	"cmp"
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
		if v.Reports[m.ID] != nil && len(held) > 0 {
			all = append(all, mirror.forecast(held, m.ID).Forecast)
		}
	}
	slices.SortFunc(all, func(a, b api.Forecast) int { return strings.Compare(a.NodeID, b.NodeID) })
	return all
}

// forecast is what one loss would do. Risk is set unless all would be well in the usual time.
type forecast struct {
	api.Forecast
	risk *api.Reason
}

func (v mirrorView) forecast(held []Holding, lost lease.NodeID) forecast {
	l := loss{view: v.view, data: v, held: held, lost: lost}
	f, cause := l.ofCopies()
	if woken := l.wakeColdStandbys(); f.Outage && len(woken.started) > 0 {
		if rescued, _ := woken.ofCopies(); !rescued.Outage {
			f, cause = rescued, nil
			f.Message = fmt.Sprintf("no copy serves until the cold standby %s has been started", strings.Join(v.names(woken.started), " or "))
		}
	}
	if !f.Outage && l.strandsARoute() {
		f.Outage, f.Message, cause = true, f.Message+", but a route has no other ingress", &api.Reason{Code: api.CodeNoIngress}
		if len(f.Successors) == 0 && !holds(held, lost) && !held[0].Mends {
			f.Message = "the copy runs on, but a route has no other ingress"
		}
	}
	if !f.Outage && slices.ContainsFunc(l.successors(len(l.vacated())), l.losesItsWayIn) {
		f.Outage, f.Message, cause = true, f.Message+", but no other ingress of a route has a path there", &api.Reason{Code: api.CodeNoIngress}
	}
	if cause == nil {
		return forecast{Forecast: f}
	}
	return forecast{f, new(complete(api.Reason{Code: cause.Code, NodeIDs: cause.NodeIDs, Message: fmt.Sprintf("if %s dies, %s", f.NodeID, f.Message)}))}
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

// ofCopies says which copies would stop, and who would take their slots. The cause, which
// needs no message, is set if that would not happen, or not in the usual time.
func (l loss) ofCopies() (f api.Forecast, cause *api.Reason) {
	stopped := l.vacated()
	next := l.successors(len(stopped))
	f = api.Forecast{NodeID: l.name(l.lost)}
	outage := func(code api.Code, about []lease.NodeID, message string) (api.Forecast, *api.Reason) {
		f.Outage, f.Message = true, message
		return f, &api.Reason{Code: code, NodeIDs: l.names(about)}
	}
	cut := slices.IndexFunc(stopped, func(h Holding) bool { return h.Node != l.lost })
	silent := filter(l.m.Lease.AllVoters(), func(id lease.NodeID) bool { return !l.voting(id) })
	doubt := l.doubt(next)

	switch {
	case slices.Equal(l.data.InSync, []lease.NodeID{l.lost}):
		return outage(api.CodeDataDegraded, nil, "it alone is known to have the data, so nothing serves until it is back")
	case l.held[0].Mends && l.lost == l.data.Peer:
		return outage(api.CodeDataSyncing, nil, "no copy serves, and none can until another node has been filled")
	case len(stopped) == 0:
		f.Message = l.ofSurvivor() + l.ofChanges()
	case !slices.ContainsFunc(l.m.Lease.Candidates, l.mayServe):
		return outage(api.CodeNoMajority, silent, "the majority is lost, and every copy stops")
	case cut >= 0 && len(next) < len(stopped):
		return outage(api.CodeNoMajority, silent, fmt.Sprintf("%s is cut off from a majority, and its copy stops", l.name(stopped[cut].Node)))
	case l.disabled():
		return outage(api.CodeDisabled, nil, "its copy is lost, since failover is disabled")
	case len(next) < len(stopped) && len(l.data.Promotable) > 1 && l.m.Lease.Mode == lease.ModeLease:
		return l.withNoSuccessor("its copy is lost, and no node that has the data can take over; one may yet fill another candidate")
	case len(next) < len(stopped):
		return l.withNoSuccessor("its copy is lost, and no other candidate can take over")
	case doubt != nil && doubt.Code != api.CodePreparing && doubt.Code != api.CodeSpare:
		f.Outage, f.Message = true, "its copy is lost, and the next candidate may yet try but is not ready; "+doubt.Message
		return f, doubt
	case l.m.Lease.Mode != lease.ModeLease && !l.council().outlives(l.lost):
		return outage(api.CodeAwaitingController, nil, "its copy is lost, and no controller would be left to lead and replace it")
	case l.m.Lease.Mode != lease.ModeLease && l.m.Policy.LegacyFailover != api.LegacyAuto:
		return outage(api.CodeAwaitingController, nil, "its copy is replaced only after "+l.confirmDown(l.lost))
	default:
		f.Successors, f.Message, cause = l.names(next), l.ofTakeover(stopped, next[0], doubt != nil), doubt
	}
	return f, cause
}

// ofChanges is what the loss would do to changes, if anything.
func (l loss) ofChanges() string {
	switch c := l.council(); {
	case c.leader == 0:
		return ""
	case !c.outlives(l.lost) && len(c.allVoters()) == 1:
		return "; changes wait for the controller"
	case !c.outlives(l.lost):
		return "; changes wait, since too few controllers would be left"
	case c.leader == l.lost:
		return "; another controller takes the lead"
	}
	return ""
}

// ofTakeover is how the first successor would come to serve.
func (l loss) ofTakeover(stopped []Holding, next lease.NodeID, unprepared bool) string {
	takeover := fmt.Sprintf("%s takes over in %v", l.name(next), api.Duration(l.m.Lease.Hold().Round(time.Millisecond)))
	switch cut := slices.IndexFunc(stopped, func(h Holding) bool { return h.Node != l.lost }); {
	case cut >= 0:
		takeover = fmt.Sprintf("%s is cut off from a majority, and %s", l.name(stopped[cut].Node), takeover)
	case l.m.Lease.Mode != lease.ModeLease:
		takeover = "the controller replaces its copy 15s later"
	case unprepared:
		takeover += ", and must first prepare its copy"
	default:
		takeover += ", from its standby"
	}
	if slices.Contains(l.data.InSync, l.lost) {
		takeover += ", with the only copy of the data"
	}
	return takeover
}

// doubt is what could keep a takeover by some successors from working.
func (l loss) doubt(successors []lease.NodeID) *api.Reason {
	if len(successors) == 0 {
		return nil
	}
	for _, h := range l.held {
		// Only a holder calls the provider, so it alone can tell how a successor would fare.
		if l.part(h.Node).Problem(api.CodeAddressCommandFailed) != nil {
			return new(l.reason(api.CodeAddressCommandFailed, []lease.NodeID{h.Node}, "it needs the `addressCommand`, which fails on %s", l.name(h.Node)))
		}
	}
	if unwritten := l.unwrittenVoters(); len(unwritten) > 0 {
		return new(l.reason(api.CodeDataWaiting, unwritten, "it needs the word of %s on who has the data, which the holder has yet to give there", l.spell(unwritten)))
	}
	for _, id := range successors {
		if why := l.data.notReady(id); why != nil && !slices.Contains(l.started, id) {
			return why
		}
	}
	return nil
}

// unwrittenVoters are those that may have forgotten a mirror's record, if the others that are left are no majority.
func (l loss) unwrittenVoters() []lease.NodeID {
	unwritten := func(id lease.NodeID) bool {
		return l.votes(id) && slices.ContainsFunc(l.part(id).Votes, func(v lease.Vote) bool { return v.Unwritten })
	}
	if l.m.Lease.Mode != lease.ModeLease || l.m.Lease.HasMajority(func(id lease.NodeID) bool { return l.votes(id) && !unwritten(id) }) {
		return nil
	}
	return filter(l.m.Lease.AllVoters(), unwritten)
}

// withNoSuccessor adds to a message what keeps each free candidate back.
func (l loss) withNoSuccessor(message string) (api.Forecast, *api.Reason) {
	cause := &api.Reason{}
	for _, id := range l.m.Lease.Candidates {
		if why := l.data.notReady(id); why != nil && !holds(l.held, id) && id != l.lost {
			cause.Code, cause.NodeIDs = cmp.Or(cause.Code, why.Code), append(cause.NodeIDs, l.name(id))
			if image := l.lostImage(id); image != "" {
				why.Message = fmt.Sprintf("%s lacks the local image %s, and no other candidate would be left to copy it from", l.name(id), image)
			}
			message += "; " + why.Message
		}
	}
	cause.Code = cmp.Or(cause.Code, api.CodeNoCandidate)
	return api.Forecast{NodeID: l.name(l.lost), Outage: true, Message: message}, cause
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
	case !slices.ContainsFunc(l.held, func(h Holding) bool { return h.Ready }):
		return "no copy serves yet, and its start goes on"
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

// successors are the candidates that would take so many free slots, in the order in which they would try.
func (l loss) successors(slots int) []lease.NodeID {
	if slots == 0 {
		return nil
	}
	free := filter(l.m.Lease.Candidates, func(id lease.NodeID) bool {
		switch {
		case id == l.lost, holds(l.held, id), !l.mayServe(id), !l.data.hasData(id), l.lostImage(id) != "":
			return false
		case slices.Contains(l.started, id):
			return !slices.Contains(l.m.Lease.Barred, id)
		case l.m.Lease.Mode == lease.ModeLease && l.m.Lease.Available && !l.hearsAnother(id):
			return false // Even with no need of a majority, a node that hears nobody starts nothing.
		}
		return l.able(id) && !l.cannotPrepare(id)
	})
	free = append(slices.DeleteFunc(slices.Clone(free), l.goesLast), filter(free, l.goesLast)...)
	return free[:min(slots, len(free))]
}

// lostImage names a local image that a candidate lacks, if no host that is left could send it.
func (l loss) lostImage(id lease.NodeID) string {
	p := l.placement(id)
	couldSend := func(from lease.NodeID) bool {
		theirs := l.placement(from)
		return from != l.lost && l.Reports[from] != nil && Unfit(l.Reports[from], l.m) == "" &&
			theirs.LacksImage == "" && theirs.Image == nil && !l.cannotPrepare(from)
	}
	switch {
	case slices.ContainsFunc(l.m.Lease.Candidates, couldSend):
		return ""
	case p.Image == nil:
		return p.LacksImage
	case p.Image.From == l.lost:
		return p.Image.Image
	}
	return ""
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

// wakeColdStandbys is the loss with those started, if a voter would be left that could start them.
func (l loss) wakeColdStandbys() loss {
	couldStart := func(id lease.NodeID) bool { return l.votes(id) && l.Reports[id].Problem(api.CodePowerFailed) == "" }
	if l.m.Lease.Mode == lease.ModeLease && slices.ContainsFunc(l.m.Lease.AllVoters(), couldStart) {
		l.started = filter(l.m.Lease.Candidates, func(id lease.NodeID) bool { return l.resting(id) && !l.member(id).Drained })
	}
	return l
}

// waysLeft are the ingresses at which a route's clients would get in, once its address has failed over.
func (l loss) waysLeft(route int) []lease.NodeID {
	left := filter(l.listening(route), func(id lease.NodeID) bool { return id != l.lost })
	if owner, floats := l.owner(l.m.Policy.Routes[route]); floats {
		return among(left, owner.addressHoldersWithout(l.lost))
	}
	return left
}

// strandsARoute reports whether some route would be left with no ingress, wherever the copy goes.
func (l loss) strandsARoute() bool {
	for route := range l.m.Policy.Routes {
		if len(l.waysIn(route)) > 0 && len(l.waysLeft(route)) == 0 {
			return true
		}
	}
	return false
}

// losesItsWayIn reports whether the lost host is the only ingress of some route that leads to a candidate.
func (l loss) losesItsWayIn(candidate lease.NodeID) bool {
	for route := range l.m.Policy.Routes {
		if l.leadsTo(l.waysIn(route), candidate) && !l.leadsTo(l.waysLeft(route), candidate) {
			return true
		}
	}
	return false
}
