package api

import (
	"cmp"
	"path"
	"slices"
	"strings"
)

const mebibyte = 1 << 20

// The limits of a mirror. The least sizes leave room for each file system's own tables.
const (
	leastMirror    Bytes = 32 * mebibyte
	leastXFSMirror Bytes = 320 * mebibyte
	largestMirror  Bytes = 64 << 40
)

// unsafeOnMirror would give the backing file's room away, or acknowledge writes that no disk has yet.
var unsafeOnMirror = []string{"discard", "nobarrier", "barrier=0", "barrier=none", "data=writeback"}

// Mirrored reports whether the volume is kept on two candidates' own disks.
func (v *Volume) Mirrored() bool { return v != nil && v.Driver == DriverMirror }

func (v Volume) withMirrorDefaults() Volume {
	if v.Size >= leastMirror && v.Size <= largestMirror {
		v.Size = (v.Size + mebibyte - 1) / mebibyte * mebibyte
	}
	v.RebuildAfter = cmp.Or(v.RebuildAfter, 30*minute)
	v.Format = true // The device is Incumbent's own, and blank at first.
	return v
}

func (p *Policy) checkMirror(bad *Invalid) {
	v := p.Volume
	if !v.Mirrored() {
		if slices.Contains(volumeDrivers, v.Driver) && (v.Size != 0 || v.RebuildAfter != 0 || v.SyncRate != 0) {
			bad.Add("volume", "`size`, `rebuildAfter` and `syncRate` go only with a mirror; remove them, or remove `driver`")
		}
		return
	}
	v.checkSize(bad)
	Within(bad, "volume.rebuildAfter", v.RebuildAfter, second, Duration(365*day))
	if v.SyncRate != 0 && (v.SyncRate < 256<<10 || v.SyncRate > 4<<30) {
		bad.Add("volume.syncRate", "%s a second is not from 256KiB to 4GiB; write it with its unit, like 50MiB", v.SyncRate)
	}
	if v.UUID != "" {
		bad.Add("volume.uuid", "a mirror makes its own file system, and knows it again; remove this")
	}
	for i, option := range v.Options {
		if name, _, _ := strings.Cut(option, "="); slices.Contains(unsafeOnMirror, option) || slices.Contains(unsafeOnMirror, name) {
			bad.Add(item("volume.options", i), "with %s a mirror could lose writes that it has acknowledged; remove it", option)
		}
	}
	if p.ColdStandby != nil {
		bad.Add("coldStandby", "a host that is off cannot keep a mirror's second copy; remove `coldStandby`, or use a shared disk")
	}
	if len(p.Candidates) == 1 {
		bad.Add("candidates", "a mirror keeps the data on two hosts; list a second candidate")
	}
}

func (v *Volume) checkSize(bad *Invalid) {
	least := leastMirror
	if v.Filesystem == FilesystemXFS {
		least = leastXFSMirror
	}
	switch {
	case v.Size == 0:
		bad.Add("volume", "a mirror needs a size; add `size: 20GiB`")
	case v.Size < mebibyte:
		bad.Add("volume.size", "%s is too small; write it with its unit, like 20GiB", v.Size)
	case v.Size < least:
		bad.Add("volume.size", "%s is too small for %s; give at least %s", v.Size, v.Filesystem, least)
	case v.Size > largestMirror:
		bad.Add("volume.size", "%s is too large; give at most %s", v.Size, largestMirror)
	}
}

func isDevice(name string) bool {
	return strings.HasPrefix(path.Clean(name), "/dev/") && !strings.ContainsRune(name, 0)
}
