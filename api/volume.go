package api

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
)

// Volume is a block device that only the holder has.
type Volume struct {
	// Size is that of DriverMirror's volume.
	Size   Bytes  `json:"size,omitempty" file:"nonzero"`
	Driver string `json:"driver,omitempty"`
	Device string `json:"device,omitempty"`
	// RebuildAfter is how long one of a mirror's two nodes may be gone before another is filled.
	RebuildAfter Duration `json:"rebuildAfter,omitempty" file:"nonzero"`
	// SyncRate is the most that a resync copies in a second.
	SyncRate Bytes `json:"syncRate,omitempty" file:"nonzero"`
	// Path is where the containers have it. Service narrows that to one of a Compose project's.
	// With no Path, the volume carries every writable place.
	Path    string `json:"path,omitempty"`
	Service string `json:"service,omitempty"`
	// From is the node whose data is brought onto the volume when it is first used.
	From string `json:"from,omitempty"`

	Filesystem string   `json:"filesystem,omitempty"`
	UUID       string   `json:"uuid,omitempty"`
	Options    []string `json:"options,omitempty"`
	// Format allows a file system to be made on a blank disk.
	Format bool `json:"format,omitempty"`

	// Disk is the regional disk of DriverGCE.
	Disk string `json:"disk,omitempty"`
	// Attach and Detach are the commands of DriverExec.
	Attach []string `json:"attach,omitempty"`
	Detach []string `json:"detach,omitempty"`

	AttachTimeout Duration  `json:"attachTimeout,omitempty" file:"nonzero"`
	DeviceTimeout Duration  `json:"deviceTimeout,omitempty" file:"nonzero"`
	Check         DiskCheck `json:"check,omitzero"`
	OnDiskLoss    string    `json:"onDiskLoss,omitempty"`
}

// DiskCheck is how the holder sees that its disk takes writes.
type DiskCheck struct {
	Interval         Duration `json:"interval,omitempty" file:"nonzero"`
	Timeout          Duration `json:"timeout,omitempty" file:"nonzero"`
	FailureThreshold int      `json:"failureThreshold,omitempty" file:"nonzero"`
}

// The values of Volume's enumerated fields.
const (
	DriverMirror      = "mirror"
	DriverReservation = "reservation"
	DriverGCE         = "gce"
	DriverExec        = "exec"
	DriverShared      = "shared"

	FilesystemExt4 = "ext4"
	FilesystemXFS  = "xfs"

	LossRelease  = "release"
	LossReboot   = "reboot"
	LossPoweroff = "poweroff"
)

// NodeState is how far a node is from serving a policy that has a volume.
type NodeState string

// The states of a node.
const (
	NodeDown     NodeState = "down"
	NodeStarting NodeState = "starting"
	// NodeWaitingForDisk lacks only the disk: it is a standby, or is attaching it.
	NodeWaitingForDisk NodeState = "waiting_for_disk"
	NodeRunning        NodeState = "running"
)

// Recovery is what a policy's intervals and thresholds add up to: the time from
// a fault until another copy is found ready, less that copy's own start.
type Recovery struct {
	HostLoss     Duration `json:"hostLoss"`
	DiskLoss     Duration `json:"diskLoss"`
	ProbeFailure Duration `json:"probeFailure"`
	// Attach is what the holder took to get the disk. The others include it.
	Attach Duration `json:"attach"`
	// NoSuccessor is true while no second node has a mirror's data. The times hold only once one does.
	NoSuccessor bool `json:"noSuccessor,omitempty"`
}

// UnfencedWarning goes with CodeDiskUnfenced.
const UnfencedWarning = "`driver: shared` has no fence at the storage, so a holder that was paused or cannot unmount " +
	"may still write to the disk and ruin it; use reservation, gce or exec if you can"

const (
	gceProject = `projects/[a-z0-9][a-z0-9.:-]{0,99}`
	gceName    = `[a-z][a-z0-9-]{0,62}`
)

var (
	regionalDisk = lazyPattern(`^` + gceProject + `/regions/` + gceName + `/disks/` + gceName + `$`)
	gceInstance  = lazyPattern(`^` + gceProject + `/zones/` + gceName + `/instances/` + gceName + `$`)
	mountOption  = regexp.MustCompile(`^[a-z][a-z0-9_]*(=[A-Za-z0-9_.:/-]+)?$`)
	uuidText     = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

	volumeDrivers = []string{DriverMirror, DriverReservation, DriverGCE, DriverExec, DriverShared}

	// unsafeOptions mount something else than the disk, or hide its failure.
	unsafeOptions = strings.Fields("ro bind rbind move remount loop offset sizelimit nofail helper noload norecovery errors")
)

func (v Volume) withDefaults() Volume {
	v.Driver, v.UUID, v.From = strings.ToLower(v.Driver), strings.ToLower(v.UUID), strings.ToLower(v.From)
	if v.Driver == "" && v.Size != 0 {
		v.Driver = DriverMirror
	}
	if v.Mirrored() {
		v = v.withMirrorDefaults()
	}
	if v.Driver == DriverGCE && v.Disk != "" {
		v.Device = cmp.Or(v.Device, "/dev/disk/by-id/google-"+path.Base(v.Disk))
	}
	v.Filesystem = lowerOr(v.Filesystem, FilesystemExt4)
	v.OnDiskLoss = lowerOr(v.OnDiskLoss, LossRelease)
	v.AttachTimeout = cmp.Or(v.AttachTimeout, 5*minute)
	v.DeviceTimeout = cmp.Or(v.DeviceTimeout, 15*second)
	v.Check.Interval = cmp.Or(v.Check.Interval, second)
	v.Check.Timeout = cmp.Or(v.Check.Timeout, 10*second)
	v.Check.FailureThreshold = cmp.Or(v.Check.FailureThreshold, 3)
	return v
}

func (p *Policy) checkVolume(bad *Invalid) {
	v := p.Volume
	if v == nil {
		return
	}
	switch {
	case p.Mode == ModeReplicated:
		bad.Add("volume", "one disk cannot follow several replicas; use `mode: failover`")
	case p.PartitionMode == PartitionAvailable:
		bad.Add("volume", "`partitionMode: available` would mount the disk on both sides of a split; use strict")
	case p.LegacyFailover == LegacyAuto:
		bad.Add("volume", "`legacyFailover: auto` could take the disk from a copy that still runs; use manual")
	case p.Adopt != "" && v.Path != "":
		bad.Add("volume.path", "an adopted container keeps its own mounts; remove `path`, and the volume carries them")
	}
	if v.From != "" {
		bad.Check("volume.from", CheckNodeName(v.From))
	}
	v.checkDriver(bad)
	p.checkMirror(bad)
	v.checkFilesystem(bad)
	p.checkVolumePath(bad)
	bad.OneOf("volume.onDiskLoss", v.OnDiskLoss, LossRelease, LossReboot, LossPoweroff)
	Within(bad, "volume.attachTimeout", v.AttachTimeout, second, 60*minute)
	Within(bad, "volume.deviceTimeout", v.DeviceTimeout, 10*millisecond, 60*minute)
	Within(bad, "volume.check.interval", v.Check.Interval, 10*millisecond, 60*minute)
	Within(bad, "volume.check.timeout", v.Check.Timeout, 10*millisecond, 10*minute)
	Within(bad, "volume.check.failureThreshold", v.Check.FailureThreshold, 1, 1000)
}

func (v *Volume) checkDriver(bad *Invalid) {
	if v.Driver == "" {
		bad.Add("volume", "add `size: 20GiB` to keep it on two hosts' own disks or, for a shared disk, `driver:` with reservation, gce, exec or shared")
		return
	}
	if bad.OneOf("volume.driver", v.Driver, volumeDrivers...); !slices.Contains(volumeDrivers, v.Driver) {
		return // What else is wrong depends on the driver that was meant.
	}
	switch {
	case v.Driver == DriverGCE && !regionalDisk().MatchString(v.Disk):
		bad.Add("volume.disk", "only a regional disk can be force-attached; write projects/PROJECT/regions/REGION/disks/NAME")
	case v.Driver != DriverGCE && v.Disk != "":
		bad.Add("volume.disk", "this goes only with `driver: gce`; a block device goes in `device`")
	case v.Mirrored() && v.Device == "": // It is kept in a file.
	case !isDevice(v.Device):
		bad.Add("volume.device", "%q is not a device; give a name that every candidate has, like /dev/disk/by-id/wwn-0x1", v.Device)
	}
	if v.Driver == DriverExec && len(v.Attach) == 0 {
		bad.Add("volume", "`driver: exec` needs the command that fences and attaches; add `attach: [COMMAND]`")
	} else if v.Driver != DriverExec && len(v.Attach)+len(v.Detach) > 0 {
		bad.Add("volume", "`attach` and `detach` go only with `driver: exec`; remove them")
	}
	checkArguments(bad, "volume.attach", v.Attach)
	checkArguments(bad, "volume.detach", v.Detach)
}

func (v *Volume) checkFilesystem(bad *Invalid) {
	bad.OneOf("volume.filesystem", v.Filesystem, FilesystemExt4, FilesystemXFS)
	if v.UUID != "" && !uuidText.MatchString(v.UUID) {
		bad.Add("volume.uuid", "%q is not a UUID; `blkid DEVICE` prints it", v.UUID)
	}
	for i, option := range v.Options {
		if name, _, _ := strings.Cut(option, "="); !mountOption.MatchString(option) {
			bad.Add(item("volume.options", i), "%q is not one mount option; write a list like [noatime, commit=1]", option)
		} else if slices.Contains(unsafeOptions, name) {
			bad.Add(item("volume.options", i), "%s would keep the disk from being mounted and checked for writes; remove it", name)
		}
	}
}

func (p *Policy) checkVolumePath(bad *Invalid) {
	v := p.Volume
	if v.Path == "" {
		if v.Service != "" {
			bad.Add("volume.service", "with no `path` the volume carries the data of every service; remove this, or add `path`")
		}
		return
	}
	at := path.Clean(v.Path)
	if !path.IsAbs(at) || at == "/" || strings.HasPrefix(at+"/", LeaseDir+"/") || strings.ContainsRune(at, 0) {
		bad.Add("volume.path", "%q is not a folder that the disk can be mounted on; write it like /data", v.Path)
		return
	}
	p.checkService(bad, "volume.service", v.Service)
	project, err := p.Containers()
	if err != nil {
		return // told elsewhere, or the Compose file is yet to be read
	}
	served := slices.DeleteFunc(project.Services, func(s Service) bool { return !v.Serves(s.Name) })
	if len(served) == 0 && p.Compose != "" {
		bad.Add("volume.service", "the project has no service %q; name one of its own", v.Service)
	}
	for _, s := range served {
		if slices.ContainsFunc(s.Mounts, func(m Mount) bool { return m.Target == at }) {
			bad.Add("volume.path", "%s already mounts something on %s; remove `path`, and the volume carries that mount with its data", s.Name, at)
		}
	}
}

// Serves reports whether a service of the policy has the volume at its Path.
func (v *Volume) Serves(service string) bool {
	return v != nil && v.Path != "" && (v.Service == "" || v.Service == service)
}

// Progress says how much of some data has been copied.
func Progress(copied, total int64) string {
	return fmt.Sprintf("%d%% of %.1f MiB", min(100, 100*copied/max(total, 1)), float64(total)/mebibyte)
}

// Fence says what keeps a former holder from writing to the volume.
func (v *Volume) Fence() string {
	switch v.Driver {
	case DriverMirror:
		return "the voters' record: a holder that loses its peer acknowledges no write until a majority has saved that"
	case DriverReservation:
		return "a persistent reservation"
	case DriverGCE:
		return "Compute Engine's force-attach"
	case DriverExec:
		return "your own `attach` command, which Incumbent cannot check: unless it cuts the other hosts off, the disk is unfenced"
	}
	return "none"
}
