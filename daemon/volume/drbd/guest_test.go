//go:build guest

package drbd

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/agent/mirror"
	"github.com/incumbent-ha/incumbent/daemon/volume"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

func TestANewVolumeNeedsNoFirstSyncAndIsHandedOver(t *testing.T) {
	r := newRig(t)
	a, b := r.open("a", ""), r.open("b", "")
	if d := a.last(); d.State != cluster.ReplicaAbsent || d.Unfit != "" || d.Capacity < testSize || d.Address == b.last().Address {
		t.Fatalf("at first: %+v", d)
	}
	a.make(mirror.FillFirst)
	if d := a.last(); d.State != cluster.ReplicaConsistent || d.Generation != testVolume || d.Volume != testVolume || d.Size != testSize {
		t.Fatalf("once made: %+v", d)
	}
	if d := a.must(mirror.OpPromote); d.State != cluster.ReplicaUpToDate || d.Parent != testVolume || d.Frozen {
		t.Fatalf("once promoted: %+v", d)
	}
	a.stamp()
	r.check(a.write(8*mib, "alone"))
	b.make(mirror.FillEmpty)
	if sent := a.fills(b); sent > mib {
		t.Errorf("%d bytes were sent", sent)
	}
	a.stamp()
	b.holds(8*mib, "alone")
	if d := b.look(); d.Stamp.Count != 2 || !d.PeerPrimary || d.Generation != a.look().Generation {
		t.Fatalf("the peer: %+v", d)
	}
	b.refuses(mirror.Command{Op: mirror.OpPromote}, "the peer is primary")
	device, err := os.Open(a.status().device())
	r.check(err)
	a.refuses(mirror.Command{Op: mirror.OpDemote}, "open")
	r.check(device.Close())
	a.must(mirror.OpDemote)
	b.must(mirror.OpPromote)
	r.check(b.write(8*mib, "handed over"))
	a.holds(8*mib, "handed over")

	a.must(mirror.OpDisconnect, mirror.OpClose)
	b.await("frozen", func(d mirror.Disk) bool { return d.Frozen })
	if d := a.must(mirror.OpOpen); d.State != cluster.ReplicaDetached || d.Stamp.Count != 2 || d.Volume != testVolume || d.Size != testSize {
		t.Fatalf("after a close: %+v", d)
	}
}

func TestFrozenWritesWaitForAResumeThroughARestart(t *testing.T) {
	beTheDaemon(t)
	r := newRig(t)
	a, b := r.pair("")
	a.freeze(b)
	r.killDaemon("stamp")
	a = r.open("a", "")
	if d := a.look(); !d.Frozen || !d.Primary || d.State != cluster.ReplicaUpToDate || d.Stamp.Count != 1 {
		t.Fatalf("after a restart: %+v", d)
	}
	a.count = 200
	a.beginStamp()
	if d := a.must(mirror.OpResume); d.Frozen || d.Parent != b.last().Generation {
		t.Fatalf("after a resume: %+v", d)
	}
	r.check(a.result(a.stamped))
	if d := a.look(); d.Stamp.Count != 201 {
		t.Fatalf("the last daemon's stamp came later: %+v", d)
	}
}

func TestADaemonThatIsKilledInAFrozenWriteOfItsOwnEnds(t *testing.T) {
	beTheDaemon(t)
	r := newRig(t)
	a, b := r.pair("")
	a.freeze(b)
	r.killDaemon("write")
	if d := r.open("a", "").last(); d.Frozen || d.State != cluster.ReplicaDetached || !d.Note.Whole {
		t.Fatalf("after a restart: %+v", d)
	}
}

// killDaemon has another process write to the frozen replica "a", and kills its cgroup as systemd would.
func (r *rig) killDaemon(does string) {
	r.Helper()
	r.stop()
	const service = "/sys/fs/cgroup/mirror-test"
	daemon := exec.Command("sh", "-c", `mkdir -p $1; echo $$ >$1/cgroup.procs; exec "$0" -test.run "^$2$"`, os.Args[0], service, r.Name())
	daemon.Env, daemon.Stderr = append(os.Environ(), "DAEMON_DOES="+does, "DAEMON_DATA="+r.dirs.Data), os.Stderr
	r.check(daemon.Start())
	r.sh(`timeout 20 sh -c 'until cat /proc/[0-9]*/task/*/stack 2>/dev/null | grep -qE "drbd_(submit_bio|make_request)"; do sleep 0.1; done'`)
	r.sh(`echo 1 >%s/cgroup.kill; timeout 10 sh -c 'until rmdir %[1]s; do sleep 0.1; done'`, service)
	_ = daemon.Wait()
	r.start()
}

// beTheDaemon does not return in the other process of killDaemon.
func beTheDaemon(t *testing.T) {
	does := os.Getenv("DAEMON_DOES")
	if does == "" {
		return
	}
	r := &rig{T: t, dirs: Dirs{os.Getenv("DAEMON_DATA"), runDir + "-mirrors"}}
	r.start()
	a := r.open("a", "")
	if a.count = 100; does == "stamp" {
		a.stamp()
	} else {
		defer r.driver.Guard("a")()
		r.check(a.write(8*mib, "intake"))
	}
	t.Fatal("a frozen write has returned")
}

func TestALoneHolderThatRebootsSendsOnlyWhatChanged(t *testing.T) {
	r := newRig(t)
	a, b := r.pair("")
	a.freeze(b)
	parent := a.must(mirror.OpResume).Parent
	for range 2 {
		r.check(a.write(8*mib, "alone"))
		// Its disk is left as by a power cut.
		if d := a.must(mirror.OpAbort, mirror.OpDemote, mirror.OpAttach); d.State != cluster.ReplicaConsistent || !d.WasPrimary {
			t.Fatalf("after an attach: %+v", d)
		}
		if d := a.must(mirror.OpPromote); d.Parent != parent {
			t.Fatalf("the parent was %x: %+v", parent, d)
		}
	}
	if sent := a.fills(b); sent > testSize/4 {
		t.Errorf("%d bytes were sent", sent)
	}
	b.holds(8*mib, "alone")
}

func TestAPeerWhoseDiskHangsIsGivenUpWithinAHold(t *testing.T) {
	r := newRig(t)
	device, _ := r.spareDisk()
	a, _ := r.pair(device)
	r.sh(`dmsetup suspend spare --nolockfs --noudevsync`)
	began := time.Now()
	a.beginStamp()
	a.await("frozen", func(d mirror.Disk) bool { return d.Frozen })
	a.must(mirror.OpDisconnect, mirror.OpResume)
	r.check(a.result(a.stamped))
	took, hold := time.Since(began), a.manifest.Lease.Hold()
	if t.Logf("the write waited %v, of a hold of %v", took, hold); took > hold {
		t.Fail()
	}
}

func TestAMountedVolumeGrows(t *testing.T) {
	for filesystem, size := range map[string]int64{api.FilesystemExt4: testSize, api.FilesystemXFS: 320 * mib} {
		t.Run(filesystem, func(t *testing.T) {
			r := newRig(t)
			a, b := r.open("a", ""), r.open("b", "")
			a.manifest.Policy.Volume.Size, b.manifest.Policy.Volume.Size = api.Bytes(size), api.Bytes(size)
			a.make(mirror.FillFirst)
			a.must(mirror.OpPromote)
			a.stamp()
			m, dir := a.mount(filesystem)
			if a.look().Stamp.Count != 1 {
				t.Fatal("mkfs has overwritten the label")
			}
			b.make(mirror.FillEmpty)
			a.fills(b)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			go m.Watch(ctx, "a", func(volume.Condition, string) {})

			total := func() int64 {
				var space unix.Statfs_t
				r.check(unix.Statfs(dir, &space))
				return int64(space.Blocks) * space.Bsize
			}
			grow := func(others ...*replica) {
				before, stamp := total(), a.look().Stamp
				for _, p := range append(others, a) {
					r.check(p.try(mirror.Command{Op: mirror.OpGrow, Size: size + 64*mib}))
					if d := p.last(); d.Size != size || d.Backing != size+64*mib {
						t.Fatalf("before the resize: %+v", d)
					}
				}
				size += 64 * mib
				r.check(a.try(mirror.Command{Op: mirror.OpResize, Size: size}))
				if d := a.last(); d.Size != size || d.Stamp != stamp || total() != before {
					t.Fatalf("before the next stamp: %+v", d)
				}
				a.stamp()
				a.await("grown", func(mirror.Disk) bool { return total() > before+48*mib })
			}
			grow(b)
			if d := b.look(); d.Size != size || d.State != cluster.ReplicaUpToDate || d.Stamp != a.look().Stamp {
				t.Fatalf("the peer: %+v", d)
			}
			a.freeze(b)
			a.must(mirror.OpResume)
			grow()
			r.check(b.try(mirror.Command{Op: mirror.OpGrow, Size: size + 64*mib}))
			if d := b.must(mirror.OpAttach); d.Size != size-64*mib {
				t.Fatalf("the peer grew by itself: %+v", d)
			}
			a.fills(b)
			cancel()
			r.check(await(func() error { return m.Unmount("a") }))
			if d := b.look(); d.Size != size || a.look().Size != size || d.Stamp != a.last().Stamp {
				t.Fatalf("the peer, back: %+v", d)
			}
			// Not the loop devices, whose caches have what udev once read.
			r.sh(`cmp -i %d -n %d %s %s`, headerFor(testVolume, size).DataAt, size, a.image(), b.image())
		})
	}
}

func TestBadFilesAreRefusedAndKept(t *testing.T) {
	r := newRig(t)
	a := r.open("a", "")
	a.refuses(mirror.Command{Op: mirror.OpAttach}, "is missing")
	a.make(mirror.FillFirst)
	a.must(mirror.OpPromote)
	r.check(a.write(8*mib, "precious"))
	a.must(mirror.OpDemote)
	a.refuses(mirror.Command{Op: mirror.OpCreate, Fill: mirror.FillWhole, Size: 1 << 40}, "has room for")
	a.refuses(mirror.Command{Op: mirror.OpGrow, Size: 1 << 40}, "has room for")
	a.holds(8*mib, "precious")

	a.volume += 2
	a.refuses(mirror.Command{Op: mirror.OpAttach}, "another volume's data")
	a.make(mirror.FillFirst)
	kept, err := Kept(r.dirs)
	if err != nil || len(kept) != 2 || !kept[0].Aside || kept[0].Volume != testVolume || kept[0].Policy != "a" || !kept[1].InUse || Remove(r.dirs, kept[1]) == nil {
		t.Fatalf("kept: %+v, %v", kept, err)
	}
	r.check(os.Rename(kept[0].Path, a.image()))
	if d := a.look(); d.Volume != a.volume || !strings.Contains(d.Unfit, "deleted or replaced") {
		t.Fatalf("swapped while in use: %+v", d)
	}
	a.volume = testVolume
	a.must(mirror.OpAttach)
	a.holds(8*mib, "precious")

	a.must(mirror.OpClose)
	r.sh(`dd if=/dev/zero of=%s bs=4k seek=256 count=1 conv=notrunc,fsync`, a.image())
	if d := a.must(mirror.OpOpen); d.State != cluster.ReplicaDetached || d.Volume != testVolume {
		t.Fatalf("with no metadata: %+v", d)
	}
	a.refuses(mirror.Command{Op: mirror.OpAttach}, "lost DRBD's metadata")
	a.holds(8*mib, "precious")
}

func TestADeviceThatIsNotOursIsLeftAlone(t *testing.T) {
	r := newRig(t)
	device, _ := r.spareDisk()
	r.sh(`mkfs.ext4 -q %s; mount %[1]s /mnt; echo theirs >/mnt/file`, device)
	a, create := r.open("a", device), mirror.Command{Op: mirror.OpCreate, Fill: mirror.FillFirst, Size: testSize}
	a.refuses(create, "in use")
	r.sh(`umount /mnt`)
	a.refuses(create, "has other data")
	if d := a.last(); d.State != cluster.ReplicaAbsent || !strings.Contains(d.Unfit, "has other data") {
		t.Fatalf("%+v", d)
	}
	r.sh(`mount %s /mnt; grep theirs /mnt/file; umount /mnt; wipefs --all %[1]s; dd if=/dev/zero of=%[1]s bs=1M count=1 conv=fsync`, device)
	// All that it offers is there.
	create.Size = a.look().Capacity
	r.check(a.try(create))
	if d := a.must(mirror.OpClose, mirror.OpOpen); d.State != cluster.ReplicaDetached || d.Size != create.Size {
		t.Fatalf("%+v", d)
	}
}

func TestANoteIsSavedOnAFullDisk(t *testing.T) {
	r := newRig(t)
	device, _ := r.spareDisk()
	r.sh(`mkfs.ext4 -q -m 0 %s; mount %[1]s /mnt`, device)
	defer r.sh(`umount /mnt`)
	book := notebook{path: filepath.Join("/mnt", "a.note")}
	r.check(book.save(mirror.Note{Volume: 2}))
	r.sh(`fallocate -l 1G /mnt/full || true; cat /dev/zero >/mnt/rest || true; sync /mnt/rest`)
	for _, want := range []mirror.Note{{Volume: 2, Whole: true}, {Volume: 2, Alone: true}} {
		r.check(book.save(want))
		if got, err := (&notebook{path: book.path}).load(); got != want || err != nil {
			t.Fatalf("got %+v, %v", got, err)
		}
	}
}
