package cluster

import (
	"os"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
)

var (
	mountsOne = &api.Policy{Project: &api.Project{Services: []api.Service{{
		Mounts: []api.Mount{{Kind: api.MountBind, Source: api.CarriedSource("0"), ReadOnly: true}},
	}}}}
	sampleFiles = api.Carried{
		{Path: "0", Kind: api.CarriedFolder, Mode: 0o750, UID: 1000, GID: 100},
		{Path: "0/key", Kind: api.CarriedRegular, Mode: 0o400, Content: []byte("\x00\xff")},
		{Path: "0/link", Kind: api.CarriedLink, Mode: 0o777, Content: []byte("/etc")},
	}
)

func TestFilesPackedByAnEarlierReleaseOpen(t *testing.T) {
	sample, err := os.ReadFile("testdata/carried-v1.json.gz")
	if err != nil {
		t.Fatal(err)
	}
	if files, err := UnpackCarried(sample, mountsOne); err != nil || !files.Equal(sampleFiles) {
		t.Errorf("got %+v, %v", files, err)
	}
	if _, err := UnpackCarried(sample[:len(sample)-1], mountsOne); err == nil {
		t.Error("a cut pack was opened")
	}
}

func TestFilesThatCouldLeadOutAreRefused(t *testing.T) {
	for want, f := range map[string]api.CarriedFile{
		"no plain relative path":  {Path: "0/../../x", Kind: api.CarriedRegular},
		"not in a folder":         {Path: "0/link/passwd", Kind: api.CarriedRegular},
		"twice":                   {Path: "0/link", Kind: api.CarriedRegular},
		"link outside any folder": {Path: "1", Kind: api.CarriedLink, Content: []byte("/")},
		"leads to no path":        {Path: "0/x", Kind: api.CarriedLink},
		"not a file":              {Path: "1", Kind: "device"},
		"more than permissions":   {Path: "1", Kind: api.CarriedRegular, Mode: 0o4755},
		"over the limit":          {Path: "1", Kind: api.CarriedRegular, Content: make([]byte, api.MaxCarriedSize)},
	} {
		packed, _ := PackCarried(append(sampleFiles[:3:3], f))
		if _, err := UnpackCarried(packed, mountsOne); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", f.Path, err, want)
		}
	}
}
