package sim

import (
	"slices"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/view"
)

// passesThrough waits for a mirror's state. On the way, the view may say only what is allowed.
func (s rig) passesThrough(to api.DataState, allowed ...api.DataState) {
	s.until(mirrorBound, 5*ms, "the mirror is "+string(to), func() bool { return s.dataIsOneOf(append(allowed, to)...) == to })
}

func (s rig) dataIsOneOf(allowed ...api.DataState) api.DataState {
	st, err := s.world.snapshot().Policy("p1")
	s.require(err == nil && slices.Contains(allowed, st.Data.State), "the mirror is %s, and not one of %v: %+v", st.Data.State, allowed, st.Data.Reason)
	return st.Data.State
}

func (s rig) dataStays(state api.DataState, d time.Duration) {
	for end := s.now + d; s.now < end; s.wait(5 * ms) {
		s.dataIsOneOf(state)
	}
}

// The view gets the reports of real replicas here, and is looked at every few milliseconds.
func TestTheViewFollowsAMirrorThroughItsLife(t *testing.T) {
	l := withVolume(api.DriverMirror, hosts(4, ordinary))
	l.config().Voters, l.rebuildAfter = ids{1, 3, 4}, time.Hour
	play(t, 2, l, func(s rig) {
		const protected, syncing, degraded, waiting, unknown = api.DataProtected, api.DataSyncing, api.DataDegraded, api.DataWaiting, api.DataUnknown
		s.wait(s.hold() / 10)
		s.passesThrough(protected, unknown, degraded, syncing)
		s.writing(s.serving(4*s.hold(), 1))
		s.wait(2 * s.hold())
		s.dataStays(protected, 2*s.hold())
		for _, id := range (ids{1, 2}) {
			own := view.OwnMirror(s.policies[0].signed, s.node(id).daemon.report())
			s.require(own.State == protected, "by its own report, n%d is %s", id, own.State)
		}

		for _, id := range (ids{1, 2}) {
			s.restart(id)
			s.passesThrough(protected, unknown, degraded, syncing)
			s.wait(s.hold())
		}

		s.node(1).powerOff()
		for end := s.now + 2*s.hold(); s.now < end; s.wait(5 * ms) {
			s.dataIsOneOf(degraded, unknown)
		}
		s.writing(s.serving(4*s.hold(), 2))
		s.dataStays(degraded, s.hold())

		s.node(2).powerOff()
		s.node(1).powerOn()
		s.passesThrough(waiting, unknown)
		s.wait(s.hold())
		s.dataStays(waiting, 2*s.hold())

		s.node(2).powerOn()
		s.passesThrough(degraded, waiting, unknown)
		s.passesThrough(protected, degraded, syncing, unknown)
	})
}
