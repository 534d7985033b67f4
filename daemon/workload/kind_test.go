package workload_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/agent"
	"github.com/incumbent-ha/incumbent/daemon/workload"
	"github.com/incumbent-ha/incumbent/daemon/workload/census"
	"github.com/incumbent-ha/incumbent/gate"
	"github.com/incumbent-ha/incumbent/gate/deadline"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/output"
	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/lease"
)

const floatingIP = "10.99.0.50"

// bare is a kind of workload, a workload and a copy that needs no runtime. It runs one program, or none.
type bare struct {
	argv    []string
	policy  string
	process *exec.Cmd
	// calls has what the placement has asked of it.
	calls []string
}

func (b *bare) called(name string) error { b.calls = append(b.calls, name); return nil }

func (*bare) Installed() bool                                                  { return true }
func (*bare) Check(context.Context) error                                      { return nil }
func (*bare) Close() error                                                     { return nil }
func (b *bare) New(p *workload.Placement) workload.Workload                    { b.policy = p.Policy; return b }
func (*bare) NewRecord() workload.Record                                       { return new(workload.Common) }
func (*bare) Admit(context.Context, *cluster.Manifest) error                   { return nil }
func (b *bare) NewCopy(workload.Record) workload.Copy                          { return b }
func (*bare) Output(context.Context, workload.Record) ([]output.Stream, error) { return nil, nil }
func (b *bare) Remove(context.Context) error                                   { return b.called("remove") }
func (b *bare) Resume() error                                                  { return b.called("resume") }
func (*bare) Address(string) (netip.Addr, error)                               { return netip.ParseAddr("127.0.0.1") }
func (*bare) Prestart(lease.Time) (<-chan struct{}, error)                     { return nil, nil }
func (*bare) Terminate(context.Context) error                                  { return nil }

func (b *bare) Prepare(context.Context, *cluster.Manifest, map[string]string) (workload.Record, error) {
	return b.NewRecord(), b.called("prepare")
}

func (b *bare) Start(context.Context) error {
	if err := errors.Join(b.called("start"), bindFloating()); err != nil || b.argv == nil {
		return err
	}
	cgroup, err := os.Open("/sys/fs/cgroup" + gate.Parent(b.policy))
	if err != nil {
		return err
	}
	defer cgroup.Close()
	b.process = exec.Command(b.argv[0], b.argv[1:]...)
	b.process.SysProcAttr = &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(cgroup.Fd())}
	return b.process.Start()
}

func (*bare) Watch(_ context.Context, _ *api.Policy, from workload.Progress, report func(agent.Observation, string)) {
	report(agent.Ready, fmt.Sprint(from))
	report(agent.Ready, "again")
}

func bindFloating() error {
	listener, err := net.Listen("tcp", floatingIP+":0")
	if err != nil {
		return err
	}
	return listener.Close()
}

func TestPlacementNeedsNoRuntime(t *testing.T) {
	labtest.InHost(t, "", func(t *testing.T) {
		must := func(err error) { t.Helper(); labtest.Must(t, err) }
		must(exec.Command("sh", "-ec", `ip link add near type veth peer name far
			ip address add 10.99.0.1/24 dev near; ip link set near up; ip link set far up`).Run())
		ctx, program, nothing := t.Context(), &bare{argv: []string{"sleep", "1000"}}, &bare{}
		open := func() *workload.Manager {
			host, err := gate.Open(gate.Paths{}, gate.WithoutKernelKill())
			must(err)
			o := workload.Options{Node: "n1", StateDir: "/var/lib/incumbent", RunDir: "/run/incumbent", Gate: host}
			m := workload.New(o, workload.Kinds{"program": program, "nothing": nothing})
			m.ChooseBy(func(m *cluster.Manifest) cluster.WorkloadKind { return cluster.WorkloadKind(m.Workload) })
			return m
		}
		m := open()
		manifest := &cluster.Manifest{Workload: "program", Policy: api.Policy{Name: "front", Address: floatingIP + "/24"}}
		start := func() {
			t.Helper()
			must(m.Arm("front", lease.Lease{Deadline: deadline.Now().Add(time.Hour), Token: 7}))
			must(m.Start(ctx, "front"))
		}
		expectReady := func(from workload.Progress) {
			t.Helper()
			var events []event
			m.Watch(ctx, &manifest.Policy, func(c agent.Observation, detail string) { events = append(events, event{c, detail}) })
			if !slices.Equal(events, []event{{agent.Ready, fmt.Sprint(from)}}) {
				t.Fatalf("the copy's conditions were %v", events)
			}
			must(bindFloating())
		}
		seal := func() {
			t.Helper()
			must(m.Seal(ctx, "front"))
			failsWith(t, bindFloating(), "cannot assign")
		}

		must(m.Prepare(ctx, manifest, nil))
		if err := m.Start(ctx, "front"); !errors.Is(err, gate.ErrNoLease) || !errors.Is(err, agent.ErrNothingStarted) {
			t.Fatalf("a start with no lease gave %v", err)
		}
		failsWith(t, bindFloating(), "cannot assign")
		start()
		expectReady(workload.Progress{Started: true})
		if got, err := m.Addresses("front", "", 80); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Fatalf("a copy with no socket listens at %v, %v", got, err)
		}

		// The next daemon has no manifest to learn the kind from.
		must(errors.Join(m.Close(), m.Gate.Close()))
		m = open()
		if found, err := m.Recover(); err != nil || len(found) != 1 || !found[0].Running || found[0].Workload != "program" {
			t.Fatalf("recovered %+v, %v", found, err)
		}
		expectReady(workload.Progress{Started: true, Ready: true})
		seal()
		failsWith(t, program.process.Wait(), "killed")

		// The address needs no process.
		manifest.Workload = "nothing"
		must(m.Prepare(ctx, manifest, nil))
		start()
		expectReady(workload.Progress{Started: true})

		// It is a copy to the census, and no stop is confirmed while it cannot be found and taken off.
		record, table := deadline.DefaultPaths.AddressFile("front"), "/sys/fs/bpf/incumbent/addresses/front/addresses_v1"
		must(os.WriteFile(record, nil, 0o600))
		if seen, err := (census.Census{}).Look("front", nil); err != nil || seen.Empty() {
			t.Fatalf("an address with no record was seen as %+v, %v", seen, err)
		}
		must(os.Rename(table, table+"_away"))
		failsWith(t, m.Seal(ctx, "front"), "read the floating addresses")
		must(os.Rename(table+"_away", table))
		seal()
		must(m.Remove(ctx, "front"))
		if found, err := m.Recover(); len(found) > 0 || err != nil {
			t.Errorf("placements are left: %v, %v", found, err)
		}
		if got := fmt.Sprint(program.calls, nothing.calls); got != "[prepare start resume remove] [prepare start remove]" {
			t.Errorf("the workloads were asked %s", got)
		}
	})
}
