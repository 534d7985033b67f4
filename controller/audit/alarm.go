package audit

import "time"

// calm is how long all must be well for a spell to be over. A copy that keeps crashing serves for less.
const calm = 5 * time.Second

// Alarm decides when a spell of trouble, and its end, go into the log. It is
// not saved, so after a restart each wait begins again.
type Alarm struct {
	// Trouble has come and gone since began, if troubled. All has been well since calmed, if well.
	troubled, well bool
	began, calmed  time.Duration
}

// Due takes in whether there is trouble now, and reports whether the log is to be told. Raised is
// what it was last told, and must be saved together with the event. Trouble is told once it is as
// old as patience, however often it let up.
func (a *Alarm) Due(now time.Duration, raised, trouble bool, patience time.Duration) bool {
	if trouble {
		if !a.troubled {
			a.began = now
		}
		a.troubled, a.well = true, false
		return !raised && now-a.began >= patience
	}
	if !a.well {
		a.well, a.calmed = true, now
	}
	over := now-a.calmed >= calm
	a.troubled = a.troubled && !over
	return raised && over
}

// Troubled reports whether a spell is under way, told or not.
func (a *Alarm) Troubled() bool { return a.troubled }
