package daemon

import (
	"fmt"
	"net/netip"
	"os/exec"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/lab/meter"
)

// BenchmarkThousandSlots runs 1,000 policies at default timing on three runners
// and a controller, each a process on loopback. The controller is incumbentd. The
// runners are the real daemon but for containers, fences and watchdog: see TestMain.
func BenchmarkThousandSlots(b *testing.B) {
	const slots, measured = 1000, 15 * time.Second
	c := form(b, slots, onLoopback)
	ctl, pids := c.pids[0], c.pids[1:]
	c.awaitQuietDisks(pids)

	before := c.copies()
	costs, err := meter.Watch(measured, append(pids, ctl)...)
	must(b, err)
	if changes := c.copies().events - before.events; changes != 0 {
		b.Errorf("%d starts and stops with no fault", changes)
	}
	var worst meter.Cost
	for _, cost := range costs[:len(pids)] {
		worst = meter.Cost{CPU: max(worst.CPU, cost.CPU), MiB: max(worst.MiB, cost.MiB), Written: worst.Written + cost.Written}
	}

	died := time.Now()
	must(b, syscall.Kill(pids[0], syscall.SIGKILL))
	after := c.await(slots, runnerNames[0])
	timing, _ := api.NamedTiming(api.TimingDefault)
	hold := cluster.LeaseTiming(timing).Hold()
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(worst.CPU, "voter-cpu-%")
	b.ReportMetric(worst.MiB, "voter-MiB")
	b.ReportMetric(float64(worst.Written), "written-B")
	b.ReportMetric(costs[len(pids)].CPU, "controller-cpu-%")
	b.ReportMetric(float64(before.on[runnerNames[0]]), "slots-lost")
	b.ReportMetric(after.last.Sub(died).Seconds(), "all-taken-s")
	b.ReportMetric(hold.Seconds(), "hold-s")
}

func onLoopback(_ string, argv ...string) launch {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return launch{Cmd: cmd, start: cmd.Start, address: netip.MustParseAddr("127.0.0.1")}
}

// awaitQuietDisks waits out the saving of the first grants, and of the manifests that date them.
func (c *voters) awaitQuietDisks(pids []int) {
	labtest.Await(c.t, "the first writes to end", func() error {
		costs, err := meter.Watch(3*time.Second, pids...)
		must(c.t, err)
		if slices.ContainsFunc(costs, func(cost meter.Cost) bool { return cost.Written > 0 }) {
			return fmt.Errorf("the nodes used %+v", costs)
		}
		return nil
	})
	written, err := meter.Written(pids[0])
	must(c.t, err)
	if written == 0 {
		c.t.Fatal("not even the saving of grants shows as a write: set TMPDIR to a folder on a disk")
	}
}
