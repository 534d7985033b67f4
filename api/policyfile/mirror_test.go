package policyfile

import (
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
)

func TestASizeMakesAMirror(t *testing.T) {
	policies, err := read("name: db\nimage: db\nvolume: {size: 0.1GiB}")
	if err != nil {
		t.Fatal(err)
	}
	if v := policies[0].Volume; !v.Mirrored() || v.Size != 103<<20 || v.RebuildAfter != api.Duration(30*time.Minute) || !v.Format {
		t.Errorf("got %+v", v)
	}
}

func TestMistakesInAMirror(t *testing.T) {
	const good = "volume: {size: 20GiB"
	for text, want := range map[string]string{
		"volume: 20GiB":                            "expected keys such as `size: ...`",
		"volume: {size: 20}":                       "write it with its unit",
		"volume: {size: 20MiB}":                    "give at least 32MiB",
		"volume: {size: 100MiB, filesystem: xfs}":  "give at least 320MiB",
		"volume: {size: 100TiB}":                   "too large",
		"volume: {driver: mirror}":                 "add `size: 20GiB`",
		good + ", driver: shared, device: /dev/a}": "only with a mirror",
		good + ", device: sdb}":                    "is not a device",
		good + ", syncRate: 50}":                   "write it with its unit",
		good + ", rebuildAfter: 1ms}":              "volume.rebuildAfter",
		good + ", options: [discard]}":             "with discard",
		good + ", options: [noatime, barrier=0]}":  "volume.options[1]",
		good + "}\npartitionMode: available":       "use strict",
		good + "}\ncandidates: [a]":                "a second candidate",

		good + ", uuid: 0b5d6a0e-52c1-4a5e-9d55-1f0c8a2b7e11}":                           "makes its own file system",
		good + "}\ncandidates: [a, b]\ncoldStandby: {nodes: [b], start: [x], stop: [y]}": "remove `coldStandby`",
	} {
		if _, err := read("name: db\nimage: db\n" + text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\ngave %v, want %q", text, err, want)
		}
	}
}

func TestOneMistakeInAMirrorDrawsOneRemedy(t *testing.T) {
	for text, want := range map[string]string{
		"volume: {size: 20GiB, driver: drbd}":              "write mirror",
		"volume: {size: 20GiB}\ncoldStandby: {nodes: [b]}": "remove `coldStandby`",
	} {
		if _, err := read("name: db\nimage: db\n" + text); err == nil || !strings.Contains(err.Error(), want) || strings.Count(err.Error(), "line ") != 1 {
			t.Errorf("%s\ngave %v, want only %q", text, err, want)
		}
	}
}
