package volume

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/volume/intake"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

const missing = "(missing)"

func mountedRig(t *testing.T) *rig {
	r := newRig(t, small, ext4)
	r.must(r.up())
	return r
}

// source makes a folder of the host that has the file "row".
func (r *rig) source(row string) string {
	dir := r.t.TempDir()
	r.must(os.WriteFile(dir+"/row", []byte(row), 0o600))
	return dir
}

func (r *rig) put(name, content string) {
	r.must(errors.Join(os.MkdirAll(filepath.Dir(r.file(name)), 0o755), os.WriteFile(r.file(name), []byte(content), 0o600)))
}

func fromImage(folder string) cluster.Filling {
	if folder == "." {
		return cluster.Filling{Place: api.Place{Kind: api.PlaceDisk, Folder: folder}}
	}
	return cluster.Filling{Place: api.Place{Kind: api.MountVolume, Folder: folder}}
}

func from(source, folder string) cluster.Filling {
	f := fromImage(folder)
	f.Source = &api.Place{Kind: api.MountBind, Source: source}
	return f
}

func replacing(f cluster.Filling) cluster.Filling {
	f.Replace = true
	return f
}

// job has an image with the row "image" at every target.
func (r *rig) job(id uint64, fillings ...cluster.Filling) intake.Job {
	return intake.Job{
		Intake: cluster.Intake{ID: id, Fillings: fillings}, Cluster: "first", Log: slog.New(slog.DiscardHandler),
		Look: func(_ context.Context, _, source string) (cluster.Finding, error) {
			_, err := os.Stat(source)
			return cluster.Finding{Exists: err == nil, HasData: err == nil, Path: source}, nil
		},
		Image: func(_ context.Context, _ api.Place, _ string, use func(string) error) error {
			return use(r.source("image"))
		},
	}
}

func (r *rig) fill(id uint64, fillings ...cluster.Filling) {
	r.t.Helper()
	r.must(r.Fill(r.t.Context(), "db", "", r.job(id, fillings...)))
}

func (r *rig) release(folders ...string) error { return r.Release(r.t.Context(), "db", "", folders) }

func (r *rig) powerCut() {
	r.t.Helper()
	r.Discard("db")
	r.must(errors.Join(r.down(), r.up()))
}

func (r *rig) has(name, want string) {
	r.t.Helper()
	got, err := os.ReadFile(r.file(name))
	if os.IsNotExist(err) {
		got = []byte(missing)
	}
	if string(got) != want {
		r.t.Errorf("%s has %q (%v), want %q", name, got, err, want)
	}
}

// hasAside compares the rows that have been set aside from a folder.
func (r *rig) hasAside(folder string, want ...string) {
	r.t.Helper()
	files, _ := filepath.Glob(r.file(".incumbent/replaced/*/" + folder + "/row"))
	var got []string
	for _, file := range files {
		row, _ := os.ReadFile(file)
		got = append(got, string(row))
	}
	if !slices.Equal(got, want) {
		r.t.Errorf("%q were set aside, want %q", got, want)
	}
}

func (r *rig) hasOnlyItsOwn() {
	r.t.Helper()
	if names, _ := filepath.Glob(r.file("*")); !slices.Equal(names, []string{r.file(intake.CheckFile), r.file("lost+found")}) {
		r.t.Errorf("the volume has %q", names)
	}
}

// eachFolder runs a test for a place's own folder, and for volume.path.
func eachFolder(t *testing.T, test func(r *rig, folder string)) {
	for name, folder := range map[string]string{"a folder": "volumes/db", "the root": "."} {
		t.Run(name, func(t *testing.T) { test(mountedRig(t), folder) })
	}
}

func TestOnlyACopyThatNobodyHasTouchedIsEverDeleted(t *testing.T) {
	eachFolder(t, func(r *rig, folder string) {
		row := folder + "/row"
		r.fill(1, from(r.source("one"), folder))
		r.powerCut()
		r.fill(1, replacing(from(r.source("the same intake"), folder)))
		r.has(row, "one")
		r.fill(2, from(r.source("two"), folder))
		r.has(row, "two")
		r.hasAside(folder)

		r.put(row, "by hand")
		r.fill(3, from(r.source("three"), folder))
		r.has(row, "by hand")
		r.fill(4, replacing(from(r.source("four"), folder)))
		r.must(r.release(folder))
		r.powerCut()
		r.fill(5, from(r.source("five"), folder))
		r.has(row, "four")
		r.fill(6, replacing(from(r.source("six"), folder)))
		r.has(row, "six")
		r.hasAside(folder, "by hand", "four")
	})
}

func TestAnIntakeThatWasServedFromIsNeverDoneAgain(t *testing.T) {
	eachFolder(t, func(r *rig, folder string) {
		old := replacing(from(r.source("old"), folder))
		r.fill(5, old)
		r.must(r.release(folder))
		r.powerCut()
		r.put(folder+"/row", "new")
		r.fill(5, old)
		r.fill(7, fromImage(folder))
		wantError(t, r.Fill(t.Context(), "db", "", r.job(6, old)), "newer version of the policy")
		r.has(folder+"/row", "new")

		anew := r.job(5, old)
		anew.Cluster = "second"
		r.must(r.Fill(t.Context(), "db", "", anew))
		r.has(folder+"/row", "old")
		r.hasAside(folder, "new")
	})
}

func TestAFolderIsCopiedAgainIfItsSourceMayHaveBeenServedFrom(t *testing.T) {
	r := mountedRig(t)
	r.put("a/row", "served")
	r.fill(1, from(r.source("early"), "b"))
	r.must(r.release("a"))
	r.fill(1, from(r.source("late"), "b"))
	r.has("b/row", "late")
}

// tripwire is a context that calls trip when it is asked for the given time whether it has ended.
type tripwire struct {
	context.Context
	left int
	trip func()
}

func (c *tripwire) Err() error {
	if c.left--; c.left == 0 {
		c.trip()
	}
	return c.Context.Err()
}

func TestAFillThatIsCutShortAnywhereIsNeverServedAndLosesNothing(t *testing.T) {
	eachFolder(t, func(r *rig, folder string) {
		source := r.source("new")
		r.must(os.WriteFile(source+"/second", []byte("new"), 0o600))
		filling := replacing(from(source, folder))
		for point, tripped := 1, true; tripped; point++ {
			// Each try is a newer intake, over data that has been served.
			id, old := uint64(point), fmt.Sprint("old ", point)
			r.must(os.RemoveAll(r.file(".incumbent/replaced")))
			r.put(folder+"/row", old)
			r.put(folder+"/second", old)
			r.Flush("db")
			ctx, cancel := context.WithCancel(t.Context())
			wire := &tripwire{Context: ctx, left: point, trip: func() {
				// The worst case is that all changes so far have reached the disk, and no more will.
				r.Flush("db")
				r.Discard("db")
				r.volume("db").shutDown()
				cancel()
			}}
			err := r.Fill(wire, "db", "", r.job(id, filling))
			if tripped = wire.left <= 0; tripped == (err == nil) {
				r.t.Fatalf("cut at %d: %v, and the fill gave %v", point, tripped, err)
			}
			cancel()
			r.powerCut()
			if row, _ := os.ReadFile(r.file(folder + "/row")); string(row) == old {
				r.has(folder+"/second", old)
			} else if tripped && r.release(folder) == nil {
				r.t.Fatalf("cut at %d, the folder is served with the row %q", point, row)
			}
			r.fill(id, filling)
			r.must(r.release(folder))
			r.has(folder+"/row", "new")
			r.has(folder+"/second", "new")
			r.has(".incumbent/staging", missing)
			if kept, _ := filepath.Glob(r.file(".incumbent/replaced/*/" + folder + "/row")); len(kept) == 0 {
				r.t.Fatalf("cut at %d, the old data is gone", point)
			}
		}
	})
}

func TestTheRootTakesItsSourcesOwnerAndItsInnerFolders(t *testing.T) {
	r := mountedRig(t)
	r.fill(1, fromImage("."))
	r.fill(2, from("/no/such/folder", "."))
	r.must(r.release("."))
	r.hasOnlyItsOwn()

	outer := r.source("outer")
	for _, name := range []string{"hidden", "kept", "same", "lost+found", ".incumbent"} {
		r.must(errors.Join(os.Mkdir(outer+"/"+name, 0o700), os.Link(outer+"/row", outer+"/"+name+"/row")))
	}
	r.must(errors.Join(os.Mkdir(outer+"/empty", 0o700), os.Chown(outer, 70, 71), os.Chmod(outer, 0o750)))
	fillings := []cluster.Filling{
		from(outer, "."), from(r.source("inner"), "hidden"), fromImage("kept"), from(outer+"/same", "same"), fromImage("empty"), fromImage("deep/down"),
	}
	for id := range uint64(2) {
		r.fill(3+id, fillings...)
		for folder, row := range map[string]string{
			".": "outer", "hidden": "inner", "kept": "outer", "same": "outer", "empty": "image", "deep/down": "image", "lost+found": missing, ".incumbent": missing,
		} {
			r.has(folder+"/row", row)
		}
		r.has(".incumbent/replaced", missing)
	}
	var root, row unix.Stat_t
	r.must(errors.Join(unix.Stat(r.file(""), &root), unix.Stat(r.file("same/row"), &row)))
	if root.Uid != 70 || root.Gid != 71 || root.Mode&0o7777 != 0o750 || row.Nlink != 3 {
		t.Errorf("the root is %d:%d %o, and a row has %d names", root.Uid, root.Gid, root.Mode, row.Nlink)
	}
}

func TestOnlyTheNodeThatHasTheDataBringsItIn(t *testing.T) {
	r := mountedRig(t)
	job := r.job(1, fromImage("db"))
	job.From, job.Node = 1, 2
	wantError(t, r.Fill(t.Context(), "db", "", job), "on another node")
	r.hasOnlyItsOwn()
	job.Node = 1
	r.must(r.Fill(t.Context(), "db", "", job))
	r.has("db/row", "image")
}

func TestAMissingFolderIsNeverMadeEmpty(t *testing.T) {
	r := mountedRig(t)
	wantError(t, r.release(".", "volumes/db"), "lacks the data")
	r.hasOnlyItsOwn()
}

func TestNoLinkOnTheVolumeLeadsOutOfIt(t *testing.T) {
	r, outside := mountedRig(t), t.TempDir()
	r.must(errors.Join(os.Mkdir(outside+"/staging", 0o700), os.WriteFile(outside+"/file", []byte("the host's"), 0o600)))
	before := r.describe(outside)
	r.put("app/real/row", "row")
	r.must(errors.Join(
		os.Symlink("real", r.file("app/current")), os.Symlink(outside, r.file("app/absolute")),
		os.Symlink("../..", r.file("app/relative")), os.Symlink(outside, r.file(".incumbent")),
	))
	r.must(r.release("app", "app/current"))
	for _, folder := range []string{"app/absolute", "app/absolute/file", "app/relative"} {
		wantError(t, r.release(folder), "symbolic link")
	}
	wantError(t, r.Fill(t.Context(), "db", "", r.job(1, fromImage("db"))), "must be a folder")

	r.must(errors.Join(os.Remove(r.file(".incumbent")), os.Mkdir(r.file(".incumbent"), 0o700), os.Symlink(outside+"/file", r.file(".incumbent/intake.json.new"))))
	wantError(t, r.Fill(t.Context(), "db", "", r.job(1, fromImage("app/absolute/db"))), "must be a folder")
	wantError(t, r.Fill(t.Context(), "db", "", r.job(1, fromImage("../db"))), "cannot keep data")
	r.fill(1, fromImage("db"))
	if now := r.describe(outside); now != before {
		t.Errorf("the host's folder became\n%swas\n%s", now, before)
	}
}
