package plan

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/incumbent-ha/incumbent/api"
)

// This file tells the history where a policy stands, and judges a return to an earlier version.

// Standing is how far what was applied has come.
type Standing struct {
	Applied Spec
	// InForce is nil until the policy has been created.
	InForce *Spec
	// Proven is true once InForce has been ready on every slot, and MayFallBack while a rollout could still be undone.
	Proven, MayFallBack bool
	// Operation is the one that is putting Applied into effect, or 0.
	Operation uint64
	// Active are the operations that have not ended.
	Active []uint64
}

// Standing refuses a policy that does not exist.
func (p *Planner) Standing(name string) (Standing, error) {
	pol := p.policies.get(name)
	if pol == nil || !pol.exists() {
		_, err := p.command(p.now, name)
		return Standing{}, err
	}
	s := Standing{
		Applied: pol.applied(), Proven: pol.Proven, MayFallBack: pol.Fallback != nil,
		Operation: pol.applying(), Active: []uint64{pol.Running.ID, pol.Queued.ID},
	}
	if pol.Running.is(api.OperationReconfigure, api.OperationReorder) {
		s.Operation = cmp.Or(s.Operation, pol.Running.ID)
	}
	if !pol.Manifest.Deleted {
		s.InForce = new(pol.inForce())
	}
	return s, nil
}

// Policies names those whose records have changed.
func (o Output) Policies() (names []string) {
	for _, key := range slices.Sorted(maps.Keys(o.Records)) {
		if name, is := strings.CutPrefix(key, policyKey("")); is {
			names = append(names, name)
		}
	}
	return names
}

// checkSameData refuses a rollback that would keep data anywhere else than it is now.
// An apply may do that on the user's word, such as `unmanagedData`. The word in an
// old version was given about the data as it was then, so here it counts for nothing.
func checkSameData(now, then Spec) error {
	refuse := func(format string, args ...any) error {
		return api.Errorf(api.CodeDataLeftBehind, format, args...).WithRemedy("a rollback never changes where data is kept")
	}
	onlyIn := func(a, b Spec) (api.Place, bool) {
		return find(a.Data.Places, func(p api.Place) bool {
			return !p.Unmanaged && !slices.ContainsFunc(b.Data.Places, func(other api.Place) bool {
				return !other.Unmanaged && // or nothing would keep a copy with it
					other.Key == p.Key &&
					other.Folder == p.Folder && // or one is on the volume and the other is a host's original
					(p.Folder != "" || other.Source == p.Source) // a host's folder is known by its path
			})
		})
	}
	if place, found := onlyIn(now, then); found {
		return refuse("it would not have the data in %s as the policy has it now", place)
	}
	if place, found := onlyIn(then, now); found {
		return refuse("it would start on %s, which the policy has not kept since", place)
	}
	for _, place := range now.Data.Places {
		// Unmanaged data is not moved either. What is left at its former source is out of date.
		if old, found := find(then.Data.Places, func(old api.Place) bool {
			return old.Unmanaged && old.Service == place.Service && old.Target == place.Target && old.Source != place.Source
		}); found {
			return refuse("it would start on %s, where the policy now has %s", old, place)
		}
	}
	disk := func(v *api.Volume) [4]string {
		if v == nil {
			return [4]string{}
		}
		return [4]string{v.Driver, v.Device, v.Disk, v.UUID}
	}
	if disk(now.Policy.Volume) != disk(then.Policy.Volume) {
		return refuse("its `volume` is another disk than the policy has now")
	}
	return nil
}

// checkRollback is asked after the checks of any apply.
func (p *Planner) checkRollback(spec Spec, r *Rollback, held *heldBack) error {
	pol := p.policies.get(spec.Policy.Name)
	if pol == nil || pol.Manifest.Deleted {
		return nil // No version has run.
	}
	now := pol.inForce()
	if err := checkSameData(now, spec); err != nil {
		return err
	}
	if r.AcceptNewerData || !now.Data.Kept() || p.salted(pol, spec).Workload() == pol.Manifest.Workload {
		return nil
	}
	return held.note(api.Errorf(api.CodeConflict, "it would start on data that a later version has written, and may have migrated; the data is not rolled back").
		WithRemedy("if it can read that data, add --accept-newer-data"))
}
