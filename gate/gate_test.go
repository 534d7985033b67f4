package gate

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/gate/deadline"
	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/lease"
)

func TestSliceNamesAddNoLevel(t *testing.T) {
	if got, want := Parent("my-db"), `/incumbent.slice/incumbent-my\x2ddb.slice`; got != want {
		t.Fatalf("got %s, want %s", got, want)
	}
}

// The kernel kill is left out, so that the gate's work can be seen.
func TestGate(t *testing.T) {
	labtest.InHost(t, "", func(t *testing.T) {
		t.Run("names what a host lacks", testLacks)
		t.Run("follows the lease", testFollowsLease)
		t.Run("outlives its daemon", testOutlivesDaemon)
		t.Run("is rebuilt on a cgroup made anew", testRebuilt)
		t.Run("holds back a dead copy's writes", testDeadCopysWrites)
		t.Run("seals against late starts", testSeal)
		t.Run("waits out a kill", testOpenWaitsForKill)
		t.Run("adopts without a drop", testAdopt)
		t.Run("refuses what it must not fence", testRefusals)
		t.Run("leaves nothing behind", testRemove)
	})
}

func testLacks(t *testing.T) {
	for need, paths := range map[Need]Paths{NeedBPFFS: {Pins: t.TempDir() + "/pins"}, NeedCgroup2: {Cgroup: t.TempDir()}} {
		_, err := Open(paths)
		if lack, ok := errors.AsType[*LackError](err); !ok || lack.Need != need {
			t.Errorf("without %s: %v", need, err)
		}
	}
	if out, _ := exec.Command(os.Args[0], "stranger", "").Output(); !strings.Contains(string(out), "lacks root") {
		t.Errorf("without root: %s", out)
	}
}

func testFollowsLease(t *testing.T) {
	f := ensure(t, open(t, WithoutKernelKill()), "follow")
	if err := f.Open(t.Context()); !errors.Is(err, ErrNoLease) {
		t.Fatalf("a new fence opened: %v", err)
	}
	must(t, f.Arm(lease.Lease{Deadline: lease.Forever}))
	must(t, f.Open(t.Context()))
	b := startBeacon(t, f.Record().Cgroup.Join("copy"))
	for _, over := range []lease.Lease{after(30 * time.Millisecond), {}} {
		must(t, f.Arm(over))
		b.silenced(t, f)
		must(t, f.Arm(after(time.Hour)))
		must(t, f.Open(t.Context())) // leaves a running copy alone
		b.hear(t)
	}
}

func testOutlivesDaemon(t *testing.T) {
	first := open(t, WithoutKernelKill())
	f := opened(t, first, "restart")
	containers := deadline.Containers{Address: "/run/containerd/containerd.sock", Namespace: "moby", IDs: []string{"a"}}
	must(t, f.Describe(containers))
	held, err := f.Lease()
	must(t, err)
	b := startBeacon(t, f.Record().Cgroup.Join("copy"))
	must(t, first.Close())
	b.hear(t)

	second := open(t, WithoutKernelKill())
	fences, err := second.List()
	must(t, err)
	f = nil
	for _, found := range fences {
		if found.Policy() == "restart" {
			f = found
		}
	}
	if f == nil {
		t.Fatal("the second daemon did not find the fence")
	}
	if got, err := f.Lease(); got != held || got.Slot != 2 || f.Record().Containers.Namespace != "moby" {
		t.Fatalf("resumed %+v and %+v, held %+v: %v", got, f.Record(), held, err)
	}
	b.hear(t)
	if drops, err := f.Drops(); err != nil || drops != (Drops{}) {
		t.Fatalf("the restart dropped %+v: %v", drops, err)
	}
	must(t, f.Arm(lease.Lease{}))
	b.silenced(t, f)
}

func testRebuilt(t *testing.T) {
	f := opened(t, open(t, WithoutKernelKill()), "stale")
	old := f.Record()
	must(t, old.Cgroup.Remove())
	must(t, os.Mkdir(string(old.Cgroup), 0o755))
	must(t, f.Open(t.Context()))
	if stored, err := deadline.ReadRecord(deadline.DefaultPaths, "stale"); err != nil || stored.CgroupID == old.CgroupID {
		t.Fatalf("the record is %+v: %v", stored, err)
	}
	b := startBeacon(t, old.Cgroup.Join("copy"))
	must(t, f.Arm(lease.Lease{}))
	b.silenced(t, f)
}

func testDeadCopysWrites(t *testing.T) {
	f := opened(t, open(t, WithoutKernelKill()), "orphan")
	database, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer database.Close()
	writer := exec.Command(os.Args[0], "writer", database.Addr().String())
	orders, err := writer.StdinPipe()
	must(t, err)
	replies, err := writer.StdoutPipe()
	must(t, err)
	startIn(t, f.Record().Cgroup.Join("copy"), writer)
	conn, err := database.Accept()
	must(t, err)
	defer conn.Close()

	must(t, f.Arm(lease.Lease{}))
	_, err = io.WriteString(orders, "stale write")
	must(t, err)
	_, err = bufio.NewReader(replies).ReadString('\n')
	must(t, err)
	must(t, f.Seal(t.Context()))

	must(t, f.Arm(after(time.Hour)))
	must(t, f.Open(t.Context()))
	awaitDrops(t, f, 1) // the kernel has tried again under the new lease
	must(t, conn.SetReadDeadline(time.Now().Add(10*time.Millisecond)))
	if got, _ := io.ReadAll(conn); len(got) > 0 {
		t.Fatalf("%q arrived from a dead copy", got)
	}
	startBeacon(t, f.Record().Cgroup.Join("next"))
}

func testSeal(t *testing.T) {
	f := opened(t, open(t, WithoutKernelKill()), "seal")
	dir := f.Record().Cgroup
	polite := startIn(t, dir.Join("a"), exec.Command("sleep", "1000"))
	pids, err := f.Record().Cgroup.Processes()
	must(t, err)
	for _, pid := range pids {
		_ = syscall.Kill(pid, syscall.SIGTERM) // It may have exited.
	}
	must(t, f.Record().Cgroup.WaitEmpty(t.Context()))
	if err := polite.Wait(); err == nil || !strings.Contains(err.Error(), "terminated") {
		t.Fatalf("after SIGTERM: %v", err)
	}

	forker := startIn(t, dir.Join("b"), exec.Command("sh", "-c", "while :; do sleep 1 & sleep 0.001; done"))
	must(t, f.Seal(t.Context()))
	if populated, err := f.Populated(); populated || err != nil {
		t.Fatalf("sealed with a process inside: %v", err)
	}
	awaitKilled(t, forker)

	late := enterLate(t, dir.Join("late"))
	labtest.Await(t, "the late start to be caught", func() error {
		if events, _ := os.ReadFile(string(dir.Join("late/cgroup.events"))); !strings.Contains(string(events), "frozen 1") {
			return errors.New(string(events))
		}
		return nil
	})
	must(t, f.Arm(after(time.Hour)))
	must(t, f.Open(t.Context()))
	awaitKilled(t, late)
	startBeacon(t, dir.Join("next"))
}

func testOpenWaitsForKill(t *testing.T) {
	h := open(t, WithoutKernelKill())
	killing, err := deadline.BeginKill(deadline.DefaultPaths, "race")
	must(t, err)
	opened(t, h, "bystander")
	f := ensure(t, h, "race")
	must(t, f.Arm(after(time.Hour)))
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Millisecond)
	defer cancel()
	if err := f.Open(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("opened during a kill: %v", err)
	}
	must(t, killing.Close())
	must(t, f.Open(t.Context()))
}

func testAdopt(t *testing.T) {
	h := open(t, WithoutKernelKill())
	theirs := h.mount.Join("docker/abc")
	b := startBeacon(t, theirs)
	ensure(t, h, "adopt")
	f, err := h.Adopt("adopt", "/docker/abc")
	must(t, err)
	b.hear(t)
	if drops, err := f.Drops(); err != nil || drops != (Drops{}) {
		t.Fatalf("adopting dropped %+v: %v", drops, err)
	}

	must(t, f.Arm(lease.Lease{}))
	_, err = h.Adopt("adopt", "/docker/abc") // must not revive it
	must(t, err)
	if !ensure(t, h, "adopt").Record().Adopted {
		t.Fatal("Ensure moved the fence off a running container")
	}
	b.silenced(t, f)
	must(t, f.Seal(t.Context()))
	awaitKilled(t, b.Cmd)

	b = startBeacon(t, opened(t, h, "adopt").Record().Cgroup.Join("copy"))
	if r := f.Record(); r.Adopted || r.Cgroup != h.mount.Join(Parent("adopt")) {
		t.Fatalf("after its first stop the fence is on %+v", r)
	}
	must(t, f.Arm(lease.Lease{}))
	b.silenced(t, f)
}

func testRefusals(t *testing.T) {
	h := open(t, WithoutKernelKill())
	for _, name := range []string{"", "..", "a/b", "a.b"} {
		if _, err := h.Ensure(name); err == nil {
			t.Errorf("made a fence named %q", name)
		}
	}
	startBeacon(t, opened(t, h, "other").Record().Cgroup.Join("copy"))
	for _, path := range []string{"", "/", "/..", "/absent", ownCgroup(t), Parent("other"), "/incumbent.slice"} {
		if _, err := h.Adopt("refused", path); err == nil {
			t.Errorf("adopted %q", path)
		}
	}
	if _, err := os.Stat(h.paths.PinDir("refused")); err == nil {
		t.Error("a refusal left pins")
	}
}

func testRemove(t *testing.T) {
	h := open(t, WithoutKernelKill())
	f := opened(t, h, "remove")
	dir := f.Record().Cgroup
	b := startBeacon(t, dir.Join("copy"))
	if f.Remove() == nil {
		t.Fatal("removed the fence of a running copy")
	}
	b.hear(t)
	must(t, f.Seal(t.Context()))
	must(t, f.Remove())
	for _, path := range []string{string(dir), h.paths.PinDir("remove"), h.paths.RecordFile("remove")} {
		if _, err := os.Stat(path); err == nil {
			t.Errorf("%s is left", path)
		}
	}
	if err := f.Arm(after(time.Hour)); !errors.Is(err, ErrRemoved) {
		t.Fatalf("armed a removed fence: %v", err)
	}
	startBeacon(t, opened(t, h, "remove").Record().Cgroup.Join("copy"))
}
