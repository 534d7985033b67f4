package volume

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/incumbent-ha/incumbent/api"
)

const devicePoll = 20 * time.Millisecond

// device is the block device that a volume's name led to when it was mounted.
type device struct {
	Path   string `json:"path"`
	Number uint64 `json:"number"`
}

func findDevice(name string) (*device, error) {
	path, err := filepath.EvalSymlinks(name)
	if err != nil {
		return nil, err
	}
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return nil, err
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFBLK {
		return nil, fmt.Errorf("%s is not a block device; `lsblk` lists them", name)
	}
	return &device{path, stat.Rdev}, nil
}

func awaitDevice(ctx context.Context, v *api.Volume) error {
	late := time.After(time.Duration(v.DeviceTimeout))
	for {
		if _, err := findDevice(v.Device); !errors.Is(err, os.ErrNotExist) {
			return err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("wait for %s: %w", v.Device, context.Cause(ctx))
		case <-late:
			return fmt.Errorf("%s did not appear within `deviceTimeout`, %v; check its name, and that the disk is connected to this host",
				v.Device, v.DeviceTimeout)
		case <-time.After(devicePoll):
		}
	}
}

// isHeld reports whether the kernel has the device for a file system, in any
// mount namespace or lazily detached from all of them.
func isHeld(path string) bool {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_EXCL|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err == nil {
		_ = unix.Close(fd)
	}
	return errors.Is(err, unix.EBUSY)
}

func errInUse(v *api.Volume) error {
	return fmt.Errorf("%s is already mounted or in use on this host; unmount it, and remove it from /etc/fstab", v.Device)
}

// inUse also finds a file system that has outlived its device's node.
func (d *device) inUse(filesystem string) bool {
	_, err := os.Stat(filepath.Join("/sys/fs", filesystem, filepath.Base(d.Path)))
	return err == nil || isHeld(d.Path)
}

// isMounted takes an error for a mount: a failed file system answers with one.
func isMounted(dir string) bool {
	var self, parent unix.Stat_t
	if err := errors.Join(unix.Stat(dir, &self), unix.Stat(filepath.Dir(dir), &parent)); err != nil {
		return !errors.Is(err, unix.ENOENT)
	}
	return self.Dev != parent.Dev
}
