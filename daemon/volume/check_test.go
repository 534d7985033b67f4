package volume

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/config"
	"github.com/incumbent-ha/incumbent/lab/labtest"
)

func TestAHostFindsWhatItLacksForAVolume(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PATH", dir)
	for name, mode := range map[string]os.FileMode{"mount": 0o755, "blkid": 0o755, "take": 0o755, "hunter2": 0o644} {
		labtest.Must(t, os.WriteFile(filepath.Join(dir, name), nil, mode))
	}
	commands := func(program string) api.Volume {
		return api.Volume{Driver: api.DriverExec, Device: "/dev/not-yet", Attach: []string{program}, Detach: []string{"absent"}}
	}
	for _, test := range []struct {
		volume api.Volume
		want   string
	}{
		{commands("take"), ""},
		{commands(dir[1:] + "/take"), ""},
		{commands("hunter2"), "not found in $PATH"},
		{commands("/hunter2"), "no such file"},
		{commands(dir + "/hunter2"), "permission denied"},
		{api.Volume{Driver: api.DriverMirror}, ""},
		{api.Volume{Driver: api.DriverMirror, Filesystem: api.FilesystemExt4}, "e2fsck"},
		{api.Volume{Driver: api.DriverShared, Device: "/dev/nothing"}, "there is no /dev/nothing"},
		{api.Volume{Driver: api.DriverReservation, Device: "/dev/null"}, "not a block device"},
		{api.Volume{Driver: api.DriverGCE}, "set `gce.credentials`"},
	} {
		lacks, complete := Check(t.Context(), &test.volume, config.GCE{}, "")
		got := lacks.Worst()
		if !complete || (got.Severity == cluster.Blocking) != (test.want != "") || !strings.Contains(got.Message, test.want) || strings.Contains(got.Message, "hunter2") {
			t.Errorf("%+v gave %+v, want %q", test.volume, lacks, test.want)
		}
	}
}

func TestOnlyAReservationThatCannotBeTakenBlocks(t *testing.T) {
	for _, test := range []struct {
		held uint64
		err  error
		want cluster.Severity
	}{
		{0, nil, 0},
		{keyMark | 7, nil, 0},
		{7, nil, cluster.Blocking},
		{0, errOtherType, cluster.Blocking},
		{0, errNoReservations, cluster.Blocking},
		{0, errors.New("a unit attention"), cluster.Doubtful},
	} {
		if lacks, complete := judgeReservation(test.held, test.err); lacks.Worst().Severity != test.want || complete == (test.want == cluster.Doubtful) {
			t.Errorf("%+v gave %+v, complete: %v", test, lacks, complete)
		}
	}
}
