//go:build guest

package drbd

import (
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/agent/mirror"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

// Each of these is a way in which DRBD, used as it comes, loses data or hangs.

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
	a.beginStamp()
	a.await("frozen", func(d mirror.Disk) bool { return d.Frozen })
	a.must(mirror.OpDisconnect, mirror.OpAbort)
	if a.result(a.stamped) == nil {
		t.Error("the stamp was acknowledged")
	}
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
		drbdsetup new-resource theirs; drbdsetup new-minor theirs 0 0; drbdsetup attach 0 $loop $loop internal; losetup -d $loop
		drbdsetup primary 0 --force; drbdsetup secondary 0; drbdsetup disk-options 0 --fencing=resource-and-stonith; drbdsetup primary 0`)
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
