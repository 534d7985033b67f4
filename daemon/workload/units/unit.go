package units

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/incumbent-ha/incumbent/api"
)

// This file judges units by what systemd says of them. It does no I/O.

// The values of ActiveState that matter here.
const (
	stateActive    = "active"
	stateReloading = "reloading"
	stateInactive  = "inactive"
	stateFailed    = "failed"
)

func atRest(state string) bool { return state == stateInactive || state == stateFailed }

// unit is what systemd says of one.
type unit struct {
	name string
	// listed is false for a service that is in the policy only because its timer or socket is.
	listed bool

	id, load, fileState string
	dropIns             []string
	transient           bool

	triggers, triggeredBy, consistsOf, bindsTo, wantedBy []string

	slice, pam           string
	oneshot, remains     bool
	calendar, persistent bool
	refusesJobs          bool

	user, group string
	dynamicUser bool
	// stateFolders are those of StateDirectory=.
	stateFolders []string

	state, result, cgroup string
	queued, skipped       bool
	pid, restarts         uint32
	// deserted is true for a daemon that has died under RemainAfterExit=, as an init script's does. systemd calls it active.
	deserted bool
	// exitCode is how its main process last ended, as in waitid(2), or 0. exitStatus is the status or the signal.
	exitCode, exitStatus int32
}

func property[T any](properties map[string]any, name string) T {
	value, _ := properties[name].(T)
	return value
}

func unitOf(name string, p map[string]any) unit {
	text, flag := func(name string) string { return property[string](p, name) }, func(name string) bool { return property[bool](p, name) }
	list := func(name string) []string { return property[[]string](p, name) }
	job := property[[]any](p, "Job")
	u := unit{
		name: name, id: text("Id"), load: text("LoadState"), fileState: text("UnitFileState"), dropIns: list("DropInPaths"), transient: flag("Transient"),
		triggers: list("Triggers"), triggeredBy: list("TriggeredBy"), consistsOf: list("ConsistsOf"), bindsTo: list("BindsTo"),
		wantedBy: slices.Concat(list("WantedBy"), list("RequiredBy"), list("UpheldBy")),
		slice:    text("Slice"), pam: text("PAMName"), oneshot: text("Type") == "oneshot", remains: flag("RemainAfterExit"),
		calendar: len(property[[][]any](p, "TimersCalendar")) > 0, persistent: flag("Persistent"),
		refusesJobs: flag("RefuseManualStart") || flag("RefuseManualStop"),
		user:        text("User"), group: text("Group"), dynamicUser: flag("DynamicUser"), stateFolders: list("StateDirectory"),
		state: text("ActiveState"), result: text("Result"), cgroup: text("ControlGroup"),
		queued: len(job) > 0 && job[0] != uint32(0), skipped: !flag("ConditionResult"),
		pid: property[uint32](p, "MainPID"), restarts: property[uint32](p, "NRestarts"),
		deserted: text("Type") == "forking" && text("SubState") == "exited",
		exitCode: property[int32](p, "ExecMainCode"), exitStatus: property[int32](p, "ExecMainStatus"),
	}
	if flag("Accept") {
		// Each connection gets an instance of the template that is named after the socket.
		prefix, _, _ := strings.Cut(strings.TrimSuffix(name, api.UnitSocket), "@")
		u.triggers = []string{prefix + "@" + api.UnitService}
	}
	return u
}

func (u unit) is(kind string) bool { return path.Ext(u.name) == kind }
func (u unit) exists() bool        { return u.load == "loaded" }
func (u unit) runs() bool          { return !atRest(u.state) }
func (u unit) serves() bool        { return u.state == stateActive || u.state == stateReloading }

// ending says why a unit is at rest.
func (u unit) ending() string {
	switch {
	case u.state == stateFailed:
		return fmt.Sprintf("%s failed (%s)", u.name, u.result)
	case u.skipped:
		return u.name + " was not started: one of its conditions or dependencies does not hold"
	}
	return u.name + " has stopped"
}

// splitByType parts timers and sockets from the rest.
func splitByType(names []string) (triggers, rest []string) {
	for _, name := range names {
		if kind := path.Ext(name); kind == api.UnitTimer || kind == api.UnitSocket {
			triggers = append(triggers, name)
		} else {
			rest = append(rest, name)
		}
	}
	return triggers, rest
}

func triggersFirst(names []string) []string {
	triggers, rest := splitByType(names)
	return append(triggers, rest...)
}

// set is a policy's units, with the services that they start.
type set []unit

func (all set) has(name string) bool {
	return slices.ContainsFunc(all, func(u unit) bool { return u.name == name })
}

// exit is that of a unit whose main process has ended, or nil. One that failed comes first.
func (all set) exit() (e *api.Exit) {
	const exited = 1 // Any other code is a signal's.
	for _, u := range all.only(func(u unit) bool { return u.exitCode != 0 && !u.serves() }) {
		if e != nil && e.Status != 0 {
			break
		}
		if e = (&api.Exit{Service: u.name, Status: int(u.exitStatus)}); u.exitCode != exited {
			e.Status += 128
		}
	}
	return e
}

func (all set) only(match func(unit) bool) set {
	return slices.DeleteFunc(slices.Clone(all), func(u unit) bool { return !match(u) })
}

// names lists the units that match, or with nil all.
func (all set) names(match func(unit) bool) (names []string) {
	for _, u := range all {
		if match == nil || match(u) {
			names = append(names, u.name)
		}
	}
	return names
}

func (all set) triggered(u unit, by string) bool {
	return slices.ContainsFunc(all, func(t unit) bool { return t.is(by) && slices.Contains(t.triggers, u.name) })
}

// starts reports whether a copy begins by starting the unit. A timer's service waits for its time, even if it is listed.
func (all set) starts(u unit) bool { return u.listed && !all.triggered(u, api.UnitTimer) }

// lasts reports whether the copy ends with the unit. A socket's service may come and go.
func (all set) lasts(u unit) bool { return all.starts(u) && !all.triggered(u, api.UnitSocket) }

func (all set) startsAtBoot(u unit) bool {
	return u.fileState == "enabled" || slices.ContainsFunc(u.wantedBy, func(other string) bool { return !all.has(other) })
}

// check says why the units could not be run under the policy whose anchor is given.
func (all set) check(anchor string) error {
	for _, u := range all {
		if err := cmp.Or(api.CheckUnitName(u.name), u.checkLoaded(), all.checkFenceable(u, anchor)); err != nil {
			return err
		}
	}
	return nil
}

func (u unit) checkLoaded() error {
	switch {
	case u.load == "not-found":
		return fmt.Errorf("this host has no unit %s; install it", u.name)
	case u.load == "masked":
		return fmt.Errorf("%s is masked; run `systemctl unmask %[1]s`", u.name)
	case !u.exists():
		return fmt.Errorf("systemd cannot load %s (%s); see `systemctl status %[1]s`", u.name, u.load)
	case u.transient:
		return fmt.Errorf("%s is transient, and is gone once it stops; give it a unit file", u.name)
	case u.id != u.name && !api.IsUnitTemplate(u.name):
		return fmt.Errorf("%s is an alias; write %s", u.name, u.id)
	}
	return nil
}

func (all set) checkFenceable(u unit, anchor string) error {
	outside := func(names []string, kind string) string {
		i := slices.IndexFunc(names, func(name string) bool { return path.Ext(name) == kind && !all.has(name) })
		if i < 0 {
			return ""
		}
		return names[i]
	}
	socket, part := outside(u.triggeredBy, api.UnitSocket), outside(u.consistsOf, api.UnitService)
	switch {
	case u.rival(anchor) != "":
		return fmt.Errorf("%s belongs to policy %s; take it out of that one first", u.name, u.rival(anchor))
	case socket != "": // It would listen on every host, outside the gate.
		return fmt.Errorf("%s starts %s; add it to `unit`", socket, u.name)
	case u.oneshot && part != "": // The fence would be around nothing, as with Debian's postgresql.service.
		return fmt.Errorf("%s only stands for other units; name %s in `unit`", u.name, part)
	case u.oneshot && !u.remains && all.lasts(u):
		return fmt.Errorf("%s ends once it has run; name its timer in `unit`", u.name)
	case u.pam != "":
		return fmt.Errorf("%s has PAMName=, which moves its processes out of the fence; remove that", u.name)
	case u.refusesJobs:
		return fmt.Errorf("%s has RefuseManualStart= or RefuseManualStop=, so Incumbent cannot run it; remove that", u.name)
	}
	return nil
}

// errUnguarded is a drop-in that systemd has not read.
var errUnguarded = errors.New("systemd has not read Incumbent's drop-in")

// checkGuarded sees that the drop-ins are in effect.
func (all set) checkGuarded(anchor, slice string) error {
	existing := all.only(unit.exists)
	for _, u := range existing {
		if !slices.Contains(u.bindsTo, anchor) {
			return fmt.Errorf("%w of %s; see `systemctl cat %[2]s`", errUnguarded, u.name)
		}
	}
	for _, u := range existing {
		switch {
		case !u.is(api.UnitTimer) && u.slice != slice:
			return fmt.Errorf("a later drop-in puts %s in %s, outside the fence; remove its Slice=", u.name, u.slice)
		case u.persistent != u.calendar:
			return fmt.Errorf("a later drop-in sets Persistent= in %s, so a takeover could repeat a run; remove that", u.name)
		}
	}
	return nil
}

func (all set) guardable(anchor string) set {
	return all.only(func(u unit) bool { return u.mayBeGuarded(anchor) })
}

// mayBeGuarded is false for a unit that this policy must not even stop.
func (u unit) mayBeGuarded(anchor string) bool {
	return api.CheckUnitName(u.name) == nil && // A timer may start anything.
		api.CheckUnitName(u.id) == nil && // An alias may stand for anything.
		u.rival(anchor) == "" // It may be that policy's running copy.
}

// rival is another policy that guards the unit, or "".
func (u unit) rival(anchor string) string {
	for _, name := range u.bindsTo {
		if name != anchor && policyOf(name) != "" {
			return policyOf(name)
		}
	}
	return ""
}

// hasTraces reports whether anything is left of the unit's last run.
func (u unit) hasTraces() bool { return u.state != stateInactive || u.queued || u.cgroup != "" }
