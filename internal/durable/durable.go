// Package durable replaces a file so that a crash or a power cut leaves the old
// contents or the new, whole. It knows nothing of what the file holds.
package durable

import (
	"errors"
	"os"
	"path/filepath"
)

// TempSuffix names the file that WriteFile fills first, and then renames.
const TempSuffix = ".new"

// WriteFile returns once the new contents are on disk. Only one writer may use
// a path at a time.
func WriteFile(path string, data []byte, mode os.FileMode) error {
	temp := path + TempSuffix
	f, err := os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, mode)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err = errors.Join(err, f.Sync(), f.Close()); err != nil {
		return errors.Join(err, os.Remove(temp))
	}
	return Rename(temp, path)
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
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return data, syncDir(path)
}

func syncDir(path string) error { return Sync(filepath.Dir(path)) }
