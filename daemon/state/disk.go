package state

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const (
	// A disk is nearly full with less than these left, or than one part in fewOf of a small
	// one. Both are above what ext4 counts as free and gives to nobody.
	fewBytes  = 64 << 20
	fewInodes = 256
	fewOf     = 20
)

// Space is what a file system says of itself, which takes no I/O.
type Space struct {
	// FreeBytes counts the blocks that only root may use.
	Bytes, FreeBytes uint64
	// Inodes is 0 where there is no limit.
	Inodes, FreeInodes uint64
	ReadOnly           bool
}

// SpaceOf returns that of a folder's file system.
func SpaceOf(dir string) (Space, error) {
	var fs unix.Statfs_t
	if err := unix.Statfs(dir, &fs); err != nil {
		return Space{}, err
	}
	free, block := fs.Bfree, uint64(fs.Frsize)
	if fs.Type == unix.BTRFS_SUPER_MAGIC {
		free = fs.Bavail // It keeps nothing for root, and Bfree has room that no file can use.
	}
	return Space{
		Bytes: fs.Blocks * block, FreeBytes: free * block, Inodes: fs.Files, FreeInodes: fs.Ffree,
		ReadOnly: fs.Flags&unix.ST_RDONLY != 0,
	}, nil
}

// Shortage says in a few words what the disk lacks, or is empty. One that was short
// needs twice the room, so that a disk at the limit raises one alarm.
func (s Space) Shortage(wasShort bool) string {
	times := uint64(1)
	if wasShort {
		times = 2
	}
	switch {
	case s.FreeBytes < times*min(fewBytes, s.Bytes/fewOf):
		return "is full, or nearly"
	case s.FreeInodes < times*min(fewInodes, s.Inodes/fewOf):
		return "is out of inodes, or nearly"
	}
	return ""
}

// Touch reads a block of the state folder from the device itself. So it fails or
// hangs with the device, and wears nothing.
func Touch(dir string) error {
	fd, err := unix.Open(filepath.Join(dir, DocumentsFile), unix.O_RDONLY|unix.O_DIRECT|unix.O_NOATIME|unix.O_CLOEXEC, 0)
	if err == nil {
		err = errors.Join(readBlock(fd), unix.Close(fd))
	}
	// Some file systems have no direct reads. The documents have a spare, so votes can do without them.
	if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOENT) {
		return nil
	}
	return err
}

// readBlock maps its buffer, since a direct read needs one that is aligned.
func readBlock(fd int) error {
	page, err := unix.Mmap(-1, 0, os.Getpagesize(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return err
	}
	_, err = unix.Read(fd, page)
	return errors.Join(err, unix.Munmap(page))
}
