//go:build chaos

package e2e

import (
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"

	"github.com/cilium/ebpf"

	"github.com/incumbent-ha/incumbent/lab"
)

// usage is how much of each thing that could leak is in use.
type usage map[string]int

func (c *cluster) usage(node string) usage {
	h := c.host(node)
	u := usage{"cgroups": countFiles(h.LivePath("/sys/fs/cgroup"), true), "BPF pins": countFiles(h.LivePath("/sys/fs/bpf"), false)}
	for _, service := range []lab.Service{lab.ServiceDaemon, lab.ServiceWatchdog} {
		u[string(service)+" MiB"] = c.ownMiB(node, service)
		u[string(service)+" descriptors"] = countFiles(fmt.Sprintf("/proc/%d/fd", h.PID(service)), false)
	}
	// These are the whole machine's: the kernel does not say whose they are.
	for id, err := ebpf.MapGetNextID(0); err == nil; id, err = ebpf.MapGetNextID(id) {
		u["BPF maps"]++
	}
	for id, err := ebpf.ProgramGetNextID(0); err == nil; id, err = ebpf.ProgramGetNextID(id) {
		u["BPF programs"]++
	}
	return u
}

func countFiles(root string, folders bool) (count int) {
	_ = filepath.WalkDir(root, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() == folders {
			count++
		}
		return nil // what vanishes meanwhile is not counted
	})
	return count
}

// checkGrowth allows for use that swings as slots move: something has leaked if
// its lowest point in the last third is well above its highest in the first.
func (c *cluster) checkGrowth(usages []usage) {
	third := len(usages) / 3
	if third < 5 {
		c.t.Logf("%d episodes are too few to judge growth", len(usages))
		return
	}
	for _, thing := range slices.Sorted(maps.Keys(usages[0])) {
		var series []int
		for _, u := range usages {
			series = append(series, u[thing])
		}
		early, late := slices.Max(series[:third]), slices.Min(series[len(series)-third:])
		c.t.Logf("%s: at most %d in the first third, at least %d in the last", thing, early, late)
		if late > early+max(2, early/10) {
			c.t.Errorf("%s grew: %v", thing, series)
		}
	}
}
