package sim

import (
	"slices"

	"github.com/incumbent-ha/incumbent/daemon/agent"
	"github.com/incumbent-ha/incumbent/lease"
)

// findable is what a daemon learns of the placements as it starts. On an unfit
// host it can open no map or record, and sees only which cgroups have processes.
func (h *host) findable(found []agent.Found) []agent.Found {
	if !h.unfit {
		return found
	}
	found = slices.DeleteFunc(found, func(f agent.Found) bool { return !f.Running && !f.Disk })
	for i := range found {
		found[i].Workload, found[i].Lease, found[i].Stray = "", lease.Lease{}, "the host is unfit"
	}
	return found
}
