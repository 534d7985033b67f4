package runtimes

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/containerd/errdefs"

	"github.com/incumbent-ha/incumbent/internal/durable"
)

const barText = "Incumbent has adopted this container. This file keeps Docker from starting it again, beside its successor.\n"

// Bar puts a file where Docker makes the container's folder for mounts at every
// start. Docker's API has no such thing: Compose finds a renamed container by its
// labels, which cannot be changed, and its neighbours would lose its name in DNS.
func (r *dockerRuntime) Bar(ctx context.Context, policy, id string) error {
	c, err := r.client.ContainerInspect(ctx, id)
	if errdefs.IsNotFound(err) {
		return nil
	} else if err != nil {
		return err
	}
	folder := filepath.Dir(c.HostnamePath)
	if filepath.Base(folder) == c.ID && block(filepath.Join(folder, "mounts")) == nil {
		return nil
	}
	// The folder is in use, as with --ipc=shareable, or out of this daemon's sight.
	if name := containerName(policy, fmt.Sprintf("adopted-%.12s", id)); c.Name != "/"+name {
		return r.client.ContainerRename(ctx, id, name)
	}
	return nil
}

// block replaces an empty folder with a file that outlasts a power cut.
func block(path string) error {
	switch err := syscall.Rmdir(path); {
	case errors.Is(err, syscall.ENOTDIR):
		return nil
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	}
	if err := os.WriteFile(path, []byte(barText), 0o600); err != nil {
		return err
	}
	return durable.Sync(filepath.Dir(path))
}
