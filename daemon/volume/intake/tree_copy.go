package intake

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containerd/continuity/sysx"
	"golang.org/x/sys/unix"
)

const (
	// chunk is how much is copied between two looks at the context.
	chunk = 1 << 20
	// mostUnwritten bounds what an unmount must flush after a copy that was cut short.
	mostUnwritten = 32 << 20
)

var errChanged = errors.New("it changed while it was being copied; stop whatever else writes to it")

// copier is one copy. continuity's fs.CopyDir will not do: between two file
// systems it fills holes, and it can be neither watched nor stopped.
type copier struct {
	ctx      context.Context
	to       string
	progress func(bytes int64)

	// dir is the open folder that entries are being made in, and top is the first such.
	dir int
	top inode
	// linked has the copy of each file that has several names.
	linked    map[inode]string
	buffer    []byte
	unwritten int64
}

// Copy makes a new tree like this one: owners, modes, times, links, holes,
// extended attributes, pipes and devices, but no sockets. It tells progress of
// each piece of a file, and returns once all is on disk.
func (t Tree) Copy(ctx context.Context, to string, progress func(bytes int64)) error {
	parent, err := os.Open(filepath.Dir(to))
	if err != nil {
		return err
	}
	defer parent.Close()
	top := entry{dir: int(parent.Fd())}
	if err := unix.Fstat(top.dir, &top.Stat_t); err != nil {
		return err
	}
	c := &copier{ctx: ctx, to: to, progress: progress, dir: top.dir, top: top.inode(), linked: map[inode]string{}, buffer: make([]byte, chunk)}
	if err := t.walk(ctx, c.visit); err != nil {
		return err
	}
	return unix.Syncfs(top.dir)
}

func (c *copier) visit(from *entry, inside func() error) error {
	to := &entry{dir: c.dir, name: from.name}
	if from.relative == "." {
		to.name = filepath.Base(c.to)
	}
	if first, seen := c.linked[from.inode()]; seen {
		return unix.Linkat(unix.AT_FDCWD, first, to.dir, to.name, 0)
	}
	var err error
	switch from.Mode & unix.S_IFMT {
	case unix.S_IFSOCK:
		return nil
	case unix.S_IFDIR:
		err = c.folder(from, to, inside)
	case unix.S_IFREG:
		err = c.file(from, to)
	case unix.S_IFLNK:
		var target string
		if target, err = os.Readlink(from.path()); err == nil {
			err = unix.Symlinkat(target, to.dir, to.name)
		}
	default:
		err = unix.Mknodat(to.dir, to.name, from.Mode, int(from.Rdev))
	}
	if err != nil {
		return err
	}
	if from.Nlink > 1 && !from.is(unix.S_IFDIR) {
		c.linked[from.inode()] = filepath.Join(c.to, from.relative)
	}
	// A folder gets these after its entries, which would change its time and inherit its ACL.
	return copyAttributes(from.path(), &from.Stat_t, to.path())
}

func (c *copier) folder(from, to *entry, inside func() error) error {
	if from.inode() == c.top {
		return errors.New("a folder cannot be copied into itself")
	}
	if err := unix.Mkdirat(to.dir, to.name, 0o700); err != nil {
		return err
	}
	dir, err := to.open()
	if err != nil {
		return err
	}
	defer dir.Close()
	c.dir = int(dir.Fd())
	defer func() { c.dir = to.dir }()
	return inside()
}

func (c *copier) file(from, to *entry) error {
	in, err := from.open()
	if err != nil {
		return err
	}
	defer in.Close()
	fd, err := unix.Openat(to.dir, to.name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	out := os.NewFile(uintptr(fd), to.name)
	// With its size set first, XFS allocates nothing ahead where there should be a hole.
	if err = out.Truncate(from.Size); err == nil {
		err = eachExtent(in, from.Size, func(offset, length int64) error { return c.extent(in, out, offset, offset+length) })
	}
	var after unix.Stat_t
	if err := cmp.Or(err, out.Close(), unix.Fstat(int(in.Fd()), &after)); err != nil {
		return err
	}
	if after.Ino != from.Ino || after.Size != from.Size || after.Mtim != from.Mtim {
		return errChanged
	}
	return nil
}

func (c *copier) extent(in, out *os.File, offset, end int64) error {
	for ; offset < end; offset += chunk {
		if c.ctx.Err() != nil {
			return context.Cause(c.ctx)
		}
		piece := c.buffer[:min(chunk, end-offset)]
		if _, err := in.ReadAt(piece, offset); err != nil {
			return err
		}
		if _, err := out.WriteAt(piece, offset); err != nil {
			return err
		}
		c.progress(int64(len(piece)))
		if c.unwritten += int64(len(piece)); c.unwritten >= mostUnwritten {
			c.unwritten = 0
			if err := unix.Syncfs(int(out.Fd())); err != nil {
				return err
			}
		}
	}
	return nil
}

// copyAttributesOf gives one entry the owner, mode, extended attributes and times of another.
func copyAttributesOf(from, to string) error {
	var stat unix.Stat_t
	if err := unix.Lstat(from, &stat); err != nil {
		return err
	}
	return copyAttributes(from, &stat, to)
}

// copyAttributes sets the owner first, since that clears setuid bits and capabilities.
func copyAttributes(from string, stat *unix.Stat_t, to string) error {
	if err := unix.Lchown(to, int(stat.Uid), int(stat.Gid)); err != nil {
		return fmt.Errorf("set the owner: %w", err)
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFLNK {
		if err := unix.Chmod(to, stat.Mode&^unix.S_IFMT); err != nil {
			return fmt.Errorf("set the mode: %w", err)
		}
	}
	names, err := sysx.LListxattr(from)
	if err != nil && !errors.Is(err, unix.ENOTSUP) {
		return fmt.Errorf("list the extended attributes: %w", err)
	}
	for _, name := range names {
		value, err := sysx.LGetxattr(from, name)
		if err == nil {
			err = sysx.LSetxattr(to, name, value, 0)
		}
		if err != nil && portable(name) {
			return fmt.Errorf("copy the extended attribute %q: %w", name, err)
		}
	}
	return unix.UtimesNanoAt(unix.AT_FDCWD, to, []unix.Timespec{stat.Atim, stat.Mtim}, unix.AT_SYMLINK_NOFOLLOW)
}

// portable is false for the attributes of one kind of file system or one host's
// security policy, which another may refuse.
func portable(attribute string) bool {
	return slices.ContainsFunc([]string{"user.", "trusted.", "system.posix_acl_", "security.capability"},
		func(prefix string) bool { return strings.HasPrefix(attribute, prefix) })
}
