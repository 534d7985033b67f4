package lab

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// PIDs returns the machine's ids for the host's processes that run any of the programs.
func (h *Host) PIDs(programs ...string) []int {
	return slices.DeleteFunc(h.cgroup().allPIDs(), func(pid int) bool {
		cmdline, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)) // one that has ended matches nothing
		path, _, _ := strings.Cut(string(cmdline), "\x00")
		return !slices.Contains(programs, filepath.Base(path))
	})
}
