// Package intake brings data onto a mounted volume, and sees that a copy is given
// only folders that are whole. It changes no original, and deletes nothing but
// its own copies. It neither mounts a disk nor calls a runtime.
//
// No container may be running on the volume meanwhile.
package intake

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	// CheckFile is the file, in the root of the volume, that each check of the disk overwrites.
	CheckFile = ".incumbent-check"
	ownFolder = ".incumbent"
	// scratchFolder has a copy until it is whole. Its name is part of the stored format.
	scratchFolder = ownFolder + "/staging"
	// replacedFolder has the data that intakes have set aside.
	replacedFolder = ownFolder + "/replaced"
)

// notData are the names in a volume's root that are not the workload's.
var notData = []string{"lost+found", ownFolder, CheckFile}

// Volume is the folder on which a volume is mounted.
type Volume string

func (v Volume) path(folder string) string { return filepath.Join(string(v), folder) }

func (v Volume) tree(folder string) Tree { return treeFor(folder, v.path(folder)) }

// treeFor is what belongs in a folder of the volume, of all that a path has.
func treeFor(folder, path string) Tree {
	if folder == "." {
		return Tree{Path: path, Except: notData}
	}
	return Tree{Path: path}
}

func checkName(folder string) error {
	first, _, _ := strings.Cut(folder, "/")
	if !filepath.IsLocal(folder) || path.Clean(folder) != folder || slices.Contains(notData, first) {
		return fmt.Errorf("a volume cannot keep data in %q; mount that place somewhere else", folder)
	}
	return nil
}

// Release must succeed before a copy starts on the given folders. From then on,
// what intakes have put in them is the policy's data.
func (v Volume) Release(ctx context.Context, folders []string) error {
	root, err := os.OpenRoot(string(v))
	if err != nil {
		return err
	}
	defer root.Close()
	for _, folder := range folders {
		if _, err := root.Stat(folder); errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("the disk lacks the data that belongs in %q, and no copy starts without it; "+
				"check `volume.device`, or stop the policy and put that data back on the disk", folder)
		} else if err != nil {
			return fmt.Errorf("%q on the volume cannot be given to a container (%w); if a symbolic link leads out of the volume, "+
				"stop the policy and put the data in its place", folder, err)
		}
	}
	l, err := v.readLedger()
	if err != nil {
		return err
	}
	changed, err := l.release(folders)
	if err != nil {
		return err
	}
	if err := v.clearScratch(ctx); err != nil || !changed {
		return err
	}
	return v.writeLedger(l)
}

// clearScratch frees the room that an interrupted copy has taken.
func (v Volume) clearScratch(ctx context.Context) error {
	if own, err := os.Lstat(v.path(ownFolder)); err == nil && own.IsDir() {
		return v.tree(scratchFolder).Remove(ctx)
	}
	return nil
}

// checkFolders sees that as much of a path as exists is folders, so that it leads where it says.
func (v Volume) checkFolders(folder string) error {
	if folder == "." {
		return nil
	}
	if err := v.checkFolders(path.Dir(folder)); err != nil {
		return err
	}
	info, err := os.Lstat(v.path(folder))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err == nil && !info.IsDir() {
		return fmt.Errorf("%q on the volume must be a folder, and is a link or a file; stop the policy and move it away", folder)
	}
	return err
}

func (v Volume) makeFolders(folder string, mode fs.FileMode) error {
	if err := v.checkFolders(folder); err != nil {
		return err
	}
	return os.MkdirAll(v.path(folder), mode)
}

// hasData is false for a folder that is missing or empty.
func (v Volume) hasData(folder string) (bool, error) {
	if err := v.checkFolders(path.Dir(folder)); err != nil {
		return false, err
	}
	info, err := os.Lstat(v.path(folder))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil || !info.IsDir() {
		return true, err
	}
	dir, err := os.Open(v.path(folder))
	if err != nil {
		return false, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(len(notData) + 1)
	if errors.Is(err, io.EOF) {
		return false, nil
	}
	except := v.tree(folder).Except
	return slices.ContainsFunc(names, func(name string) bool { return !slices.Contains(except, name) }), err
}

// move renames what belongs in a folder of the volume. The root cannot be renamed, so its entries are.
func move(folder, from, to string) error {
	if folder != "." {
		return os.Rename(from, to)
	}
	entries, err := os.ReadDir(from)
	if err != nil {
		return err
	}
	if err := copyAttributesOf(from, to); err != nil {
		return err
	}
	for _, e := range entries {
		if slices.Contains(notData, e.Name()) {
			continue
		}
		if err := os.Rename(filepath.Join(from, e.Name()), filepath.Join(to, e.Name())); err != nil {
			return err
		}
	}
	return nil
}

// setAside moves a folder's data to a new folder among the replaced ones, and returns that.
func (v Volume) setAside(folder string, intake uint64) (string, error) {
	if err := v.makeFolders(replacedFolder, 0o700); err != nil {
		return "", err
	}
	dir, err := os.MkdirTemp(v.path(replacedFolder), fmt.Sprintf("%d-", intake))
	if err != nil {
		return "", err
	}
	aside := path.Join(replacedFolder, filepath.Base(dir), folder)
	if err := v.makeFolders(path.Dir(aside), 0o700); err != nil {
		return "", err
	}
	return aside, move(folder, v.path(folder), v.path(aside))
}

func (v Volume) sync() error {
	root, err := os.Open(string(v))
	if err != nil {
		return err
	}
	defer root.Close()
	return unix.Syncfs(int(root.Fd()))
}
