package containers

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

// unpackCarried returns the folder beneath parent that has a workload's carried
// files, and removes any other workload's. The folder is whole or is not there.
func unpackCarried(parent string, m *cluster.Manifest, secrets map[string]string) (string, error) {
	dir := filepath.Join(parent, "of-"+m.Workload)
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	if err := os.RemoveAll(parent); err != nil || !m.Policy.CarriesFiles() {
		return dir, err
	}
	value, ok := secrets[cluster.CarriedSecret(m.Policy.Name)]
	if !ok {
		return "", errors.New("the policy's files have not reached this node; apply it again")
	}
	files, err := cluster.UnpackCarried(cluster.SecretValue(value), &m.Policy)
	if err != nil {
		return "", err
	}
	partial := filepath.Join(parent, "partial")
	if err := writeCarried(partial, files); err != nil {
		return "", fmt.Errorf("unpack the policy's files: %w", err)
	}
	return dir, os.Rename(partial, dir)
}

func writeCarried(dir string, files api.Carried) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for _, f := range files {
		switch f.Kind {
		case api.CarriedLink:
			err = root.Symlink(string(f.Content), f.Path)
		case api.CarriedFolder:
			err = errors.Join(root.Mkdir(f.Path, 0o700), root.Chmod(f.Path, fs.FileMode(f.Mode)))
		default:
			err = errors.Join(root.WriteFile(f.Path, f.Content, 0o600), root.Chmod(f.Path, fs.FileMode(f.Mode)))
		}
		if err := errors.Join(err, root.Lchown(f.Path, int(f.UID), int(f.GID))); err != nil {
			return err
		}
	}
	return nil
}

// makeMountPoints makes a place in a carried folder for each mount inside it.
// The runtime cannot, since the folder is read-only by then.
func makeMountPoints(folder api.Mount, mounts []api.Mount) error {
	for _, m := range mounts {
		relative, within := api.Beneath(folder.Target, m.Target)
		if !within || relative == "." || hasOneBetween(mounts, folder, m) {
			continue
		}
		info, err := os.Stat(m.Source)
		isFile := m.Kind == api.MountBind && err == nil && !info.IsDir()
		if err := makeMountPoint(folder.Source, relative, isFile); err != nil {
			return fmt.Errorf("make a place for %s in the carried %s: %w", m.Target, folder.Target, err)
		}
	}
	return nil
}

func hasOneBetween(mounts []api.Mount, outer, inner api.Mount) bool {
	return slices.ContainsFunc(mounts, func(m api.Mount) bool {
		below, inOuter := api.Beneath(outer.Target, m.Target)
		above, hasInner := api.Beneath(m.Target, inner.Target)
		return inOuter && hasInner && below != "." && above != "."
	})
}

func makeMountPoint(dir, name string, isFile bool) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	if _, err := root.Lstat(name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if parent := path.Dir(name); parent != "." {
		if err := makeMountPoint(dir, parent, false); err != nil {
			return err
		}
	}
	if isFile {
		return root.WriteFile(name, nil, 0o644)
	}
	// Whatever the umask, any user must be able to pass through.
	return errors.Join(root.Mkdir(name, 0o755), root.Chmod(name, 0o755))
}
