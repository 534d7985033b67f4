package runtimes

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/incumbent-ha/incumbent/internal/durable"
)

// The folders of users' data and logs. Docker has its own.
const (
	volumesFolder = "volumes"
	tiedFolder    = "unnamed-volumes"
	logsFolder    = "logs"
)

var userFolders = []string{volumesFolder, tiedFolder, logsFolder}

// In gives the runtime its own folders, inside and beside a node's.
func In(socket, stateDir, runDir string) Options {
	return Options{
		Socket: socket, DataDir: DataDir(stateDir),
		StateDir: filepath.Join(stateDir, "containers"), RunDir: filepath.Join(runDir, "containers"),
	}
}

// DataDir is where a node keeps users' data and logs. It is outside the folder
// of the node's keys, so that wiping that one loses no data.
func DataDir(stateDir string) string { return filepath.Clean(stateDir) + "-data" }

// MoveData moves users' data and logs from StateDir to DataDir, and leaves a link
// to each folder for the containers and the releases that know the old place.
// Only renames are used, so copies run on, and each step leaves the old path
// leading to the data. A folder that cannot be moved stays in use where it is.
func MoveData(o Options) error {
	if err := errors.Join(os.MkdirAll(o.StateDir, 0o700), os.MkdirAll(o.DataDir, 0o700)); err != nil {
		return err
	}
	var failed error
	for _, name := range userFolders {
		old, fresh := filepath.Join(o.StateDir, name), filepath.Join(o.DataDir, name)
		if err := moveOut(old, fresh); err != nil {
			failed = errors.Join(failed, fmt.Errorf("%s stays where it is (%w); to move it, stop this node's copies and "+
				"its daemon, and move what it holds into %s", old, err, fresh))
		}
	}
	return failed
}

func moveOut(old, fresh string) error {
	fresh, err := filepath.Abs(fresh)
	if err != nil {
		return err
	}
	// This is from a swap that was begun and not made.
	if target, _ := os.Readlink(fresh); target == fresh {
		if err := os.Remove(fresh); err != nil {
			return err
		}
	}
	switch target, err := os.Readlink(old); {
	case target == fresh:
		return os.MkdirAll(fresh, 0o700)
	case err == nil:
		return keepLink(old, fresh)
	case os.IsNotExist(err):
		return link(old, fresh)
	}
	if unix.Rmdir(old) == nil {
		return link(old, fresh)
	}
	if has, err := HasEntries(fresh); err != nil {
		return err
	} else if has {
		return merge(old, fresh)
	}
	return swap(old, fresh)
}

func link(old, fresh string) error {
	if err := os.MkdirAll(fresh, 0o700); err != nil {
		return err
	}
	return os.Symlink(fresh, old)
}

// keepLink repeats a link of the user's own, so that it outlives the state folder.
func keepLink(old, fresh string) error {
	if err := os.Symlink(realPath(old), fresh); !os.IsExist(err) {
		return err
	}
	return nil
}

// swap makes the link at the place that it points to, and exchanges it with the folder in one step.
func swap(old, fresh string) error {
	if err := unix.Rmdir(fresh); err != nil && !os.IsNotExist(err) {
		return err
	}
	if err := os.Symlink(fresh, fresh); err != nil {
		return err
	}
	// A power cut must not keep the exchange and lose the folder that it leads into.
	err := durable.Sync(filepath.Dir(filepath.Dir(fresh)))
	if err == nil {
		err = unix.Renameat2(unix.AT_FDCWD, old, unix.AT_FDCWD, fresh, unix.RENAME_EXCHANGE)
	}
	if err != nil {
		return errors.Join(err, os.Remove(fresh))
	}
	return errors.Join(durable.Sync(filepath.Dir(fresh)), durable.Sync(filepath.Dir(old)))
}

// merge is for a state folder that was wiped, and then used by an earlier release.
// What is in the old place was served last, so it keeps its name. The rest joins it, and all move together.
func merge(old, fresh string) error {
	entries, err := os.ReadDir(fresh)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		name := entry.Name()
		if _, err := os.Lstat(filepath.Join(old, name)); err == nil {
			name += asideSuffix()
		}
		err := unix.Renameat2(unix.AT_FDCWD, filepath.Join(fresh, entry.Name()), unix.AT_FDCWD, filepath.Join(old, name), unix.RENAME_NOREPLACE)
		if err != nil {
			return err
		}
	}
	return swap(old, fresh)
}

// folder is where one of the users' folders is in use.
func (o Options) folder(name string) string {
	if _, err := os.Lstat(filepath.Join(o.StateDir, name)); os.IsNotExist(err) {
		return realPath(filepath.Join(o.DataDir, name))
	}
	return realPath(filepath.Join(o.StateDir, name))
}

// realPath leaves a path that leads nowhere as it is.
func realPath(path string) string {
	if real, err := filepath.EvalSymlinks(path); err == nil {
		return real
	}
	return path
}

// VolumeFolders are where a node keeps containerd's volumes.
func VolumeFolders(stateDir string) []string {
	return []string{filepath.Join(DataDir(stateDir), volumesFolder), filepath.Join(DataDir(stateDir), tiedFolder)}
}
