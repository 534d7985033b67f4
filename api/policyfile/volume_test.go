package policyfile

import (
	"strings"
	"testing"
)

func TestMistakesInAVolumeOrAColdStandby(t *testing.T) {
	const (
		good   = "volume: {driver: shared, device: /dev/sdb, path: /data"
		cloud  = "candidates: [a, b]\nvolume: {driver: gce, path: /data, disk: projects/p/regions/r/disks/d}\n"
		vm     = "projects/p/zones/r-a/instances/"
		spared = "candidates: [a, b]\ncoldStandby: {"
	)
	for text, want := range map[string]string{
		good + "}\nmode: replicated\nreplicas: 2": "line 3: volume: one disk cannot follow several replicas",
		good + "}\npartitionMode: available":      "line 3: volume: `partitionMode: available` would mount",
		good + "}\nlegacyFailover: auto":          "`legacyFailover: auto` could take the disk",
		good + "}\nmounts: [\"/a:/data\"]":        "already mounts something on /data",
		good + ", filesystem: ntfs}":              "is not ext4 or xfs",
		good + ", options: [ro]}":                 "volume.options[0]: ro would keep",
		good + ", options: [\"noatime,bind\"]}":   "is not one mount option",
		good + ", uuid: 12}":                      "is not a UUID",
		good + ", onDiskLoss: rebot}":             `did you mean "reboot"`,
		good + ", attach: [/bin/true]}":           "only with `driver: exec`",
		good + ", check: {interval: 0s}}":         "it cannot be zero",

		"volume: {device: /dev/sdb, path: /data}":                           "add `size: 20GiB`",
		"volume: {driver: shared, device: /dev/../etc/x, path: /data}":      "is not a device",
		"volume: {driver: shared, device: /dev/sdb, path: data}":            "volume.path",
		"volume: {driver: shared, device: /dev/sdb, path: /run/incumbent}":  "volume.path",
		"volume: {driver: exec, device: /dev/sdb, path: /data}":             "add `attach: [COMMAND]`",
		"volume: {driver: gce, path: /d, disk: projects/p/zones/z/disks/d}": "only a regional disk",

		cloud + "instances: {a: " + vm + "a}":                     "add `b: projects/",
		cloud + "instances: {a: " + vm + "a, b: " + vm + "a}":     "also the VM of a",
		cloud + "instances: {a: " + vm + "a, b: " + vm + "b/../}": "is not a VM",
		"instances: {a: " + vm + "a}":                             "remove it",

		cloud + "instances: {a: " + vm + "a, b: projects/p/zones/r2-a/instances/b}": "instances.b: this VM is outside the region",

		strings.Replace(cloud, "b]", "b, c]", 1) + "instances: {a: " + vm + "a, b: projects/p/zones/r-b/instances/b, c: projects/p/zones/r-c/instances/c}": "these VMs are in r-a, r-b, r-c",

		spared + "nodes: [c], start: [x], stop: [y]}":                    "list it in `candidates`",
		spared + "nodes: [a], start: [x], stop: [y]}":                    "is the first candidate",
		spared + "nodes: [b], start: [x]}":                               "give both",
		spared + "nodes: [b], start: [x], stop: [y], resetFailed: true}": "add `reset: [COMMAND]`",
		spared + "nodes: [b]}":                                           "needs each candidate's VM",
	} {
		if _, err := read("name: db\nimage: db\n" + text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\ngave %v, want %q", text, err, want)
		}
	}
}

func TestAVolumeInOtherLetterCaseGetsItsDefaults(t *testing.T) {
	policies, err := read("name: db\nimage: db\ncandidates: [A]\ninstances: {A: projects/p/zones/r-a/instances/a}\n" +
		"volume: {driver: GCE, path: /data, disk: projects/p/regions/r/disks/pg, onDiskLoss: Reboot}")
	if err != nil {
		t.Fatal(err)
	}
	if v := policies[0].Volume; v.Device != "/dev/disk/by-id/google-pg" || v.OnDiskLoss != "reboot" || v.Filesystem != "ext4" || v.Format {
		t.Errorf("got %+v", v)
	}
}
