package gate

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"runtime"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/gate/cgroup"
	"github.com/incumbent-ha/incumbent/gate/deadline"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/lease"
)

func TestKernelKill(t *testing.T) {
	labtest.InHost(t, "", func(t *testing.T) {
		if err := open(t).KernelKill(); err != nil {
			// Skip only where the kernel truly lacks it.
			if kernelHas("bpf_send_signal_task") {
				t.Fatalf("this kernel should have the kernel kill: %+v", err)
			}
			t.Skip(err)
		}
		// Nothing is sent until the matching has been seen to be right.
		if !t.Run("refuses the root and its caller", testKillRefusals) || !t.Run("matches only its cgroup", testKillMatches) {
			return
		}
		t.Run("kills with no daemon alive", func(t *testing.T) { testKillsAlone(t, "alone") })
		t.Run("minds a time namespace", func(t *testing.T) {
			testKillsAlone(t, "timens", "unshare", "--time", "--boottime=86400", "--fork")
		})
		t.Run("kills on an idle host", testKillsOnAnIdleHost)
		t.Run("follows the lease", testKillFollowsLease)
		t.Run("kills after many renewals and a restart", testKillAfterRenewals)
		t.Run("outlasts a renewal at the deadline", testKillWhenARenewalMeetsTheDeadline)
		t.Run("moves with the cgroup", testKillMoves)
	})
}

func kernelHas(name string) bool {
	types, err := btf.LoadKernelSpec()
	if err == nil {
		_, err = types.AnyTypesByName(name)
	}
	return err == nil
}

func ownCgroup(t *testing.T) string {
	t.Helper()
	own, err := cgroup.Of(os.Getpid())
	must(t, err)
	return own
}

func testKillRefusals(t *testing.T) {
	h := open(t)
	ids := map[uint64]error{0: killVerdicts[1], 1 << 62: killVerdicts[1]}
	for _, dir := range []string{"/", path.Dir(ownCgroup(t)), ownCgroup(t)} {
		id, err := h.mount.Join(dir).ID()
		must(t, err)
		ids[id] = killVerdicts[2]
	}
	for id, want := range ids {
		if _, err := h.loadKill(id, false, nil); !errors.Is(err, want) {
			t.Errorf("cgroup %d: got %v, want %v", id, err, want)
		}
	}
}

func testKillMatches(t *testing.T) {
	h := open(t, func(h *Host) { h.lethal = false })
	f := opened(t, h, "count")
	startIn(t, opened(t, h, "sibling").Record().Cgroup.Join("copy"), exec.Command("sleep", "1000"))
	timer, err := ebpf.LoadPinnedMap(f.pin(fmt.Sprintf("kill_%d_timer", f.Record().CgroupID)), nil)
	must(t, err)
	defer timer.Close()
	var killer struct {
		Timer                 [2]uint64
		Cgroup, Matches, Work uint64
	}

	// A lapsed lease is swept at once and every 10 ms.
	must(t, f.Arm(after(0)))
	time.Sleep(50 * time.Millisecond)
	if must(t, timer.Lookup(uint32(0), &killer)); killer.Matches != 0 {
		t.Fatalf("%d matches in an empty cgroup", killer.Matches)
	}
	startIn(t, f.Record().Cgroup.Join("a/b"), exec.Command("sleep", "1000"))
	labtest.Await(t, "a match", func() error {
		if must(t, timer.Lookup(uint32(0), &killer)); killer.Matches == 0 {
			return errors.New("none")
		}
		return nil
	})
	if populated, err := f.Populated(); !populated {
		t.Fatalf("counting killed: %v", err)
	}
}

func testKillsAlone(t *testing.T, policy string, wrapper ...string) {
	h := open(t)
	dir := opened(t, h, policy).Record().Cgroup
	spared := startBeacon(t, opened(t, h, policy+"-spared").Record().Cgroup.Join("copy"))
	threaded := startBeacon(t, dir.Join("threaded"))
	forker := startIn(t, dir.Join("forker"), exec.Command("sh", "-c", "while :; do sleep 1000 & sleep 0.01; done"))
	must(t, h.Close())

	earliest := deadline.Now().Add(playedTerm)
	argv := append(wrapper, os.Args[0], "daemon", policy)
	if out, err := exec.Command(argv[0], argv[1:]...).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	died := awaitKilled(t, threaded.Cmd)
	m, err := deadline.OpenMap(deadline.DefaultPaths, h.clock, policy)
	must(t, err)
	defer m.Close()
	l, err := m.Read()
	must(t, err)
	if died < max(earliest, l.Deadline) {
		t.Fatalf("killed %v early", max(earliest, l.Deadline).Sub(died))
	}
	t.Logf("gone %v after the deadline", died.Sub(l.Deadline))
	awaitKilled(t, forker)
	must(t, dir.WaitEmpty(t.Context()))
	awaitKilled(t, enterLate(t, dir.Join("late")))
	spared.hear(t)
}

// With nothing else to run, the timer finds the processor idle, and some kernels
// then refuse the signal. With task work even a copy that never wakes is killed in time.
func testKillsOnAnIdleHost(t *testing.T) {
	h := open(t)
	f := opened(t, h, "idle")
	start := func() *exec.Cmd { return startBeacon(t, f.Record().Cgroup.Join("copy")).Cmd }
	if kernelHas("bpf_task_work") {
		start = func() *exec.Cmd { return startIn(t, f.Record().Cgroup.Join("copy"), exec.Command("sleep", "1000")) }
		// A busy machine would hide that the plain build was chosen.
		spec, err := h.killBuild()
		must(t, err)
		if _, err := spec.Types.AnyTypeByName("sweep_in_task"); err != nil {
			t.Fatalf("the kernel has task work, and the chosen build does not use it: %v", err)
		}
	}
	for range 10 {
		must(t, f.Arm(after(time.Hour)))
		must(t, f.Open(t.Context()))
		doomed := start()
		l := after(50 * time.Millisecond)
		must(t, f.Arm(l))
		if late := awaitKilled(t, doomed).Sub(l.Deadline); late > usualMargin() {
			t.Fatalf("gone %v after the deadline, when a successor may have started", late)
		}
	}
}

func testKillFollowsLease(t *testing.T) {
	f := opened(t, open(t), "renew")
	b := startBeacon(t, f.Record().Cgroup.Join("copy"))
	for _, next := range []lease.Lease{after(time.Hour), {Deadline: lease.Forever}} {
		short := after(time.Second)
		must(t, f.Arm(short))
		b.hear(t)
		must(t, f.Arm(next))
		for deadline.Now() < short.Deadline.Add(50*time.Millisecond) {
			b.hear(t)
		}
	}
	must(t, f.Arm(lease.Lease{}))
	awaitKilled(t, b.Cmd)

	// The sweeps of one lapsed lease never hit the copy of the next.
	for range 50 {
		must(t, f.Arm(after(0)))
		must(t, f.Arm(after(time.Hour)))
		must(t, f.Open(t.Context()))
		must(t, startIn(t, f.Record().Cgroup.Join("next"), exec.Command("sleep", "0.005")).Wait())
	}
}

// A renewal does not set the timer, which must find each new deadline by itself.
func testKillAfterRenewals(t *testing.T) {
	h := open(t)
	f := opened(t, h, "renewed")
	b := startBeacon(t, f.Record().Cgroup.Join("copy"))
	var last lease.Lease
	renew := func() {
		for end := deadline.Now().Add(1200 * time.Millisecond); deadline.Now() < end; b.hear(t) {
			last = after(time.Second)
			must(t, f.Arm(last))
		}
	}
	renew()
	must(t, h.Close())
	f, err := open(t).Ensure("renewed")
	must(t, err)
	renew()
	if late := awaitKilled(t, b.Cmd).Sub(last.Deadline); late < 0 || late > usualMargin() {
		t.Fatalf("gone %v after the deadline", late)
	}
}

// Whichever of the two comes first, the timer must be left set.
func testKillWhenARenewalMeetsTheDeadline(t *testing.T) {
	f := opened(t, open(t), "meets")
	for early := -20 * time.Microsecond; early < 60*time.Microsecond; early += 4 * time.Microsecond {
		must(t, f.Arm(after(time.Hour)))
		old := after(2 * time.Millisecond)
		must(t, f.Arm(old))
		for old.Deadline.Sub(deadline.Now()) > early {
			runtime.Gosched()
		}
		must(t, f.Arm(after(20*time.Millisecond)))
		awaitKilled(t, enterLate(t, f.Record().Cgroup.Join("copy")))
	}
}

// usualMargin is the time from a deadline until a successor may start, at the default timing.
func usualMargin() time.Duration {
	named, _ := api.NamedTiming(api.TimingDefault)
	usual := cluster.LeaseTiming(named)
	return usual.Hold() - usual.Span()
}

func testKillMoves(t *testing.T) {
	h := open(t)
	adopted := startBeacon(t, h.mount.Join("docker/abc"))
	f, err := h.Adopt("moves", "/docker/abc")
	must(t, err)
	adopted.hear(t)
	must(t, f.Arm(after(0)))
	awaitKilled(t, adopted.Cmd)
	must(t, f.Seal(t.Context()))

	ours := startBeacon(t, opened(t, h, "moves").Record().Cgroup.Join("copy"))
	stranger := startBeacon(t, h.mount.Join("docker/abc"))
	must(t, f.Arm(after(0)))
	awaitKilled(t, ours.Cmd)
	stranger.hear(t)
}
