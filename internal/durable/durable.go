// Package durable replaces a file so that a reader, or a host after a crash or a
// power cut, finds the old contents or the new, whole. It knows nothing of what
// the file holds, and imports nothing of ours, since the watchdog links it.
package durable

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
)

// TempSuffix names the file that WriteFile and Copy fill first, and then rename.
const TempSuffix = ".new"

// WriteFile returns once the new contents are on disk. Only one writer may use a
// path at a time, so crashes leave at most one temporary file.
func WriteFile(path string, data []byte, mode os.FileMode) error {
	return Copy(path, bytes.NewReader(data), mode)
}

// Copy is WriteFile for contents that are too large to hold in memory.
func Copy(path string, contents io.Reader, mode os.FileMode) error {
	f, err := os.OpenFile(path+TempSuffix, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, contents)
	if err = errors.Join(err, f.Sync(), f.Close()); err != nil {
		return errors.Join(err, os.Remove(f.Name()))
	}
	return Rename(f.Name(), path)
}

// Replace is for a path with several writers, or in a folder that is not ours.
// It takes the place of nothing but a regular file, and the umask does not change
// mode. A power cut may bring back the old contents until the folder is synced.
func Replace(path string, mode os.FileMode, fill func(io.Writer) error) error {
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return &os.PathError{Op: "write", Path: path, Err: errors.New("it is a link, a folder or a device, and not a regular file")}
	}
	return swap(path, mode, func(f *os.File) error { return errors.Join(fill(f), f.Sync()) })
}

// ReplaceFile is Replace for contents in memory.
func ReplaceFile(path string, data []byte, mode os.FileMode) error {
	return Replace(path, mode, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

// Swap is ReplaceFile for tmpfs: it waits for no disk.
func Swap(path string, data []byte, mode os.FileMode) error {
	return swap(path, mode, func(f *os.File) error {
		_, err := f.Write(data)
		return err
	})
}

// swap begins the temporary name with a dot, so that whoever lists the folder skips it.
func swap(path string, mode os.FileMode, fill func(*os.File) error) error {
	f, err := os.CreateTemp(filepath.Dir(path), ".new-*")
	if err != nil {
		return err
	}
	if err = errors.Join(f.Chmod(mode), fill(f), f.Close()); err == nil {
		err = os.Rename(f.Name(), path)
	}
	if err != nil {
		_ = os.Remove(f.Name()) // The first error is the cause.
	}
	return err
}

// Rename renames a file within its directory and returns once that is on disk.
func Rename(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return syncDir(to)
}

// SetAside keeps a damaged file, if there is one, with ".damaged" after its name.
func SetAside(path string) error {
	if err := Rename(path, path+".damaged"); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}

// Sync returns once a file's contents, or a directory's names, are on disk.
func Sync(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// ReadFile returns contents that are certain to be on disk. A writer that
// crashed may have renamed its file into place and not yet synced that.
func ReadFile(path string) ([]byte, error) {
	for {
		before, err := os.Stat(path)
		if err != nil {
			return nil, err
		}
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		// A Reserved that another process has just replaced may have been overwritten under the read.
		if after, err := os.Stat(path); err != nil || os.SameFile(before, after) {
			return data, syncDir(path)
		}
	}
}

func syncDir(path string) error { return Sync(filepath.Dir(path)) }
