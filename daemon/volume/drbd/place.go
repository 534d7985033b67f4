package drbd

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/incumbent-ha/incumbent/internal/hook"
)

// Dirs are where a node keeps its mirrors.
type Dirs struct {
	// Data has the images and the notes. Run is on tmpfs and has mount points, so nothing may empty it recursively.
	Data, Run string
}

// DirsOf takes the node's data folder and its run directory.
func DirsOf(data, run string) Dirs { return Dirs{filepath.Join(data, "mirrors"), run + "-mirrors"} }

func (d Dirs) notebook(policy string) notebook {
	return notebook{path: filepath.Join(d.Data, policy+".note")}
}

// place is where a policy's image is: in the data folder, or on a device.
//
// A device gets a file system that has only the image. DRBD could use it bare, but then
// nothing would make each write durable on a disk that has a cache, or give a new volume zeros.
type place struct {
	Dirs
	policy, device string
	// unused are the volumes that were given up before any copy wrote to them.
	unused []uint64
}

const (
	// storeLabel marks the ext4 on a device as ours. It fills the field, which is at storeLabelAt.
	storeLabel   = "incumbent-mirror"
	storeLabelAt = 1024 + 120
	// headSize must be all zeros on a device that is taken. It is read at every look.
	headSize = 128 << 10
	// spare is the least that is left free, for the notes.
	spare = 16 * mib
)

func (p place) dir() string {
	if p.device == "" {
		return p.Data
	}
	return filepath.Join(p.Run, p.policy)
}

func (p place) image() string { return filepath.Join(p.dir(), p.policy+imageSuffix) }

func isMounted(dir string) bool {
	var self, parent unix.Stat_t
	return unix.Stat(dir, &self) == nil && unix.Stat(filepath.Dir(dir), &parent) == nil && self.Dev != parent.Dev
}

// errBlank is for a device that has yet to be used. Other errors that are errUnusable are for the user to mend.
var (
	errBlank    = errors.New("the device is blank")
	errUnusable = errors.New("the mirror cannot use its `device`")
)

// mount makes the image of a device visible. It writes to no device that is not ours.
func (p place) mount() error {
	if p.device == "" || isMounted(p.dir()) {
		return nil
	}
	head, err := p.readHead()
	switch {
	case err != nil:
		return err
	case slices.Max(head) == 0:
		return errBlank
	case !bytes.HasPrefix(head[storeLabelAt:], []byte(storeLabel)):
		return fmt.Errorf("%w: %s has other data; check the name, or if none of that is needed, run `wipefs --all %[2]s` and `dd if=/dev/zero of=%[2]s bs=1M count=1`",
			errUnusable, p.device)
	}
	if err := os.MkdirAll(p.dir(), 0o700); err != nil {
		return err
	}
	const flags = unix.MS_NODEV | unix.MS_NOSUID | unix.MS_NOEXEC | unix.MS_NOATIME
	if err := unix.Mount(p.device, p.dir(), "ext4", flags, "nodiscard,errors=remount-ro"); err != nil {
		return fmt.Errorf("mount %s: %w", p.device, err)
	}
	return nil
}

func (p place) readHead() ([]byte, error) {
	if info, err := os.Stat(p.device); err != nil || info.Mode().Type() != fs.ModeDevice {
		return nil, fmt.Errorf("%w: this host has no block device %s; `lsblk` lists them", errUnusable, p.device)
	}
	device, err := os.OpenFile(p.device, os.O_RDONLY|unix.O_EXCL, 0)
	if errors.Is(err, unix.EBUSY) {
		return nil, fmt.Errorf("%w: %s is mounted or in use; give the mirror a device of its own", errUnusable, p.device)
	} else if err != nil {
		return nil, err
	}
	defer device.Close()
	head := make([]byte, headSize)
	_, err = io.ReadFull(device, head)
	return head, err
}

// unmount allows for loop devices that DRBD has only just closed.
func (p place) unmount() error {
	dir := filepath.Join(p.Run, p.policy)
	return await(func() error {
		if !isMounted(dir) {
			return nil
		}
		return unix.Unmount(dir, unix.UMOUNT_NOFOLLOW)
	})
}

// prepare leaves a folder for the image.
func (p place) prepare() error {
	if p.device == "" {
		return makeFolder(p.Data)
	}
	if err := p.mount(); !errors.Is(err, errBlank) {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
	defer cancel()
	if err := p.checkUnsigned(ctx); err != nil {
		return err
	}
	if _, err := hook.Run(ctx, []string{
		"mkfs.ext4", "-q", "-L", storeLabel, "-b", "4096", "-m", "0", "-T", "largefile4", "-J", "size=8", "-O", "^resize_inode", "-E", "nodiscard", p.device,
	}); err != nil {
		return err
	}
	return p.mount()
}

// checkUnsigned is for a device that begins with zeros. Some signatures, such as RAID's, are at the end.
func (p place) checkUnsigned(ctx context.Context) error {
	if found, err := hook.Run(ctx, []string{"wipefs", "--no-act", "--noheadings", "--output", "TYPE", p.device}); err != nil {
		return err
	} else if found != "" {
		return fmt.Errorf("%w: %s has the signature of %q; check the name, or if none of that is needed, run `wipefs --all %[2]s`", errUnusable, p.device, found)
	}
	return nil
}

// room is how many more bytes the place can give to files. A device that is not mounted is taken to be empty.
func (p place) room() (int64, error) {
	if p.device != "" && !isMounted(p.dir()) {
		size, err := sizeOfDevice(p.device)
		return size - size/100 - 2*spare, err // The file system takes less than this.
	}
	var space unix.Statfs_t
	dir := p.dir()
	err := unix.Statfs(dir, &space)
	for errors.Is(err, unix.ENOENT) && dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
		err = unix.Statfs(dir, &space)
	}
	left := int64(spare)
	if p.device == "" {
		// A rebuild picks its host unasked, and must not fill that one's root disk.
		left = max(left, min(1<<30, int64(space.Blocks)*space.Bsize/20))
	}
	return int64(space.Bavail)*space.Bsize - left, err
}

func sizeOfDevice(path string) (int64, error) {
	device, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer device.Close()
	return device.Seek(0, io.SeekEnd)
}

// await is for what the kernel finishes a moment after it has been asked. It returns the last error.
func await(try func() error) error {
	err := try()
	for end := time.Now().Add(5 * time.Second); err != nil && time.Now().Before(end); err = try() {
		time.Sleep(5 * time.Millisecond)
	}
	return err
}
