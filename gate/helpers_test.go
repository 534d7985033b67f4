package gate

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/gate/cgroup"
	"github.com/incumbent-ha/incumbent/gate/deadline"
	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/lease"
)

var must = labtest.Must

// TestMain lets the test binary play the other processes that a test needs.
func TestMain(m *testing.M) {
	parts := map[string]func(arg string) error{"daemon": playDaemon, "writer": playWriter, "stranger": playStranger}
	if len(os.Args) != 3 || parts[os.Args[1]] == nil {
		os.Exit(m.Run())
	}
	if err := parts[os.Args[1]](os.Args[2]); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

const playedTerm = 500 * time.Millisecond

// playDaemon arms a policy for playedTerm and exits.
func playDaemon(policy string) error {
	h, err := Open(Paths{})
	if err != nil {
		return err
	}
	f, err := h.Ensure(policy)
	if err != nil {
		return err
	}
	return f.Arm(after(playedTerm))
}

// playWriter connects, and passes on its standard input.
func playWriter(address string) error {
	conn, err := net.Dial("tcp", address)
	for buffer := make([]byte, 64); err == nil; {
		var n int
		if n, err = os.Stdin.Read(buffer); err == nil {
			_, err = conn.Write(buffer[:n])
			fmt.Println("written")
		}
	}
	return err
}

// playStranger opens the host with no privilege.
func playStranger(string) error {
	if err := syscall.Setuid(65534); err != nil {
		return err
	}
	_, err := Open(Paths{})
	return err
}

func after(d time.Duration) lease.Lease {
	return lease.Lease{Deadline: deadline.Now().Add(d), Token: lease.FirstBallot(3) + 1, Began: 12345, Slot: 2}
}

func open(t *testing.T, options ...Option) *Host {
	t.Helper()
	h, err := Open(Paths{}, options...)
	must(t, err)
	t.Cleanup(func() { _ = h.Close() })
	return h
}

func ensure(t *testing.T, h *Host, policy string) *Fence {
	t.Helper()
	f, err := h.Ensure(policy)
	must(t, err)
	return f
}

// opened returns a fence that is ready for a start.
func opened(t *testing.T, h *Host, policy string) *Fence {
	t.Helper()
	f := ensure(t, h, policy)
	must(t, f.Arm(after(time.Hour)))
	must(t, f.Open(t.Context()))
	return f
}

// startIn starts a process in a cgroup, which it makes.
func startIn(t *testing.T, dir cgroup.Dir, cmd *exec.Cmd) *exec.Cmd {
	t.Helper()
	must(t, os.MkdirAll(string(dir), 0o755))
	target, err := os.Open(string(dir))
	must(t, err)
	defer target.Close()
	cmd.SysProcAttr = &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(target.Fd())}
	must(t, cmd.Start())
	t.Cleanup(func() { _ = dir.Kill(); _ = cmd.Wait() })
	return cmd
}

// enterLate moves a running process into a cgroup, as a runtime that is late does.
func enterLate(t *testing.T, dir cgroup.Dir) *exec.Cmd {
	t.Helper()
	cmd := exec.Command("sleep", "1000")
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Process.Kill(); _ = cmd.Wait() })
	must(t, os.MkdirAll(string(dir), 0o755))
	must(t, os.WriteFile(string(dir.Join("cgroup.procs")), fmt.Append(nil, cmd.Process.Pid), 0))
	return cmd
}

// beacon is a process that sends a datagram every few milliseconds.
type beacon struct {
	*exec.Cmd
	heard net.PacketConn
}

func startBeacon(t *testing.T, dir cgroup.Dir) beacon {
	t.Helper()
	heard, err := net.ListenPacket("udp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { heard.Close() })
	b := beacon{startIn(t, dir, exec.Command("workload", "--port=0", "--dir=/none", "--beacon", heard.LocalAddr().String())), heard}
	b.hear(t)
	return b
}

// drain reads what has arrived, and says how much that was.
func (b beacon) drain(t *testing.T) (datagrams int) {
	t.Helper()
	raw, err := b.heard.(*net.UDPConn).SyscallConn()
	must(t, err)
	must(t, raw.Control(func(fd uintptr) {
		for buffer := make([]byte, 256); ; datagrams++ {
			if _, err := syscall.Read(int(fd), buffer); err != nil {
				return
			}
		}
	}))
	return datagrams
}

// hear waits for a datagram that is sent from now on.
func (b beacon) hear(t *testing.T) {
	t.Helper()
	b.drain(t)
	must(t, b.heard.SetReadDeadline(time.Now().Add(labtest.Patience)))
	_, _, err := b.heard.ReadFrom(make([]byte, 256))
	must(t, err)
}

// silenced checks that the beacon goes on sending and that nothing arrives.
func (b beacon) silenced(t *testing.T, f *Fence) {
	t.Helper()
	awaitDrops(t, f, 1)
	b.drain(t)
	awaitDrops(t, f, 10)
	if n := b.drain(t); n != 0 {
		t.Fatalf("%d datagrams passed a closed gate", n)
	}
}

// awaitDrops waits until the gate has dropped n more outgoing packets.
func awaitDrops(t *testing.T, f *Fence, n uint64) {
	t.Helper()
	before, err := f.Drops()
	must(t, err)
	labtest.Await(t, "the gate to drop packets", func() error {
		if now, err := f.Drops(); err != nil || now.Out < before.Out+n {
			return errors.Join(err, fmt.Errorf("it dropped %d", now.Out-before.Out))
		}
		return nil
	})
}

// awaitKilled returns a time by which the process had died of SIGKILL.
func awaitKilled(t *testing.T, cmd *exec.Cmd) lease.Time {
	t.Helper()
	giveUp := time.AfterFunc(labtest.Patience, func() { _ = cmd.Process.Signal(syscall.SIGTERM) })
	defer giveUp.Stop()
	_ = cmd.Wait()
	if cmd.ProcessState.Sys().(syscall.WaitStatus).Signal() != syscall.SIGKILL {
		t.Fatalf("%s was not killed: %v", cmd.Path, cmd.ProcessState)
	}
	return deadline.Now()
}
