package audit

import (
	"time"

	"github.com/incumbent-ha/incumbent/api"
)

const (
	// spell is how long a mirror's state must last to be logged. A handoff, a
	// daemon's restart and the making of a volume pass through others in less.
	spell = 10 * time.Second
	// restless is how long a mirror may go from one brief state to another before it is logged all the same.
	restless = time.Minute
)

// Spells decides when a mirror's state goes into the log. It is not saved, so after a restart each wait begins again.
type Spells struct {
	// state has lasted from since.
	state api.DataState
	since time.Duration
	// astray is true from strayed on, until the state that was logged is seen again.
	astray  bool
	strayed time.Duration
}

// Due takes in the present state, and reports whether it is to be logged now.
// Logged is the last one that was, and must be saved together with its event.
func (s *Spells) Due(now time.Duration, logged, state api.DataState) bool {
	if state != s.state {
		s.state, s.since = state, now
	}
	switch {
	case state == api.DataUnknown:
		return false // It neither begins a spell nor ends one.
	case state == logged:
		s.astray = false
		return false
	case !s.astray:
		s.astray, s.strayed = true, now
	}
	due := state == api.DataProtected || now-s.since >= spell || now-s.strayed >= restless
	s.astray = !due
	return due
}

var dataEvents = map[api.DataState]api.EventType{
	api.DataProtected: api.EventDataProtected, api.DataSyncing: api.EventDataSyncing,
	api.DataDegraded: api.EventDataDegraded, api.DataWaiting: api.EventDataWaiting,
}

// DataEvent is the entry for a state that is due.
func DataEvent(policy string, data api.DataStatus) api.Event {
	e := api.Event{Type: dataEvents[data.State], Policy: policy}
	if data.Reason == nil {
		e.Message = data.InSync[0] + " and " + data.InSync[1] + " both have every acknowledged write"
		return e
	}
	if e.Message = data.Reason.Message; len(data.Reason.NodeIDs) == 1 {
		e.NodeID = data.Reason.NodeIDs[0]
	}
	return e
}
