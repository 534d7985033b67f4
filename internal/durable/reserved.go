package durable

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// ReserveSuffix names the second file of a [Reserved]. Nothing reads it.
const ReserveSuffix = ".reserve"

const (
	blockSize = 4096
	// noCopyOnWrite is FS_NOCOW_FL.
	noCopyOnWrite = 0x00800000
)

// Reserved is a file that can be replaced on a full disk. It has a twin, the
// reserve, and both are longer than their contents. A write overwrites the reserve
// and exchanges the two names, so it needs no new block or inode, and frees none
// that another program could take. That does not hold for blocks that are shared
// with a snapshot, nor on ZFS.
//
// Readers see the contents followed by spaces, which JSON allows. Only root may
// read the files, and they have one writer at a time.
type Reserved struct {
	Path string
	// Room is how much the contents can grow on a full disk, at least.
	Room int

	// settled is true while the names on the disk are known to be those that we see.
	settled bool
}

// Write returns once the new contents are on disk. The reserve may then have the old ones.
func (r *Reserved) Write(data []byte) error {
	if err := r.settle(); err != nil {
		return err
	}
	reserve, replace := r.Path+ReserveSuffix, exchange
	err := withFile(reserve, os.O_CREATE, func(f *os.File, size int) error {
		if size == 0 {
			replace = os.Rename // The file in force was made in another way, and may be unfit for a reserve.
		}
		if err := r.fill(f, size, data); err != nil {
			return err
		}
		return os.NewSyscallError("fdatasync", unix.Fdatasync(int(f.Fd())))
	})
	if err != nil {
		return err
	}
	r.settled = false
	if err := replace(reserve, r.Path); err != nil {
		return err
	}
	if err := r.settle(); err != nil {
		return err
	}
	// The contents may have outgrown the file that takes the next write. If it cannot grow now, that write tries.
	_ = withFile(reserve, os.O_CREATE, func(f *os.File, size int) error { return r.grow(f, size, len(data)) })
	return nil
}

// Ready reports whether both files have their room.
func (r *Reserved) Ready(contents int) bool {
	for _, path := range []string{r.Path, r.Path + ReserveSuffix} {
		if info, err := os.Stat(path); err != nil || int(info.Size()) < contents+r.Room {
			return false
		}
	}
	return true
}

// Forget takes the old contents out of the reserve. It does not wait for the disk.
func (r *Reserved) Forget() error {
	if err := r.settle(); err != nil {
		return err
	}
	return withFile(r.Path+ReserveSuffix, 0, zero)
}

// Overwrite writes in place, with the same padding and room as Write, and does not
// wait for the disk. After a power cut the file may be a mix of old and new blocks.
func (r *Reserved) Overwrite(path string, data []byte) error {
	return withFile(path, os.O_CREATE, func(f *os.File, size int) error { return r.fill(f, size, data) })
}

// Wipe returns once a file, if there is one, has only zeroes on disk. It keeps its blocks.
func Wipe(path string) error {
	err := withFile(path, 0, func(f *os.File, size int) error { return errors.Join(zero(f, size), f.Sync()) })
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// Full reports whether an error is for want of room.
func Full(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }

// settle must come before any change to the reserve. Until an exchange is on disk,
// a power cut would give the reserve its former name back.
func (r *Reserved) settle() error {
	if r.settled {
		return nil
	}
	err := syncDir(r.Path)
	r.settled = err == nil
	return err
}

// fill leaves nothing of what the file held.
func (r *Reserved) fill(f *os.File, size int, data []byte) error {
	if want := r.sizeFor(len(data)); size > 2*want && f.Truncate(int64(want)) == nil {
		size = want
	}
	size = max(size, len(data))
	padded := spaces(size)
	copy(padded, data)
	if _, err := f.WriteAt(padded, 0); err != nil {
		return err
	}
	if err := r.grow(f, size, len(data)); !Full(err) {
		return err
	}
	return nil
}

// grow writes its room, since blocks that were only allocated can need more when they are first written.
func (r *Reserved) grow(f *os.File, size, contents int) error {
	if size >= contents+r.Room {
		return nil
	}
	_, err := f.WriteAt(spaces(r.sizeFor(contents)-size), int64(size))
	return err
}

// sizeFor has more than Room, so that few writes have to grow the file.
func (r *Reserved) sizeFor(contents int) int {
	return (contents + contents/8 + r.Room + 2*blockSize) / blockSize * blockSize
}

func spaces(n int) []byte { return bytes.Repeat([]byte{' '}, n) }

func zero(f *os.File, size int) error {
	_, err := f.WriteAt(make([]byte, size), 0)
	return err
}

func withFile(path string, flag int, use func(f *os.File, size int) error) error {
	f, err := os.OpenFile(path, os.O_WRONLY|flag, 0o600)
	if err != nil {
		return err
	}
	info, err := f.Stat()
	if err != nil {
		return errors.Join(err, f.Close())
	}
	if info.Size() == 0 {
		keepInPlace(f)
	}
	return errors.Join(use(f, int(info.Size())), f.Close())
}

// keepInPlace asks Btrfs to overwrite an empty file's later blocks. The others refuse or ignore it.
func keepInPlace(f *os.File) {
	if flags, err := unix.IoctlGetUint32(int(f.Fd()), unix.FS_IOC_GETFLAGS); err == nil {
		_ = unix.IoctlSetPointerInt(int(f.Fd()), unix.FS_IOC_SETFLAGS, int(flags|noCopyOnWrite))
	}
}

// exchange only renames if there is no file to exchange with, or the file system cannot.
func exchange(from, to string) error {
	if info, err := os.Lstat(to); err != nil || !info.Mode().IsRegular() {
		return os.Rename(from, to)
	}
	err := unix.Renameat2(unix.AT_FDCWD, from, unix.AT_FDCWD, to, unix.RENAME_EXCHANGE)
	if errors.Is(err, unix.EINVAL) || errors.Is(err, errors.ErrUnsupported) {
		return os.Rename(from, to)
	}
	return os.NewSyscallError("renameat2", err)
}
