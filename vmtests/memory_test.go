//go:build vm

package vmtests

import (
	"strconv"
	"testing"

	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/vmtests/vm"
)

// squeeze takes all but 48 MiB. For more than two terms, busy loops then take the
// processor, and a hog the rest of the memory, with the cached pages of every
// program. It prints how many such pages had to be read again.
const squeeze = `
	mkdir /ballast; mount -t tmpfs -o size=100% none /ballast
	fallocate --length $(awk '/^MemAvailable/ {print $2 - 48*1024}' /proc/meminfo)KiB /ballast/file
	nice -n -19 timeout --signal KILL 15 nice -n 19 sh -c '
		for i in 1 2; do while :; do :; done & done
		while :; do choom -n 1000 -- tail /dev/zero; done' || true
	umount /ballast
	awk '$1 == "workingset_refault_file" {print $2}' /proc/vmstat`

func TestShortMemoryAndABusyProcessorCauseNoTakeover(t *testing.T) {
	c, g, run := serving(t, vm.Containerd, lab.Containerd)
	const pids = "pidof incumbentd incumbent-watchdog"
	before := g.Run(pids)
	c.step("squeeze", func() {
		reread, err := strconv.Atoi(g.Run(squeeze))
		c.must(err)
		t.Logf("%d pages were read again", reread)
		if reread < 1000 {
			t.Error("memory was never short")
		}
	})
	c.Keeps(run, outlast)
	c.awaitAnswer("http://edge/", run)
	if g.Run(pids) != before {
		t.Error("a service was restarted")
	}
}
