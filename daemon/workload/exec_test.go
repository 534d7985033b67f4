package workload_test

import (
	"context"
	"os/exec"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/api/stream"
	"github.com/incumbent-ha/incumbent/daemon/workload"
	"github.com/incumbent-ha/incumbent/gate"
	"github.com/incumbent-ha/incumbent/gate/deadline"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/lease"
)

// willing is a copy that would run any command, with a lease or without.
type willing struct{ *bare }

func (w willing) New(*workload.Placement) workload.Workload { return w }
func (w willing) NewCopy(workload.Record) workload.Copy     { return w }

func (willing) Exec(context.Context, api.ExecRequest, stream.Stdio) (int, error) { return 0, nil }

// No watchdog runs here, so the copy is still there when its lease is over.
func TestACommandNeedsALiveLease(t *testing.T) {
	labtest.InHost(t, "", func(t *testing.T) {
		must := func(err error) { t.Helper(); labtest.Must(t, err) }
		must(exec.Command("sh", "-ec", `ip link add near type veth peer name far
			ip address add 10.99.0.1/24 dev near; ip link set near up; ip link set far up`).Run())
		host, err := gate.Open(gate.Paths{}, gate.WithoutKernelKill())
		must(err)
		m := workload.New(workload.Options{Node: "n1", StateDir: "/var/lib/incumbent", RunDir: "/run/incumbent", Gate: host}, workload.Kinds{"willing": willing{&bare{}}})
		m.ChooseBy(func(*cluster.Manifest) cluster.WorkloadKind { return "willing" })
		ctx := t.Context()
		run := func() error {
			_, err := m.Exec(ctx, "front", api.ExecRequest{}, stream.Stdio{})
			return err
		}
		arm := func(left time.Duration) {
			must(m.Arm("front", lease.Lease{Deadline: deadline.Now().Add(left), Token: 7}))
		}

		must(m.Prepare(ctx, &cluster.Manifest{Workload: "1", Policy: api.Policy{Name: "front", Address: floatingIP + "/24"}}, nil))
		failsWith(t, run(), "has not run")
		arm(time.Hour)
		must(m.Start(ctx, "front"))
		must(run())
		arm(-time.Millisecond)
		failsWith(t, run(), "has not run")
		arm(time.Hour)
		must(m.Terminate(ctx, "front"))
		failsWith(t, run(), "has not run")
	})
}
