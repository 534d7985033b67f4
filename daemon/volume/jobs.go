package volume

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/volume/aside"
	"github.com/incumbent-ha/incumbent/daemon/volume/intake"
	"github.com/incumbent-ha/incumbent/internal/hook"
)

// This file has all of the package's I/O to a disk, but for the intake. A mirror's is done in another process.

type nothing struct{}

var (
	runJob   = aside.Define("run", func(ctx context.Context, argv []string) (string, error) { return hook.Run(ctx, argv) })
	blankJob = aside.Define("blank", func(_ context.Context, path string) (bool, error) { return isBlank(path) })
	checkJob = rootJob("check", checkRoot)
	flushJob = rootJob("flush", unix.Syncfs)
	stopJob  = rootJob("stop", func(root int) error { return unix.IoctlSetPointerInt(root, shutdownRequest, shutdownNoFlush) })
	growJob  = aside.Define("grow", func(_ context.Context, g growth) (nothing, error) { return nothing{}, withRoot(g.Dir, g.do) })

	unmountJob = aside.Define("unmount", func(_ context.Context, dir string) (nothing, error) {
		return nothing{}, unix.Unmount(dir, unix.UMOUNT_NOFOLLOW)
	})
)

const (
	// shutdownRequest is the ioctl that ext4 and XFS share to stop a file system
	// at once, and shutdownNoFlush has it write neither data nor log.
	shutdownRequest = 0x8004587d
	shutdownNoFlush = 2

	// blankSpan must be all zeros on a disk that is formatted. A file system
	// whose superblock is damaged has no signature, but is not blank.
	blankSpan = 1 << 20

	checkSize = 4096
	// leastFree is the room below which a disk counts as full. File systems
	// refuse writes a little before their count reaches zero.
	leastFree = 1 << 20
)

// rootJob is done on the root of the file system that is mounted on a folder.
func rootJob(name string, do func(root int) error) aside.Job[string, nothing] {
	return aside.Define(name, func(_ context.Context, dir string) (nothing, error) { return nothing{}, withRoot(dir, do) })
}

func withRoot(dir string, do func(root int) error) error {
	root, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(root)
	return do(root)
}

// isBlank drops what this host cached while another one wrote, and looks at the start of the disk.
func isBlank(path string) (bool, error) {
	file, err := os.Open(path)
	if err != nil {
		return false, err
	}
	defer file.Close()
	if err := unix.IoctlSetInt(int(file.Fd()), unix.BLKFLSBUF, 0); err != nil {
		return false, err
	}
	head := make([]byte, blankSpan)
	_, err = io.ReadFull(file, head)
	return slices.Max(head) == 0, err
}

func checkRoot(root int) error {
	var space unix.Statfs_t
	if err := cmp.Or(writeThrough(root), makeInode(root), unix.Fstatfs(root, &space)); err != nil {
		return err
	}
	if space.Bavail*uint64(space.Bsize) < leastFree || space.Ffree == 0 {
		return unix.ENOSPC
	}
	return nil
}

func writeThrough(root int) error {
	// The folder is the copy's, which could leave a link or a pipe under this name.
	const flags = unix.O_WRONLY | unix.O_CREAT | unix.O_DIRECT | unix.O_DSYNC | unix.O_NOFOLLOW | unix.O_NONBLOCK | unix.O_CLOEXEC
	fd, err := unix.Openat(root, intake.CheckFile, flags, 0o600)
	if err != nil {
		return fmt.Errorf("open %s: %w", intake.CheckFile, err)
	}
	defer unix.Close(fd)
	page, err := unix.Mmap(-1, 0, checkSize, unix.PROT_READ, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS) // aligned, as a direct write must be
	if err != nil {
		return err
	}
	_, err = unix.Pwrite(fd, page, 0)
	return errors.Join(err, unix.Munmap(page))
}

// makeInode needs the journal, which an overwrite does not: on some kernels an
// ext4 whose journal has aborted still takes those.
func makeInode(root int) error {
	fd, err := unix.Openat(root, ".", unix.O_WRONLY|unix.O_TMPFILE|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	return unix.Close(fd)
}

type growth struct {
	Dir, Filesystem string
	Size            int64
}

// The ioctls that resize2fs and xfs_growfs use.
const (
	ext4Resize  = 0x40086610
	xfsGeometry = 0x80705864
	xfsGrow     = 0x4010586e
)

// do changes nothing if the file system has the size already.
func (g growth) do(root int) error {
	var space unix.Statfs_t
	if err := unix.Fstatfs(root, &space); err != nil {
		return err
	}
	blocks := uint64(g.Size / space.Bsize)
	request := binary.NativeEndian.AppendUint64(nil, blocks)
	if g.Filesystem == api.FilesystemExt4 {
		return ioctl(root, ext4Resize, request)
	}
	geometry := make([]byte, 112)
	if err := ioctl(root, xfsGeometry, geometry); err != nil {
		return err
	}
	inodeShare, has := geometry[28:32], binary.NativeEndian.Uint64(geometry[32:])
	if has >= blocks {
		return nil
	}
	return ioctl(root, xfsGrow, slices.Concat(request, inodeShare, make([]byte, 4)))
}

func ioctl(fd int, request uintptr, argument []byte) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(unsafe.Pointer(&argument[0]))); errno != 0 {
		return errno
	}
	return nil
}
