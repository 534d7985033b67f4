package containers

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

func TestCarriedFilesAreThoseOfOneWorkload(t *testing.T) {
	parent := filepath.Join(t.TempDir(), "carried")
	unpack := func(workload string, files api.Carried) (string, error) {
		m := &cluster.Manifest{Workload: workload, Policy: api.Policy{Name: "web", Project: &api.Project{}}}
		if files != nil {
			m.Policy.Project.Services = []api.Service{{Mounts: []api.Mount{{Kind: api.MountBind, Source: api.CarriedSource("0"), ReadOnly: true}}}}
		}
		packed, _ := cluster.PackCarried(files)
		return unpackCarried(parent, m, map[string]string{cluster.CarriedSecret("web"): string(packed)})
	}
	file := api.CarriedFile{Path: "0", Kind: api.CarriedRegular, Mode: 0o666, UID: uint32(os.Getuid()), GID: uint32(os.Getgid())}
	dir, err := unpack("a", api.Carried{file})
	if info, statErr := os.Stat(filepath.Join(dir, "0")); err != nil || statErr != nil || info.Mode() != 0o666 {
		t.Fatalf("got %v, %v, %v", info, err, statErr)
	}
	tooLong := file
	tooLong.Path = strings.Repeat("x", 300)
	for range 2 {
		if _, err := unpack("b", api.Carried{file, tooLong}); err == nil {
			t.Error("half of the files were taken for all")
		}
	}
	if _, err := unpack("c", nil); err != nil {
		t.Fatal(err)
	}
	if _, err := os.Stat(parent); !os.IsNotExist(err) {
		t.Errorf("the files outlive the workloads that had them (%v)", err)
	}
}

func TestAMountPointIsNeverMadeThroughALinkThatLeadsOut(t *testing.T) {
	dir, outside := t.TempDir(), t.TempDir()
	if err := os.Symlink(outside, filepath.Join(dir, "out")); err != nil {
		t.Fatal(err)
	}
	folder := api.Mount{Source: dir, Target: "/app"}
	err := makeMountPoints(folder, []api.Mount{folder, {Kind: api.MountVolume, Target: "/app/out/data"}})
	if made, _ := os.ReadDir(outside); err == nil || len(made) > 0 {
		t.Errorf("got %v, and %v outside", err, made)
	}
}
