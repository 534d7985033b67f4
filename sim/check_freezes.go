package sim

import "github.com/incumbent-ha/incumbent/daemon/mesh/paths"

// checkFreeze sees that a node finds a freeze only where its own clock did
// stop: never in a late frame, a slewed clock or a peer's pause.
func (w *world) checkFreeze(h *host, f paths.Freeze) {
	w.stats[FreezesSeen]++
	if f.Since > h.stoppedAt {
		w.violate("freezes", "%s finds %v lost, and its clock has not stopped since the reading that it goes by", h.name, f.Lost)
	}
}
