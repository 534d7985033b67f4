package drbd

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/agent/mirror"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

// keptDirs has a note of volume 2 for the policy db, and an image of 32 MiB under each name for the volume given.
func keptDirs(t *testing.T, images map[string]uint64) Dirs {
	dirs := DirsOf(t.TempDir(), t.TempDir())
	book := dirs.notebook("db")
	err := errors.Join(os.MkdirAll(dirs.Data, 0o700), book.save(mirror.Note{Volume: 2}))
	for name, volume := range images {
		h, path := headerFor(volume, 32*mib), filepath.Join(dirs.Data, name)
		err = errors.Join(err, os.WriteFile(path, frameFixed(imageMagic, h), 0o600), os.Truncate(path, h.DataAt+32*mib))
	}
	if err != nil {
		t.Fatal(err)
	}
	return dirs
}

func TestASurveyFindsTheKeptMirrorOrWhatHasBecomeOfIt(t *testing.T) {
	for unfit, c := range map[string]struct {
		images map[string]uint64
		device string
		volume uint64
	}{
		"":                             {map[string]uint64{"db.img": 2}, "", 2},
		"db.img is missing":            {map[string]uint64{"web.img": 2}, "", 0},
		"swapped for another volume's": {map[string]uint64{"db.img": 4}, "", 4},
		"is damaged":                   {map[string]uint64{"db.img": 0}, "", 0},
		"no block device /dev/null":    {nil, "/dev/null", 0},
	} {
		got, err := Survey(t.Context(), keptDirs(t, c.images), "db", &api.Volume{Device: c.device})
		if err != nil || got.Volume != c.volume || !strings.Contains(got.Unfit, unfit) || (unfit == "") != (got.Unfit == "") {
			t.Errorf("%q: got %+v, %v", unfit, got, err)
		}
		if (got.Missing != 0) != (unfit != "") {
			t.Errorf("%q: the noted volume is taken for missing: %+v", unfit, got)
		}
		if c.volume != 0 && (got.Size != 32*mib || got.Capacity < got.Size) {
			t.Errorf("%q: got %+v", unfit, got)
		}
	}
}

func TestOnlyAMirrorThatNoPolicyMayNeedIsRemoved(t *testing.T) {
	dirs := keptDirs(t, map[string]uint64{"web.img": 4, "web.20300101T000000.000Z.img": 6, "old.img": 8})
	manifests := []*cluster.Manifest{
		{Policy: api.Policy{Name: "web", Volume: &api.Volume{Driver: api.DriverMirror}}},
		{Policy: api.Policy{Name: "old", Volume: &api.Volume{Driver: api.DriverMirror}}, Deleted: true},
	}
	listed, err := Listed(dirs, "")
	if err != nil || len(listed) != 4 {
		t.Fatalf("got %+v, %v", listed, err)
	}
	for _, k := range append(listed, api.KeptData{Source: "mirror:../mirrors/web.img"}) {
		if err := RemoveListed(dirs, k.Source, manifests); (err != nil) != strings.HasSuffix(k.Source, "web.img") {
			t.Errorf("removing %s gave %v", k.Source, err)
		}
	}
	if left, _ := filepath.Glob(dirs.Data + "/*"); !slices.Equal(left, []string{dirs.Data + "/web.img"}) {
		t.Errorf("left are %q", left)
	}
}
