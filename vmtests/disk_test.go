//go:build vm

package vmtests

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/gcetest"
	"github.com/incumbent-ha/incumbent/lab/storage"
	"github.com/incumbent-ha/incumbent/lab/testapp"
	"github.com/incumbent-ha/incumbent/lab/trace"
	"github.com/incumbent-ha/incumbent/vmtests/vm"
)

const (
	diskSize = 16 << 20
	job      = "command: [/workload, --tick, 50ms, --job, /data]"
	// With no reference clock to show a freeze, a woken guest goes on writing for the rest of its term.
	noReferenceClock = "freeze: {rtc: \"\"}\n"
	iqn              = "iqn.2026-01.invalid.lab:"
	// The target's serial number gives its disk this name.
	lioSerial = "11111111222222223333333344444444"
	lioDevice = "/dev/disk/by-id/wwn-0x6001405" + "1111111122222222333333334"
)

// lio is a guest in which the kernel's own target serves one disk over iSCSI, to anyone.
var lio = vm.Setup{Name: "lio", Script: fmt.Sprintf(`
	mkdir -p /var/target/pr /etc/target/pr
	modprobe --all configfs target_core_mod target_core_file iscsi_target_mod
	mountpoint -q /sys/kernel/config || mount -t configfs none /sys/kernel/config
	truncate --size %[1]d /var/disk && mkfs.ext4 -q /var/disk
	store=/sys/kernel/config/target/core/fileio_0/disk group=/sys/kernel/config/target/iscsi/%[2]starget/tpgt_1
	mkdir -p $store $group/lun/lun_0
	echo fd_dev_name=/var/disk,fd_dev_size=%[1]d >$store/control
	echo %[3]s >$store/wwn/vpd_unit_serial
	echo 1 >$store/enable
	ln -s $store $group/lun/lun_0/disk
	mkdir $group/np/0.0.0.0:3260
	echo 0 >$group/attrib/authentication
	echo 1 >$group/attrib/generate_node_acls
	echo 0 >$group/attrib/demo_mode_write_protect
	echo 1 >$group/enable`, diskSize, iqn, lioSerial)}

// diskLab has the guests n1 and n2 as runners, and a place for a third.
type diskLab struct {
	*cluster
	guests map[string]*vm.Guest
	// sum reads the whole medium, from behind the fence.
	sum func() string
}

func startDiskLab(t *testing.T) *diskLab {
	c := start(t, append(lab.Standard(), lab.HostSpec{Name: "n1"}, lab.HostSpec{Name: "n2"}, lab.HostSpec{Name: "san"})...)
	d := &diskLab{cluster: c, guests: map[string]*vm.Guest{}}
	for _, name := range []string{"n1", "n2"} {
		g := vm.Start(t, c.Lab, name, vm.Options{Setup: vm.Containerd(t), Beside: c.host("client")})
		g.Write("/etc/incumbent/config.yaml", []byte(noReferenceClock+gcetest.LabConfig("/etc/incumbent/key.json")))
		c.install(g)
		c.join(g, "--runtime containerd")
		d.guests[name] = g
	}
	return d
}

func TestTheStorageRefusesAWokenHolder(t *testing.T) {
	d := startDiskLab(t)
	d.step("reservation", func() {
		target := d.guest("san", lio)
		d.sum = func() string { return target.Run("md5sum /var/disk") }
		for name, g := range d.guests {
			g.QMP("blockdev-add", map[string]any{
				"driver": "iscsi", "node-name": "lun", "transport": "tcp", "portal": d.host("san").Addr().String(),
				"target": iqn + "target", "lun": 0, "initiator-name": iqn + name,
			})
			g.QMP("device_add", map[string]any{"driver": "scsi-block", "bus": "scsi.0", "drive": "lun", "id": "lun"})
		}
		d.wakeStaleHolder("driver: reservation, device: " + lioDevice)
	})
	d.step("gce", func() {
		d.regionalDisk()
		d.wakeStaleHolder("driver: gce, uuid: "+regionalUUID+", disk: "+gcetest.Disk, gcetest.Instances("n1", "n2"))
	})
	d.step("onDiskLoss: reboot", d.rebootForDisk)
	d.step("onDiskLoss: poweroff", func() { d.loseDisk(api.LossPoweroff, "true").AwaitOff() })
}

// regionalUUID says that the policy is meant to have another disk than before.
const regionalUUID = "6d1c3a52-8f0e-4b7a-9c41-2e5f7a90b3d8"

// regionalDisk serves the Compute Engine API, and hot-plugs one disk as that says.
func (d *diskLab) regionalDisk() {
	disk, err := storage.New(diskSize)
	d.must(err)
	d.t.Cleanup(func() { _ = disk.Close() })
	_, err = disk.Run(d.ctx(), "mkfs.ext4", "-q", "-U", regionalUUID)
	d.must(err)
	d.sum = func() string {
		sum, err := disk.Sum()
		d.must(err)
		return sum
	}
	plugged := 0
	server, err := gcetest.New(func(verb, host string) error {
		g := d.guests[host]
		if verb == "detachDisk" {
			g.QMP("device_del", map[string]any{"id": fmt.Sprint("regional", plugged)})
			return nil
		}
		plugged++
		id := fmt.Sprint("regional", plugged)
		g.QMP("blockdev-add", map[string]any{"driver": "file", "node-name": id, "filename": disk.Path(), "locking": "off"})
		g.QMP("device_add", map[string]any{"driver": "scsi-hd", "bus": "scsi.0", "drive": id, "id": id, "product": "PersistentDisk"})
		return nil
	})
	d.must(err)
	d.must(server.ServeIn(d.t.Context(), d.host("client")))
	for _, g := range d.guests {
		g.Write("/etc/incumbent/key.json", server.Key(gcetest.LabURL))
		// The cloud's own images have a rule that does this.
		g.Write("/etc/udev/rules.d/65-regional.rules", []byte(`KERNEL=="sd?", ATTRS{model}=="PersistentDisk*", SYMLINK+="disk/by-id/google-data"`+"\n"))
		g.Run("udevadm control --reload")
	}
}

// wakeStaleHolder stops a guest in the middle of its job, has the other take
// over, and wakes the first with its clock stopped and no network. The disk is
// at rest by then, so any change to it is a stale write.
func (d *diskLab) wakeStaleHolder(volume string, lines ...string) {
	d.apply(append(lines, job, "candidates: [n1, n2]", "witness: edge",
		"volume: {"+volume+", path: /data, deviceTimeout: 1m, check: {interval: 1m}}")...)
	d.incumbent("start", "web")
	old := d.AwaitRun("a copy", func(trace.Run) bool { return true })
	saved := d.awaitJob(old).Saved
	d.awaitStatus("its standby", func(s api.PolicyStatus) bool { return s.State == api.StateServing && s.Settled })
	g, host := d.guests[old.Node], d.host(old.Node)

	g.QMP("stop", nil)
	d.must(host.Isolate())
	d.excused = append(d.excused, old.Instance)
	next := d.AwaitTakeover(old)
	if resumed := d.awaitJob(next).Resumed; resumed < saved {
		d.t.Errorf("the job had saved item %d, and resumed from %d", saved, resumed)
	}
	d.incumbent("stop", "web", "--no-wait")
	d.awaitUnmounted(next.Node)
	before, woken := d.sum(), time.Now()

	g.QMP("cont", nil)
	lived := d.AwaitGone(old).Last.Sub(woken)
	d.awaitUnmounted(old.Node)
	d.t.Logf("the woken copy ran for %v, and its host had unmounted after %v", lived.Round(time.Millisecond), time.Since(woken).Round(time.Millisecond))
	if lived < time.Second {
		d.t.Error("it had no time to write")
	}
	if d.sum() != before {
		d.t.Fatal("a write of the woken holder has landed")
	}
	d.must(host.Heal())
	d.awaitStopped()
}

func (d *diskLab) awaitStopped() {
	d.awaitStatus("both nodes to be standbys", func(s api.PolicyStatus) bool {
		return !slices.ContainsFunc(s.Placements, func(p api.Placement) bool { return p.State != api.PlacementStandby })
	})
	ctl := api.NewClient(d.host("ctl").LivePath(api.DefaultSocket))
	defer ctl.Close()
	d.await("the stop to end", func() error {
		active, err := ctl.Operations(d.ctx(), api.OperationQuery{Active: true})
		if len(active) > 0 {
			return fmt.Errorf("%+v", active)
		}
		return err
	})
}

// loseDisk runs a script on the holder and has its disk go read-only. It returns
// that guest once the other has resumed the job.
func (d *diskLab) loseDisk(onLoss, script string) *vm.Guest {
	d.apply(job, "candidates: [n1, n2]", "witness: edge", gcetest.Instances("n1", "n2"),
		"volume: {driver: gce, uuid: "+regionalUUID+", disk: "+gcetest.Disk+", path: /data, deviceTimeout: 1m, onDiskLoss: "+onLoss+"}")
	d.incumbent("start", "web")
	old := d.AwaitRun("a copy", func(trace.Run) bool { return true })
	saved := d.awaitJob(old).Saved
	g := d.guests[old.Node]
	g.Run(script)
	g.Run(`echo test >/sys/fs/ext4/$(basename "$(realpath /dev/disk/by-id/google-data)")/trigger_fs_error`)
	if resumed := d.awaitJob(d.AwaitTakeover(old)).Resumed; resumed < saved {
		d.t.Errorf("the job had saved item %d, and resumed from %d", saved, resumed)
	}
	return g
}

// initiators stand in for the services that take a host's disks away as they stop,
// ordered as Debian and as open-iscsi itself ship them. Each notes whether the
// daemon has been stopped by then. The daemon is made slow to stop, as by a slow copy.
const initiators = `
	note='sh -c "systemctl is-active incumbentd >>/root/at-logout"'
	systemd-run --unit open-iscsi --remain-after-exit -p Before=remote-fs-pre.target -p Wants=remote-fs-pre.target -p ExecStop="-$note" true
	systemd-run --unit iscsi --remain-after-exit -p ExecStop="-$note" true
	mkdir -p /run/systemd/system/incumbentd.service.d
	printf '[Service]\nExecStopPost=sleep 5\n' >/run/systemd/system/incumbentd.service.d/slow.conf
	systemctl daemon-reload`

func (d *diskLab) rebootForDisk() {
	g := d.loseDisk(api.LossReboot, initiators)
	next := d.AwaitRun("the other guest's copy", func(r trace.Run) bool { return r.Node != g.Name })
	g.AwaitBoot()
	d.awaitStatus(g.Name+" to be a standby", func(s api.PolicyStatus) bool {
		return slices.ContainsFunc(s.Placements, func(p api.Placement) bool { return p.NodeID == g.Name && p.State == api.PlacementStandby })
	})
	d.awaitUnmounted(g.Name)
	d.Keeps(next, 0)
	if states := g.Run("cat /root/at-logout"); states != "inactive\ninactive" {
		d.t.Errorf("when the initiators logged out, the daemon was %q", states)
	}
	d.incumbent("stop", "web", "--no-wait")
	d.awaitStopped()
}

// awaitJob waits until a copy's job has made a checkpoint.
func (d *diskLab) awaitJob(run trace.Run) (progress testapp.Progress) {
	d.t.Helper()
	d.await(fmt.Sprint("a checkpoint from ", run), func() error {
		response, err := d.host("client").HTTPClient(2 * time.Second).Get("http://" + run.Node + ":8080/job")
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if err = json.NewDecoder(response.Body).Decode(&progress); err == nil && progress.Saved == progress.Resumed {
			err = fmt.Errorf("it is at %+v", progress)
		}
		return err
	})
	return progress
}

// awaitUnmounted waits until a guest's kernel has no file system but its root.
func (d *diskLab) awaitUnmounted(node string) {
	d.t.Helper()
	d.await(node+" to unmount", func() error {
		if in := d.guests[node].Run("echo /sys/fs/ext4/*"); strings.Contains(in, "/sd") {
			time.Sleep(300 * time.Millisecond)
			return fmt.Errorf("it has %s", in)
		}
		return nil
	})
}
