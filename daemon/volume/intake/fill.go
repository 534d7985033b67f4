package intake

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// Job is an intake, and the host's means to do it.
type Job struct {
	cluster.Intake
	// Node is this one.
	Node lease.NodeID
	// Cluster is the identity of the cluster that numbered it.
	Cluster string
	// Look says what the host has at a place.
	Look func(ctx context.Context, kind, source string) (cluster.Finding, error)
	// Image calls use with a path that has what a place's image has at its target,
	// unless that is nothing. It may unpack into scratch, an empty folder.
	Image func(ctx context.Context, place api.Place, scratch string, use func(path string) error) error
	Log   *slog.Logger
}

// Progress counts the bytes of an intake.
type Progress struct{ Copied, ToCopy atomic.Int64 }

// filler is one try at a job.
type filler struct {
	Job
	volume   Volume
	ledger   *ledger
	progress *Progress
}

// step is a filling that is to be done. Source is the host's path to copy, or empty.
type step struct {
	cluster.Filling
	source string
}

// Fill does what is left of a job, and returns once that is on disk.
func (v Volume) Fill(ctx context.Context, job Job, progress *Progress) error {
	if job.From != 0 && job.From != job.Node {
		return errors.New("the data that the volume begins with is on another node, and only that one can bring it in")
	}
	l, err := v.readLedger()
	if err != nil {
		return err
	}
	hadLedger := l.Intake != 0
	if over, err := l.begin(job.Cluster, job.ID); over || err != nil {
		return err
	}
	f := &filler{job, v, l, progress}
	if err := f.verify(ctx); err != nil {
		return err
	}
	steps, err := f.plan(ctx)
	if err != nil {
		return err
	}
	// An intake with nothing to do still outdates earlier ones. It makes no ledger, which containers might see.
	if len(steps) == 0 && hadLedger {
		return v.writeLedger(l)
	}
	if err := f.makeRoom(ctx, steps); err != nil {
		return err
	}
	for _, s := range steps {
		if err := f.fill(ctx, s); err != nil {
			_ = v.clearScratch(ctx) // Whoever has the volume next tries again.
			return fmt.Errorf("bring %v onto the volume: %w", s.Place, err)
		}
	}
	return nil
}

// verify drops the fingerprint of each folder that someone has written to since it was filled.
func (f *filler) verify(ctx context.Context) error {
	for folder, was := range f.ledger.Unserved {
		if was.Fingerprint == "" {
			continue
		}
		now, err := f.volume.tree(folder).Fingerprint(ctx)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if err != nil || now != was.Fingerprint {
			was.Fingerprint = ""
			f.ledger.Unserved[folder] = was
		}
	}
	return nil
}

func (f *filler) content(folder string) (content, error) {
	if err := checkName(folder); err != nil {
		return 0, err
	}
	hasData, err := f.volume.hasData(folder)
	return f.ledger.content(folder, hasData), err
}

// plan finds every source, and changes nothing.
func (f *filler) plan(ctx context.Context) ([]step, error) {
	var steps []step
	for _, filling := range f.Fillings {
		s := step{Filling: filling}
		has, err := f.content(s.Place.Folder)
		if err != nil {
			return nil, err
		}
		// What an inner folder has now goes with the outer one.
		if slices.ContainsFunc(steps, func(outer step) bool { return within(outer.Place.Folder, s.Place.Folder) }) {
			has = nothing
		}
		if stands(filling, has) {
			continue
		}
		if s.source, err = f.findSource(ctx, filling); err != nil {
			return nil, err
		}
		if worthFilling(filling, has, s.source) && !slices.ContainsFunc(steps, s.comesWith) {
			steps = append(steps, s)
		}
	}
	return steps, nil
}

// comesWith reports whether an outer step copies the same source to the same folder.
func (s step) comesWith(outer step) bool {
	relative, inside := api.Beneath(outer.source, s.source)
	return s.source != "" && outer.source != "" && inside && path.Join(outer.Place.Folder, relative) == s.Place.Folder
}

func (f *filler) findSource(ctx context.Context, filling cluster.Filling) (string, error) {
	if filling.Source == nil {
		return "", nil
	}
	found, err := f.Look(ctx, filling.Source.Kind, filling.Source.Source)
	if err != nil {
		return "", fmt.Errorf("look for %v: %w", filling.Source, err)
	}
	source, err := sourceOf(filling, found)
	if source == "" {
		return "", err
	}
	// A runtime follows a link at the top too.
	return filepath.EvalSymlinks(source)
}

// makeRoom deletes what earlier tries copied in vain, and sees that the host's data fits.
func (f *filler) makeRoom(ctx context.Context, steps []step) error {
	if err := f.volume.clearScratch(ctx); err != nil {
		return err
	}
	var sources []Tree
	for _, s := range steps {
		folder := s.Place.Folder
		if has, err := f.content(folder); err != nil {
			return err
		} else if has == stale {
			if err := f.empty(ctx, folder, has); err != nil {
				return err
			}
		}
		if s.source != "" {
			sources = append(sources, treeFor(folder, s.source))
		}
	}
	return f.expect(ctx, sources...)
}

// expect adds to what is to be copied, if the volume has room for it.
func (f *filler) expect(ctx context.Context, sources ...Tree) error {
	// XFS counts the room of deleted files as free only once it has dealt with them.
	if err := f.volume.sync(); err != nil {
		return err
	}
	var space unix.Statfs_t
	if err := unix.Statfs(string(f.volume), &space); err != nil {
		return err
	}
	var need footprint
	for _, source := range sources {
		if err := need.add(ctx, source, space.Bsize); err != nil {
			return err
		}
	}
	if free := int64(space.Bavail) * space.Bsize; need.room > free {
		return fmt.Errorf("the data takes %s and the volume has %s free; raise a mirror's `size`, use a larger disk, or make room on it", mebibytes(need.room), mebibytes(free))
	}
	if need.inodes > int64(space.Ffree) {
		return fmt.Errorf("the data has %d files and the volume has room for %d; raise a mirror's `size`, use a larger disk, or make room on it", need.inodes, space.Ffree)
	}
	f.progress.ToCopy.Add(need.bytes)
	return nil
}

func mebibytes(bytes int64) string { return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20)) }

// fill changes a folder only once its new content is whole and on disk, and only
// while the ledger on disk says that it is not whole. So after a crash at any
// point, the folder is as it was, or is whole, or is never served.
func (f *filler) fill(ctx context.Context, s step) error {
	folder, v := s.Place.Folder, f.volume
	has, err := f.content(folder)
	if err != nil || stands(s.Filling, has) || !worthFilling(s.Filling, has, s.source) {
		return err
	}
	built, err := f.build(ctx, s)
	if err != nil {
		return err
	}
	if err := f.empty(ctx, folder, has); err != nil {
		return err
	}
	if err := v.makeFolders(path.Dir(folder), 0o755); err != nil {
		return err
	}
	if err := move(folder, built, v.path(folder)); err != nil {
		return err
	}
	if err := errors.Join(v.clearScratch(ctx), v.sync()); err != nil {
		return err
	}
	if s.source != "" {
		f.Log.Info("data is copied onto the volume, and the original stays", "original", s.source, "folder", folder)
	}
	return f.noteWhole(ctx, folder)
}

// build makes a folder's new content in the scratch folder, and returns its path.
func (f *filler) build(ctx context.Context, s step) (string, error) {
	image := path.Join(scratchFolder, "image")
	built := f.volume.path(path.Join(scratchFolder, "copy"))
	if err := f.makeScratch(image); err != nil {
		return "", err
	}
	copyFrom := func(source Tree) error {
		return source.Copy(ctx, built, func(bytes int64) { f.progress.Copied.Add(bytes) })
	}
	if s.source != "" {
		return built, copyFrom(treeFor(s.Place.Folder, s.source))
	}
	if s.Place.Kind == api.PlaceDisk {
		return built, errors.Join(os.Mkdir(built, 0o700), copyAttributesOf(string(f.volume), built))
	}
	inImage := false
	err := f.Image(ctx, s.Place, f.volume.path(image), func(at string) error {
		inImage = true
		if err := f.expect(ctx, Tree{Path: at}); err != nil {
			return err
		}
		return copyFrom(Tree{Path: at})
	})
	if err != nil || inImage {
		return built, err
	}
	return built, errors.Join(os.Mkdir(built, 0o700), os.Chown(built, 0, 0), unix.Chmod(built, 0o755))
}

// makeScratch keeps the volume's root from handing a default ACL down to the copies.
func (f *filler) makeScratch(inner string) error {
	if err := f.volume.makeFolders(scratchFolder, 0o700); err != nil {
		return err
	}
	err := unix.Removexattr(f.volume.path(scratchFolder), "system.posix_acl_default")
	if err != nil && !errors.Is(err, unix.ENODATA) && !errors.Is(err, unix.ENOTSUP) {
		return err
	}
	return f.volume.makeFolders(inner, 0o700)
}

// empty notes that a folder is not whole, and then clears it. All that is not
// known to be a copy is set aside.
func (f *filler) empty(ctx context.Context, folder string, has content) error {
	maps.DeleteFunc(f.ledger.Unserved, func(inner string, _ filled) bool { return within(folder, inner) })
	f.ledger.Unserved[folder] = filled{}
	if err := f.volume.writeLedger(f.ledger); err != nil {
		return err
	}
	hasData, err := f.volume.hasData(folder)
	if err != nil {
		return err
	}
	if !hasData || has == stale || has == inherited {
		return f.volume.tree(folder).Remove(ctx)
	}
	aside, err := f.volume.setAside(folder, f.ID)
	if err == nil {
		f.Log.Warn("the volume had other data in a folder, which is set aside on it", "folder", folder, "aside", aside)
	}
	return err
}

// noteWhole also renews the fingerprints of the folders that this one lies in.
func (f *filler) noteWhole(ctx context.Context, folder string) error {
	f.ledger.Unserved[folder] = filled{Intake: f.ID, Whole: true}
	for outer, entry := range f.ledger.Unserved {
		if outer != folder && (!within(outer, folder) || entry.Fingerprint == "") {
			continue
		}
		var err error
		if entry.Fingerprint, err = f.volume.tree(outer).Fingerprint(ctx); err != nil {
			return err
		}
		f.ledger.Unserved[outer] = entry
	}
	return f.volume.writeLedger(f.ledger)
}
