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

func TestTrap1APeerWhoseDiskFailsIsSeenAndIsNotUpToDateAgain(t *testing.T) {
	r := newRig(t)
	device, under := r.spareDisk()
	a, b := r.pair(device)
	r.setSpareDisk("error")
	r.check(a.write(8*mib, "missed"))
	a.await("seeing it", func(d mirror.Disk) bool { return d.Link == mirror.Connected && d.PeerState == cluster.ReplicaDetached })
	if d := b.look(); d.State != cluster.ReplicaDetached || d.Volume != testVolume {
		t.Fatalf("the peer: %+v", d)
	}
	a.must(mirror.OpDisconnect, mirror.OpResume)
	r.setSpareDisk("linear " + under + " 0")
	if d := b.must(mirror.OpDisconnect, mirror.OpAttach); d.State != cluster.ReplicaConsistent || d.Generation != a.last().Parent {
		t.Fatalf("the peer, mended: %+v", d)
	}
	a.fills(b)
	b.holds(8*mib, "missed")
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

func TestTrap2OnlyAConsistentDiskIsPromotedAndNoneIsUpToDateOnceAttached(t *testing.T) {
	r := newRig(t)
	a, b := r.open("a", ""), r.open("b", "")
	b.make(mirror.FillWhole)
	b.refuses(mirror.Command{Op: mirror.OpPromote}, "not consistent")
	a.make(mirror.FillFirst)
	a.must(mirror.OpPromote)
	a.fills(b)
	// A peer that leaves in good order is noted as outdated, after which DRBD would trust the other disk at once.
	r.sh(`drbdsetup down %sb`, prefix)
	if d := a.must(mirror.OpDisconnect, mirror.OpDemote, mirror.OpAttach); d.State != cluster.ReplicaConsistent {
		t.Fatalf("after an attach: %+v", d)
	}
	b.must(mirror.OpAttach)
	r.sh(`drbdsetup outdate %d`, b.status().minor)
	if d := b.look(); d.State != cluster.ReplicaConsistent {
		t.Fatalf("outdated: %+v", d)
	}
	if d := b.must(mirror.OpPromote); d.State != cluster.ReplicaUpToDate {
		t.Fatalf("promoted: %+v", d)
	}
}

func TestTrap3ThePeersDiskIsFlushedBeforeAWriteReturns(t *testing.T) {
	r := newRig(t)
	device, under := r.spareDisk()
	a, _ := r.pair(device)
	// DRBD flushes too, at the end of an epoch. Only a flush for each write is of use.
	r.sh(`drbdsetup disk-options %d --disk-flushes=no`, r.driver.worker("b").seen.Load().minor)
	const flushes = 16
	for i := range 20 {
		before, own := r.counter(under, flushes), r.counter("vda", flushes)
		r.check(a.write(8*mib, "again"))
		if r.counter(under, flushes) == before || r.counter("vda", flushes) == own {
			t.Fatalf("write %d returned with no flush", i)
		}
	}
}

func TestTrap4AbortFailsFrozenWrites(t *testing.T) {
	for name, abort := range map[string]func(*replica){
		"daemon":    func(a *replica) { a.must(mirror.OpAbort) },
		"no daemon": func(a *replica) { a.check(FailFrozen(a.dirs)) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			a, b := r.pair("")
			m, dir := a.mount(api.FilesystemExt4)
			a.freeze(b)
			written := make(chan error, 1)
			go func() { written <- syncedFile(dir + "/row") }()
			a.beginStamp()
			m.Discard("a")
			abort(a)
			if a.result(written) == nil || a.result(a.stamped) == nil {
				t.Fatal("a frozen write was acknowledged")
			}
			r.check(await(func() error { return m.Unmount("a") }))
			if d := a.must(mirror.OpDemote); d.State != cluster.ReplicaDetached || d.Frozen || d.Volume != testVolume {
				t.Fatalf("after it: %+v", d)
			}
			book := r.dirs.notebook("a")
			if note, err := book.load(); err != nil || note.Whole != (name == "no daemon") {
				t.Fatalf("the note: %+v, %v", note, err)
			}
		})
	}
}

func TestTrap4AStampThatWasOnItsWayIsNotCalledWritten(t *testing.T) {
	r := newRig(t)
	device, _ := r.spareDisk()
	a, _ := r.pair(device)
	r.sh(`dmsetup suspend spare --nolockfs --noudevsync`)
	raw := make(chan error, 1)
	go func() { raw <- a.write(8*mib, "on its way") }()
	a.beginStamp()
	a.await("frozen", func(d mirror.Disk) bool { return d.Frozen })
	a.must(mirror.OpDisconnect, mirror.OpAbort)
	if a.result(a.stamped) == nil {
		t.Error("the stamp was acknowledged")
	}
	t.Logf("the kernel's word for a direct write that was on its way: %v", a.result(raw))
}

func syncedFile(path string) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}

func TestTrap5TheFilesKeepTheirRoom(t *testing.T) {
	r := newRig(t)
	a, b := r.pair("")
	_, dir := a.mount(api.FilesystemExt4)
	if out := r.sh(`fstrim %s 2>&1 || true`, dir); !strings.Contains(out, "not supported") {
		t.Errorf("fstrim: %q", out)
	}
	// This zeroes, and lets the disk unmap, as a file system may.
	r.sh(`umount %s; fallocate --punch-hole --offset 8M --length 16M %s`, dir, a.status().device())
	for _, p := range []*replica{a, b} {
		r.check(await(func() error {
			im, err := openImage(p.image(), os.O_RDONLY)
			r.check(err)
			defer im.Close()
			if im.allocated() < im.stat.Size {
				return unix.ENOSPC
			}
			return nil
		}))
	}
}

func TestTrap6TheHostsHelperResumesNothingAndServesItsOwnResources(t *testing.T) {
	r := newRig(t)
	r.check(os.WriteFile("/var/lib/helper", []byte("#!/bin/sh\necho \"$@\" >>/run/helped\nexit 7\n"), 0o700))
	r.sh(`modprobe drbd; : >/run/helped; printf /var/lib/helper >%s`, helperSetting)
	defer r.sh(`printf /sbin/drbdadm >%s`, helperSetting)
	a, b := r.pair("")
	r.sh(`dmesg -C`)
	a.freeze(b)
	r.sh(`until dmesg | grep -q 'fence-peer helper'; do sleep 0.1; done`)
	if !a.look().Frozen {
		t.Fatal("the helper resumed the writes")
	}
	// The other resource is promoted only if its helper says that its peer is fenced.
	r.sh(`truncate -s 16M /var/lib/theirs; loop=$(losetup --show -f /var/lib/theirs); drbdmeta --force 0 v08 $loop internal create-md
		drbdsetup new-resource theirs; drbdsetup new-minor theirs 0 0; drbdsetup attach 0 $loop $loop internal --fencing=resource-and-stonith
		losetup -d $loop; drbdsetup primary 0 --force`)
	defer r.sh(`drbdsetup down theirs; rm /var/lib/theirs`)
	if got := r.sh(`sort -u /run/helped`); got != "fence-peer theirs" {
		t.Errorf("the host's helper was asked %q", got)
	}
	r.stop()
	r.check(TakeDown(r.dirs))
	if got := r.sh(`grep -c cs: /proc/drbd; drbdsetup role 0`); !strings.HasPrefix(got, "1\nPrimary") {
		t.Errorf("after ours were taken down: %q", got)
	}
}

func TestTrap7ARefusedLinkStaysDownAndASplitIsMended(t *testing.T) {
	r := newRig(t)
	a, b := r.pair("")
	a.freeze(b)
	a.must(mirror.OpResume)
	r.check(a.write(8*mib, "dropped"))
	a.must(mirror.OpDemote)
	b.must(mirror.OpPromote)
	r.check(b.write(16*mib, "kept"))

	a.dial(b, 100, true)
	b.dial(a, 101, false)
	b.await("refusing", func(d mirror.Disk) bool { return d.Link == mirror.StandAlone || a.last().Link == mirror.StandAlone })
	a.must(mirror.OpDisconnect)
	b.must(mirror.OpDisconnect)
	a.holds(8*mib, "dropped")

	b.fills(a)
	a.holds(8*mib, "")
	a.holds(16*mib, "kept")
	// A holder that was promoted alone freezes like any other.
	b.freeze(a)
}

func TestTrap8AResyncKeepsToItsRateAndItsTargetIsInconsistent(t *testing.T) {
	r := newRig(t)
	a, b := r.open("a", ""), r.open("b", "")
	const rate = mib
	a.manifest.Policy.Volume.SyncRate, b.manifest.Policy.Volume.SyncRate = rate, rate
	a.make(mirror.FillFirst)
	a.must(mirror.OpPromote)
	b.make(mirror.FillWhole)
	began := time.Now()
	a.invite(b)
	d := a.await("syncing", func(d mirror.Disk) bool { return d.Unsynced > 0 && d.Unsynced < testSize-3*rate })
	if took := time.Since(began); float64(testSize-d.Unsynced) > 1.2*rate*took.Seconds() {
		t.Errorf("%d bytes in %v", testSize-d.Unsynced, took)
	}
	if d.PeerState != cluster.ReplicaInconsistent || b.look().State != cluster.ReplicaInconsistent {
		t.Errorf("meanwhile: %+v, and the peer %+v", d, b.last())
	}
	faster := *a.manifest
	faster.Policy.Volume = &api.Volume{Driver: api.DriverMirror}
	a.manifest = &faster
	a.look()
	a.await("done at the new rate", func(d mirror.Disk) bool { return d.PeerState == cluster.ReplicaUpToDate })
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
			r.sh(`cmp -n %d %s %s`, size, a.status().backing, b.status().backing)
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
