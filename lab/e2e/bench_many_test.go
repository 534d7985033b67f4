package e2e

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/defaults"
	"github.com/containerd/containerd/v2/pkg/cio"
	"golang.org/x/sync/errgroup"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/lab/trace"
)

// bystanders is how many other policies the survivors hold.
const bystanders = 10

// BenchmarkManyPolicies kills the holder of 10 and of 100 policies that name no
// candidates. It fails unless each slot is taken once and no bystander stops. The
// time from the end of the hold until the last copy runs is compared with the time
// that the survivors' containerd alone needs to start as many containers that are
// already made, at whichever number at a time suits it best.
func BenchmarkManyPolicies(b *testing.B) {
	for _, count := range []int{10, 100} {
		b.Run(strconv.Itoa(count), func(b *testing.B) {
			c := start(b)
			c.incumbent("drain", "n2")
			c.incumbent("drain", "n3")
			c.serveMany(0, count, func(int) []string { return nil })
			c.incumbent("undrain", "n2")
			c.incumbent("undrain", "n3")
			c.serveMany(count, count+bystanders, func(i int) []string { return [][]string{{"n2", "n3", "n1"}, {"n3", "n2", "n1"}}[i%2] })
			c.awaitEveryStandby()
			hold := time.Duration(c.status("ctl", "service-000").Lease.Takeover)
			if runs := c.Trace(); len(runs) != bystanders+count {
				b.Fatalf("applying %d policies beside %d made %d copies in all", count, bystanders, len(runs))
			}

			c.must(c.host("n1").Kill())
			died := time.Now()
			successors := c.awaitRuns("service-", count, died)
			took := successors[len(successors)-1].First.Sub(died) - hold
			time.Sleep(outlast)
			if runs, alive := c.Trace(), c.Trace().Since(time.Now().Add(-time.Second)); len(runs) != bystanders+2*count || len(alive) != bystanders+count {
				b.Fatalf("there were %d copies, of which %d run", len(runs), len(alive))
			}
			shares := map[string]int{}
			for _, r := range successors {
				shares[r.Node]++
			}

			for _, r := range successors {
				c.incumbent("stop", r.Policy, "--no-wait")
				c.AwaitGone(r)
			}
			alone := min(c.startBare(shares, 2), c.startBare(shares, 4), c.startBare(shares, count))
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(slices.Max(slices.Collect(maps.Values(shares)))), "most-on-one-host")
			b.ReportMetric(took.Seconds(), "after-hold-s")
			b.ReportMetric(alone.Seconds(), "runtime-alone-s")
			b.ReportMetric(took.Seconds()/alone.Seconds(), "of-runtime-alone")
		})
	}
}

func (c *cluster) awaitEveryStandby() {
	node := c.api("ctl")
	labtest.AwaitFor(c.t, 4*labtest.Patience, "every standby to be ready", func() error {
		time.Sleep(time.Second) // Each look asks every node.
		policies, err := node.Policies(c.t.Context())
		for _, p := range policies {
			if p.State != api.StateServing || len(p.Failover.Standbys) != 2 {
				return fmt.Errorf("one is %+v", p)
			}
		}
		return err
	})
}

// awaitRuns waits for so many copies that began after a time, of policies whose names begin alike.
func (c *cluster) awaitRuns(prefix string, count int, after time.Time) (runs trace.Trace) {
	labtest.AwaitFor(c.t, 4*labtest.Patience, "the copies to start", func() error {
		time.Sleep(500 * time.Millisecond) // Reading the traces would take time from the starts.
		if runs = c.Trace().Where(func(r trace.Run) bool { return strings.HasPrefix(r.Policy, prefix) && r.First.After(after) }); len(runs) < count {
			return fmt.Errorf("%d of %d have", len(runs), count)
		}
		return nil
	})
	return runs
}

// startBare has containerd start so many containers on each host, some at a time, and returns how long it took until the last one ran.
func (c *cluster) startBare(shares map[string]int, atOnce int) time.Duration {
	ctx, prefix, total := c.t.Context(), fmt.Sprintf("bare%d-", atOnce), 0
	made := map[string][]containerd.Container{}
	for host, count := range shares {
		runtime, err := containerd.New(c.host(host).LivePath(defaults.DefaultAddress), containerd.WithDefaultNamespace("incumbent"))
		c.must(err)
		defer runtime.Close()
		for range count {
			name := prefix + strconv.Itoa(total)
			c.run(host, "ctr", "-n", "incumbent", "containers", "create", "--net-host", "--mount", "type=bind,src=/lab,dst=/lab,options=rbind",
				labtest.Image, name, "/workload", "--port", "0", "--tick", "250ms", "--name", name)
			container, err := runtime.LoadContainer(ctx, name)
			c.must(err)
			made[host], total = append(made[host], container), total+1
		}
	}
	began := time.Now()
	var hosts errgroup.Group
	for _, containers := range made {
		hosts.Go(func() error {
			return eachAtOnce(containers, atOnce, func(one containerd.Container) error { return startTask(ctx, one) })
		})
	}
	c.must(hosts.Wait())
	runs := c.awaitRuns(prefix, total, began)
	for _, containers := range made {
		c.must(eachAtOnce(containers, 4, func(one containerd.Container) error {
			task, err := one.Task(ctx, nil)
			if err == nil {
				_, err = task.Delete(ctx, containerd.WithProcessKill)
			}
			return err
		}))
	}
	return runs[len(runs)-1].First.Sub(began)
}

func startTask(ctx context.Context, container containerd.Container) error {
	task, err := container.NewTask(ctx, cio.NullIO)
	if err != nil {
		return err
	}
	return task.Start(ctx)
}

func eachAtOnce[T any](all []T, limit int, do func(T) error) error {
	var group errgroup.Group
	group.SetLimit(limit)
	for _, one := range all {
		group.Go(func() error { return do(one) })
	}
	return group.Wait()
}
