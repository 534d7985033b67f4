package kept

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/incumbent-ha/incumbent/api"
)

const (
	// measureTimeout is for all of a listing. What is not added up by then has no size.
	measureTimeout = 10 * time.Second
	maxMeasuring   = 8
)

// errNoData is a host's path that is missing here, or is a socket, a device or a pipe.
var errNoData = errors.New("no data")

// measure adds sizes, and drops the paths that hold no data. It does not wait for a file system that hangs.
func measure(ctx context.Context, all []api.KeptData) []api.KeptData {
	ctx, cancel := context.WithTimeout(ctx, measureTimeout)
	defer cancel()
	type result struct {
		index int
		size  int64
		err   error
	}
	results, turns := make(chan result, len(all)), make(chan struct{}, maxMeasuring)
	for i, k := range all {
		go func() {
			select {
			case turns <- struct{}{}:
				size, err := diskUsage(ctx, k.Path)
				results <- result{i, size, err}
				<-turns
			case <-ctx.Done():
			}
		}()
	}
	absent := map[int]bool{}
	for range all {
		select {
		case r := <-results:
			if absent[r.index] = errors.Is(r.err, errNoData); r.err == nil {
				all[r.index].Size = &r.size
			}
		case <-ctx.Done():
		}
	}
	var kept []api.KeptData
	for i, k := range all {
		if k.Kind != api.MountBind || !absent[i] {
			kept = append(kept, k)
		}
	}
	return kept
}

// diskUsage counts as `du -x` does.
func diskUsage(ctx context.Context, path string) (int64, error) {
	info, err := os.Stat(path)
	if os.IsNotExist(err) || (err == nil && !info.IsDir() && !info.Mode().IsRegular()) {
		return 0, errNoData
	} else if err != nil {
		return 0, err
	}
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return 0, err
	}
	var size int64
	device, linked := info.Sys().(*syscall.Stat_t).Dev, map[uint64]bool{}
	err = filepath.WalkDir(path, func(name string, entry fs.DirEntry, err error) error {
		var stat syscall.Stat_t
		if err == nil {
			err = syscall.Lstat(name, &stat)
		}
		switch {
		case os.IsNotExist(err): // A running copy has just removed it.
		case err != nil:
			return err
		case stat.Dev != device && entry.IsDir():
			return fs.SkipDir
		case !linked[stat.Ino]:
			size += stat.Blocks * 512
			if stat.Nlink > 1 && !entry.IsDir() {
				linked[stat.Ino] = true
			}
		}
		return ctx.Err()
	})
	return size, err
}
