// Package history owns the list of a policy's versions, and what differs between two.
// It does no I/O, and decides nothing about a copy: it follows what the planner did.
package history

import (
	"cmp"
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/api"
)

const (
	// Format covers a Log and the Contents that it lists.
	Format = 1
	// MaxVersions is how many a policy keeps.
	MaxVersions = 20
	// maxNamed and maxName bound what an entry says of its changes, and maxError of its failure.
	maxNamed = 12
	maxName  = 120
	maxError = 500
)

// Log is one policy's versions, oldest first.
type Log struct {
	Format  int     `json:"version"`
	Entries []Entry `json:"entries"`
	// Applied is the version that the planner has or is about to put in force.
	Applied uint64 `json:"applied"`
	// InForce is the manifest's. It is 0 while that is none of the versions, as before the first starts.
	InForce uint64 `json:"inForce,omitempty"`
	// Settled is true once Applied is in force and the planner can no longer go back from it. It is
	// stored so that the step which settles a version changes the log, even if its operation ended long before.
	Settled bool `json:"settled,omitempty"`
}

// Entry is one version.
type Entry struct {
	Number   uint64           `json:"number"`
	Cause    api.VersionCause `json:"cause"`
	At       time.Time        `json:"at,omitzero"`
	Caller   string           `json:"caller,omitempty"`
	Restores uint64           `json:"restores,omitempty"`
	Changed  []string         `json:"changed,omitempty"`
	More     int              `json:"more,omitempty"`
	// Digest is that of its Content. It is never shown, since a short password could be guessed from it.
	Digest string `json:"digest,omitempty"`
	// Size is that of its stored Content, or 0 if there is none. That is stored once the version leaves force.
	Size int `json:"size,omitempty"`
	// Operation is the one that is putting it into effect, until that ends.
	Operation  uint64     `json:"operation,omitempty"`
	Worked     bool       `json:"worked,omitempty"`
	RolledBack bool       `json:"rolledBack,omitempty"`
	Error      *api.Error `json:"error,omitempty"`
}

// Step is one change of the planner's, as it bears on one policy.
type Step struct {
	// Before is the digest of what was in force before the change. InForce and Applied are as it left them.
	Before, InForce, Applied string
	// Proven is true if what is in force has been ready everywhere.
	Proven bool
	// MayFallBack is true while a rollout could still be undone.
	MayFallBack bool
	// Operation is the one that is putting Applied into effect, if any.
	Operation uint64
	// Active are all of the policy's operations that have not ended.
	Active []uint64
	// Events are the policy's own.
	Events []api.Event

	At     time.Time
	Caller string
	// Restores is set if the change is a rollback.
	Restores uint64
	// Changes compares Before with Applied. It is called only for a new version.
	Changes func() []api.Change
}

// Follow brings the log up to date. It returns the version that has just left force, or 0.
func (l *Log) Follow(s Step) (left uint64) {
	l.Format, l.Entries = Format, slices.Clone(l.Entries)
	unknown := s.Before != "" && l.latestWith(s.Before) == 0
	if unknown && (len(l.Entries) == 0 || l.InForce != 0) {
		l.InForce = l.add(Entry{Cause: api.CauseFound, Digest: s.Before, Worked: true})
	}
	was := l.InForce
	accepted := slices.ContainsFunc(s.Events, func(e api.Event) bool { return e.Type == api.EventPolicyApplied })
	switch known := l.latestWith(s.Applied); {
	case l.Applied != 0 && l.Entry(l.Applied).Digest == s.Applied:
	case accepted || known == 0:
		l.begin(s, accepted)
	default: // The planner has gone back by itself, or tries a secret again.
		if l.Applied == l.InForce && known < l.Applied {
			l.Entry(l.Applied).RolledBack = true
		}
		l.Applied, l.Entry(known).RolledBack = known, false
	}
	if e := l.Entry(was); l.Entry(l.Applied).Digest == s.InForce {
		l.InForce = l.Applied
	} else if e == nil || e.Digest != s.InForce {
		l.InForce = l.latestWith(s.InForce)
	}
	l.Settled = l.Applied == l.InForce && !s.MayFallBack
	for i := range l.Entries {
		e := &l.Entries[i]
		e.Worked = e.Worked || (e.Number == l.InForce && s.Proven)
		e.noteEnd(s)
	}
	if l.InForce == was || was == 0 || l.Entry(was).Digest != s.Before {
		return 0
	}
	return was
}

func (l *Log) add(e Entry) uint64 {
	e.Number = l.Latest() + 1
	l.Entries, l.Applied = append(l.Entries, e), e.Number
	return e.Number
}

func (l *Log) begin(s Step, accepted bool) {
	e := Entry{Cause: api.CauseApply, At: s.At, Caller: s.Caller, Restores: s.Restores, Digest: s.Applied, Operation: s.Operation}
	changes := s.Changes()
	switch {
	case s.Restores != 0:
		e.Cause, l.Entry(l.Applied).RolledBack = api.CauseRollback, true
	case len(l.Entries) == 0:
		e.Cause, changes = api.CauseCreate, nil
	case !accepted && slices.ContainsFunc(changes, isSecretVersion) && s.Operation+lastEnded(s.Events) != 0:
		e.Cause = api.CauseSecret
	case !accepted:
		e = Entry{Cause: api.CauseFound, Digest: s.Applied, Worked: true}
	}
	for _, c := range changes[:min(len(changes), maxNamed)] {
		e.Changed = append(e.Changed, cut(c.Field, maxName))
	}
	e.More = len(changes) - len(e.Changed)
	if e.Cause != api.CauseFound {
		// With nothing to wait for, an operation ends in the change that begins it.
		e.Operation = cmp.Or(e.Operation, lastEnded(s.Events))
	}
	for i := range l.Entries {
		if l.Entries[i].Operation == e.Operation {
			l.Entries[i].Operation = 0 // It was waiting, and this one has taken its place.
		}
	}
	l.add(e)
}

func ends(e api.Event) bool {
	return e.Type == api.EventOperationDone || e.Type == api.EventOperationFailed
}

func lastEnded(events []api.Event) (operation uint64) {
	for _, e := range events {
		if ends(e) {
			operation = e.Operation
		}
	}
	return operation
}

func (e *Entry) noteEnd(s Step) {
	for _, event := range s.Events {
		if !ends(event) || event.Operation != e.Operation {
			continue
		}
		if e.Operation = 0; event.Type == api.EventOperationDone {
			e.Worked = true
		} else if event.Reason != api.CodeCancelled {
			e.Error = &api.Error{Code: event.Reason, Message: cut(event.Message, maxError)}
		}
	}
	if !slices.Contains(s.Active, e.Operation) {
		e.Operation = 0 // It ended under a release that keeps no history.
	}
}

// Latest is the highest number so far.
func (l *Log) Latest() uint64 {
	if len(l.Entries) == 0 {
		return 0
	}
	return l.Entries[len(l.Entries)-1].Number
}

// Entry is nil if the log has no such version.
func (l *Log) Entry(number uint64) *Entry {
	if i := slices.IndexFunc(l.Entries, func(e Entry) bool { return e.Number == number }); i >= 0 {
		return &l.Entries[i]
	}
	return nil
}

func (l *Log) latestWith(digest string) uint64 {
	for _, e := range slices.Backward(l.Entries) {
		if e.Digest == digest && digest != "" {
			return e.Number
		}
	}
	return 0
}

// Live reports whether the planner has the version's content.
func (l *Log) Live(number uint64) bool { return number == l.Applied || number == l.InForce }

// Trim drops the oldest versions that are too many, and returns them. The latest
// that worked stays, so that no run of failures leaves nothing to go back to.
func (l *Log) Trim() (dropped []Entry) {
	good := l.workedBefore(l.Applied)
	for len(l.Entries) > MaxVersions {
		i := slices.IndexFunc(l.Entries, func(e Entry) bool { return !l.Live(e.Number) && e.Number != good })
		dropped, l.Entries = append(dropped, l.Entries[i]), slices.Delete(l.Entries, i, i+1)
	}
	return dropped
}

func (l *Log) workedBefore(number uint64) uint64 {
	for _, e := range slices.Backward(l.Entries) {
		if e.Number < number && e.Worked && !e.RolledBack {
			return e.Number
		}
	}
	return 0
}

// Undo picks the version that a rollback with no number goes to. It undoes one change, once:
// a second rollback neither returns to what the first left, nor goes further than was meant.
func (l *Log) Undo(policy string) (uint64, error) {
	last, to := l.Entry(l.Latest()), l.workedBefore(l.Applied)
	refuse := func(format string, args ...any) (uint64, error) {
		return 0, api.Errorf(api.CodeConflict, format, args...).
			WithRemedy("see `incumbent history %s`, and name a version with --to", policy)
	}
	switch {
	case last.Number != l.Applied:
		return refuse("the last change of %s, version %d, is undone already", policy, last.Number)
	case last.Cause == api.CauseRollback:
		return refuse("%s has been rolled back to version %d already", policy, last.Restores)
	case last.Cause == api.CauseSecret:
		return 0, api.Errorf(api.CodeConflict, "the last change of %s was to a secret, whose former value is not kept", policy).
			WithRemedy("give it that value with `incumbent secret set`, or name a version with --to")
	case to == 0:
		return refuse("%s has no earlier version that worked", policy)
	}
	return to, nil
}

// Versions is the log as anyone with a token may see it.
func (l *Log) Versions() []api.PolicyVersion {
	var all []api.PolicyVersion
	for _, e := range l.Entries {
		all = append(all, api.PolicyVersion{
			Number: e.Number, Cause: e.Cause, At: e.At, Caller: e.Caller, Restores: e.Restores, Changed: e.Changed, More: e.More,
			State: e.state(), InForce: e.Number == l.InForce, Error: e.Error, Kept: e.Size > 0 || l.Live(e.Number),
		})
	}
	return all
}

func (e Entry) state() api.VersionState {
	switch {
	case e.RolledBack:
		return api.VersionRolledBack
	case e.Operation != 0:
		return api.VersionPending
	case e.Worked:
		return api.VersionDone
	case e.Error != nil:
		return api.VersionFailed
	}
	return api.VersionCancelled
}

func cut(text string, most int) string {
	if runes := []rune(text); len(runes) > most {
		return string(runes[:most]) + "..."
	}
	return text
}
