//go:build guest

package drbd

import (
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/agent/mirror"
	"github.com/incumbent-ha/incumbent/daemon/volume"
	"github.com/incumbent-ha/incumbent/daemon/volume/aside"
	"github.com/incumbent-ha/incumbent/daemon/volume/tunnel"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// The tests with the tag "guest" load modules and change the host, so vmtests runs them in a
// guest. Two replicas on the one kernel are each other's peer, under two policies' names.

const (
	testVolume = 0x1234567890abcde0
	testSize   = 64 * mib
	runDir     = "/run/mirror-test"
	patience   = 30 * time.Second
)

func TestMain(m *testing.M) {
	aside.Main()
	if _, err := os.Stat("/sys/block/vda"); err != nil || os.Getenv("INCUMBENT_IN_GUEST") == "" {
		fmt.Println("these tests run only in a guest of vmtests")
		os.Exit(1)
	}
	os.Exit(m.Run())
}

// loopback stands in for the tunnel, which needs two hosts.
type loopback struct{}

func (loopback) Up() (tunnel.Endpoint, error) { return tunnel.Endpoint{}, nil }
func (loopback) Problem(lease.NodeID) string  { return "" }
func (loopback) Forget(lease.NodeID) error    { return nil }
func (loopback) Down() error                  { return nil }
func (loopback) Reach(lease.NodeID, tunnel.Endpoint, []string) (tunnel.Path, error) {
	here := netip.MustParseAddr("127.0.0.1")
	return tunnel.Path{Local: here, Remote: here, Secret: "secret"}, nil
}

// rig is a daemon's driver.
type rig struct {
	*testing.T
	dirs     Dirs
	driver   *Driver
	stop     func()
	replicas sync.Map
	session  uint64
}

type replica struct {
	*rig
	policy   string
	manifest *cluster.Manifest
	volume   uint64
	count    uint64

	done, stamped chan error
	mu            sync.Mutex
	disk          mirror.Disk
}

func newRig(t *testing.T) *rig {
	data, err := os.MkdirTemp("/var/lib", "mirror-test") // The temporary folder may be a tmpfs.
	if err != nil {
		t.Fatal(err)
	}
	r := &rig{T: t, dirs: DirsOf(data, runDir)}
	r.start()
	t.Cleanup(func() {
		r.stop()
		if t.Failed() {
			t.Log(r.sh("cat /proc/drbd; dmesg -c | grep -iE \"drbd|ext4|xfs\" | tail -n 20"))
		}
		r.check(await(func() error { return TakeDown(r.dirs) }))
		r.check(os.RemoveAll(data))
	})
	return r
}

func (r *rig) start() {
	life, cancel := context.WithCancel(context.Background())
	find := func(policy string) *replica { found, _ := r.replicas.Load(policy); return found.(*replica) }
	d := New(life, Options{
		Dirs: r.dirs, Self: 1, Tunnel: loopback{}, Log: slog.New(slog.NewTextHandler(os.Stdout, &slog.HandlerOptions{Level: logLevel()})),
		Manifest:  func(string) *cluster.Manifest { return nil },
		Addresses: func(lease.NodeID) []string { return nil },
		Seen:      func(policy string, disk mirror.Disk, _ bool) { find(policy).see(disk) },
		Done: func(cmd mirror.Command, disk mirror.Disk, err error) {
			if p := find(cmd.Policy); cmd.Op == mirror.OpStamp {
				p.stamped <- err
			} else {
				p.see(disk)
				p.done <- err
			}
		},
	})
	r.driver, r.stop = d, func() {
		cancel()
		locks, _ := filepath.Glob(r.dirs.Run + "/*.lock") // A process would let go of them as it ended.
		for _, lock := range locks {
			r.check(os.Remove(lock))
		}
	}
}

func logLevel() slog.Level {
	if testing.Verbose() && os.Getenv("LOG") != "" {
		return slog.LevelInfo
	}
	return slog.LevelWarn
}

func (r *rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) sh(script string, args ...any) string {
	r.Helper()
	out, err := exec.Command("sh", "-ec", fmt.Sprintf(script, args...)).CombinedOutput()
	if err != nil {
		r.Fatalf("%s: %v: %s", script, err, out)
	}
	return strings.TrimSpace(string(out))
}

func (r *rig) open(policy, device string) *replica {
	r.Helper()
	m := &cluster.Manifest{}
	m.Policy.Volume = &api.Volume{Driver: api.DriverMirror, Size: testSize, Device: device}
	m.Data.Mirror = &cluster.Mirror{ID: testVolume}
	m.Lease.Candidates, m.Lease.Timing = []lease.NodeID{1}, lease.Timing{Term: 5 * time.Second}
	p := &replica{rig: r, policy: policy, manifest: m, volume: testVolume, done: make(chan error, 1), stamped: make(chan error, 1)}
	r.replicas.Store(policy, p)
	p.must(mirror.OpOpen)
	return p
}

// pair is a primary that has been stamped, and its peer, in sync.
func (r *rig) pair(peerDevice string) (a, b *replica) {
	r.Helper()
	a, b = r.open("a", ""), r.open("b", peerDevice)
	a.make(mirror.FillFirst)
	a.must(mirror.OpPromote)
	a.stamp()
	b.make(mirror.FillEmpty)
	a.fills(b)
	return a, b
}

func (p *replica) see(disk mirror.Disk) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.disk = disk
}

func (p *replica) last() mirror.Disk {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.disk
}

func (p *replica) look() mirror.Disk {
	p.Helper()
	return p.must(mirror.OpLook)
}

func (p *replica) begin(cmd mirror.Command) {
	cmd.Policy, cmd.Manifest, cmd.Volume = p.policy, p.manifest, p.volume
	p.driver.Do(cmd)
}

func (p *replica) result(of <-chan error) error {
	p.Helper()
	select {
	case err := <-of:
		return err
	case <-time.After(patience):
		p.Fatalf("%s: no result; the disk is %+v", p.policy, p.last())
		return nil
	}
}

func (p *replica) try(cmd mirror.Command) error {
	p.Helper()
	p.begin(cmd)
	return p.result(p.done)
}

func (p *replica) must(ops ...mirror.Op) mirror.Disk {
	p.Helper()
	for _, op := range ops {
		p.check(p.try(mirror.Command{Op: op}))
	}
	return p.last()
}

func (p *replica) refuses(cmd mirror.Command, saying string) {
	p.Helper()
	if err := p.try(cmd); err == nil || !strings.Contains(err.Error(), saying) {
		p.Fatalf("%v of %s: got %v, want an error with %q", cmd.Op, p.policy, err, saying)
	}
}

func (p *replica) make(fill mirror.Fill) {
	p.Helper()
	p.check(p.try(mirror.Command{Op: mirror.OpCreate, Fill: fill, Size: int64(p.manifest.Policy.Volume.Size)}))
	p.must(mirror.OpAttach)
}

func (p *replica) beginStamp() {
	p.count++
	p.begin(mirror.Command{Op: mirror.OpStamp, Stamp: lease.Stamp{Epoch: 1, Count: p.count}})
}

func (p *replica) stamp() {
	p.Helper()
	p.beginStamp()
	p.check(p.result(p.stamped))
}

// await waits for a look that no command asks for.
func (p *replica) await(what string, holds func(mirror.Disk) bool) mirror.Disk {
	p.Helper()
	for end := time.Now().Add(patience); ; time.Sleep(5 * time.Millisecond) {
		if d := p.last(); holds(d) {
			return d
		} else if time.Now().After(end) {
			p.Fatalf("%s: never %s: %+v", p.policy, what, d)
		}
	}
}

func (p *replica) dial(peer *replica, session uint64, discard bool) {
	p.Helper()
	theirs := peer.last()
	p.check(p.try(mirror.Command{Op: mirror.OpConnect, Peer: 2, Address: theirs.Address, Size: theirs.Size, Session: session, Discard: discard}))
}

func (p *replica) invite(peer *replica) {
	p.Helper()
	p.session++
	peer.dial(p, p.session, true)
	p.dial(peer, p.session, false)
}

// fills returns the number of bytes that the peer was sent.
func (p *replica) fills(peer *replica) int64 {
	p.Helper()
	before := peer.written()
	p.invite(peer)
	p.await("in sync", func(d mirror.Disk) bool { return d.PeerState == cluster.ReplicaUpToDate })
	peer.await("in sync", func(d mirror.Disk) bool { return d.Link == mirror.Connected && d.State == cluster.ReplicaUpToDate })
	return peer.written() - before
}

func (p *replica) status() *status { return p.driver.worker(p.policy).seen.Load() }
func (p *replica) image() string {
	return place{Dirs: p.dirs, policy: p.policy, device: p.manifest.Policy.Volume.Device}.image()
}

// counter is a field of a block device's statistics, from 1.
func (r *rig) counter(device string, field int) (n int64) {
	r.Helper()
	text, err := os.ReadFile("/sys/block/" + filepath.Base(device) + "/stat")
	r.check(err)
	_, err = fmt.Sscan(strings.Fields(string(text))[field-1], &n)
	r.check(err)
	return n
}

func (p *replica) written() int64 { return p.counter(p.status().backing, 7) * sectorSize }

// write is direct, and asks for no flush.
func (p *replica) write(at int64, text string) error {
	device, err := os.OpenFile(p.status().device(), os.O_WRONLY|unix.O_DIRECT, 0)
	if err != nil {
		return err
	}
	defer device.Close()
	b := newBlock()
	copy(b, text)
	_, err = device.WriteAt(b, at)
	return err
}

// holds checks the node's own file.
func (p *replica) holds(at int64, text string) {
	p.Helper()
	im, err := openImage(p.image(), os.O_RDONLY)
	p.check(err)
	defer im.Close()
	b, err := readBlock(im.data(), at)
	p.check(err)
	if got := unix.ByteSliceToString(b); got != text {
		p.Fatalf("%s has %q at %d, want %q", p.policy, got, at, text)
	}
}

// freeze cuts a primary's peer off, and leaves the primary StandAlone.
func (p *replica) freeze(peer *replica) {
	p.Helper()
	peer.must(mirror.OpDisconnect)
	p.await("frozen", func(d mirror.Disk) bool { return d.Frozen })
	if d := p.must(mirror.OpDisconnect); !d.Frozen || d.Link != mirror.StandAlone {
		p.Fatalf("after a disconnect: %+v", d)
	}
}

// spareDisk is a device that can be made to fail or hang, over a loop device that counts its flushes.
func (r *rig) spareDisk() (device, under string) {
	r.Helper()
	file := filepath.Join(filepath.Dir(r.dirs.Data), "spare")
	under = r.sh(`modprobe -a loop dm-mod; truncate -s 200M %s; losetup --show -f %[1]s`, file)
	r.sh(`dmsetup create spare --noudevsync --table "0 409600 linear %s 0"; dmsetup mknodes spare`, under)
	r.Cleanup(func() {
		r.stop()
		r.sh(`dmsetup resume spare --noudevsync`)
		r.check(await(func() error { return TakeDown(r.dirs) }))
		r.sh(`dmsetup remove spare --noudevsync --retry; rm -f /dev/mapper/spare; losetup -d %s`, under)
	})
	return "/dev/mapper/spare", under
}

func (r *rig) setSpareDisk(target string) {
	r.sh(`dmsetup load spare --table "0 409600 %s"; dmsetup resume spare --noudevsync --nolockfs --noflush`, target)
}

// mount returns the folder that has the replica's file system.
func (p *replica) mount(filesystem string) (*volume.Manager, string) {
	p.Helper()
	m := volume.New(volume.Options{Dir: "/run/mirror-test-volumes", Mirrors: p.driver, Log: p.driver.Log})
	spec := *p.manifest.Policy.Volume
	spec.Filesystem, spec.AttachTimeout, spec.DeviceTimeout = filesystem, api.Duration(patience), api.Duration(patience)
	spec.Check = api.DiskCheck{Interval: api.Duration(200 * time.Millisecond), Timeout: api.Duration(patience), FailureThreshold: 3}
	p.check(m.Attach(p.Context(), volume.Attachment{Policy: p.policy, Volume: spec}, nil))
	p.Cleanup(func() { _ = FailFrozen(p.dirs); _ = m.Unmount(p.policy) })
	p.check(m.Mount(p.Context(), p.policy, ""))
	dir, err := m.MountPoint(p.policy)
	p.check(err)
	return m, dir
}
