package sim

import (
	"reflect"

	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// checkManifest sees that the planner's generations only rise, that it never
// gives one generation two meanings, and that it comes to rest.
func (w *world) checkManifest(last, next *cluster.Manifest) {
	if last == nil {
		return
	}
	old, now := last.Lease, next.Lease
	old.Barred = now.Barred
	if now.Generation < old.Generation || (now.Generation == old.Generation && !reflect.DeepEqual(old, now)) {
		w.violate("manifests", "%s follows %s", describeManifest(next), describeManifest(last))
	}
	// Once healed there is little left to decide.
	if w.healed {
		if w.signedSinceHealing++; w.signedSinceHealing > 60 {
			w.violate("manifests", "the planner never comes to rest: %s", describeManifest(next))
		}
	}
	switch {
	case old.Mode == lease.ModeBootstrapping && now.Mode == lease.ModeLease:
		w.stats[Entries]++
	case old.Mode == lease.ModeClosing && now.Mode == lease.ModeLegacy:
		w.stats[Closes]++
	}
}
