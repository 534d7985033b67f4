package drbd

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/incumbent-ha/incumbent/daemon/agent/mirror"
	"github.com/incumbent-ha/incumbent/internal/durable"
)

// An image is a node's disk: one file with a header, DRBD's metadata, and then the
// data. So no restore or swap can pair the data with metadata of another time.

const (
	imageMagic  = "incumbent mirror"
	imageSuffix = ".img"
	unfinished  = ".new"

	metadataAt = mib
	// bitmapRatio is how much data one byte of DRBD's bitmap covers. Its other metadata is within a MiB.
	bitmapRatio = 8 * blockSize
	// The metadata is made for a volume to grow to this size, or by this factor if that is more.
	leastLimit  = 1 << 40
	growthLimit = 32
)

type header struct {
	Volume uint64
	// DataAt is where the metadata ends.
	DataAt int64
}

func headerFor(volume uint64, size int64) header {
	return header{volume, metadataAt + mib + deviceSize(max(leastLimit, growthLimit*size)/bitmapRatio)}
}

// limit is the largest device that the metadata has room for.
func (h header) limit() int64 { return (h.DataAt - metadataAt - mib) * bitmapRatio }

func parseHeader(b []byte) (h header, err error) {
	if err := unframeFixed(imageMagic, b, &h); err != nil {
		return header{}, err
	}
	if h.Volume == 0 || h.DataAt%mib != 0 || h.DataAt <= metadataAt+mib || h.DataAt > 1<<40 {
		return header{}, errNoFrame
	}
	return h, nil
}

type image struct {
	*os.File
	header
	stat unix.Stat_t
}

// openImage fails with errNoFrame for a file that is no image.
func openImage(path string, flag int) (*image, error) {
	file, err := openDirect(path, flag)
	if err != nil {
		return nil, err
	}
	im := &image{File: file}
	b, err := readBlock(file, 0)
	if err == nil {
		im.header, err = parseHeader(b)
	}
	if err == nil {
		err = unix.Fstat(int(file.Fd()), &im.stat)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("read %s: %w", path, err), file.Close())
	}
	return im, nil
}

// backing is the size of device that the file has been made for.
func (im *image) backing() int64   { return max(0, im.stat.Size-im.DataAt) / mib * mib }
func (im *image) allocated() int64 { return im.stat.Blocks * sectorSize }
func (im *image) data() io.ReaderAt {
	return io.NewSectionReader(im, im.DataAt, im.backing())
}

var errDamaged = errors.New("restore the file, or leave it to be filled from the other node")

func (im *image) superblock() (superblock, error) {
	b, err := readBlock(im, metadataAt)
	switch s := superblock(b); {
	case err != nil:
		return nil, err
	case !s.valid() || s.size() < 0 || s.size()%mib != 0:
		return nil, fmt.Errorf("%s has lost DRBD's metadata; %w", im.Name(), errDamaged)
	case s.size() > im.backing():
		return nil, fmt.Errorf("%s has been cut short; %w", im.Name(), errDamaged)
	}
	return b, nil
}

func (im *image) editSuperblock(edit func(superblock)) error {
	s, err := im.superblock()
	if err == nil {
		edit(s)
		_, err = im.WriteAt(s, metadataAt)
	}
	return err
}

// allocate gives the file every block that a device of this size needs, so that a full disk fails no write.
func (im *image) allocate(size int64) error {
	fd := int(im.Fd())
	err := unix.Fallocate(fd, 0, 0, im.DataAt+size)
	if errors.Is(err, unix.EOPNOTSUPP) {
		return fmt.Errorf("the file system of %s cannot set room aside; keep the data folder on ext4, XFS or Btrfs, or give the volume a `device`", im.Name())
	} else if err != nil {
		// The blocks that it did get would leave the disk full.
		return errors.Join(fmt.Errorf("set %d MiB aside for %s: %w", size/mib, im.Name(), err), im.Truncate(im.stat.Size))
	}
	return errors.Join(im.Sync(), unix.Fstat(fd, &im.stat))
}

// createImage leaves nothing at path unless it works. The minor is one that is not in use.
func createImage(path string, minor uint32, cmd mirror.Command) (err error) {
	if err := os.RemoveAll(path + unfinished); err != nil {
		return err
	}
	file, err := openDirect(path+unfinished, os.O_RDWR|os.O_CREATE)
	if err != nil {
		return err
	}
	defer file.Close()
	defer os.Remove(file.Name())
	size := deviceSize(cmd.Size)
	im := &image{File: file, header: headerFor(cmd.Volume, size)}
	setFlag(file, flagNoCOW)
	if err := im.allocate(size); err != nil {
		return err
	}
	metadata, err := im.loop(metadataAt, im.DataAt-metadataAt)
	if err != nil {
		return err
	}
	if err := errors.Join(drbdmeta(minor, metadata.Name(), "create-md"), metadata.Sync(), metadata.Close()); err != nil {
		return err
	}
	if err := im.editSuperblock(func(s superblock) { s.begin(cmd.Fill, cmd.Volume, size) }); err != nil {
		return err
	}
	if _, err := im.WriteAt(frameFixed(labelMagic, label{At: size - Reserved, Volume: cmd.Volume}), im.DataAt+size-Reserved); err != nil {
		return err
	}
	if _, err := im.WriteAt(frameFixed(imageMagic, im.header), 0); err != nil {
		return err
	}
	return durable.Rename(file.Name(), path)
}

// clear removes the volume's own image, or an unused one. Any other file is set aside, and its new name is returned.
func (p place) clear(volume uint64) (aside string, err error) {
	path := p.image()
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	if im, err := openImage(path, os.O_RDONLY); err == nil {
		if _ = im.Close(); im.Volume == volume || slices.Contains(p.unused, im.Volume) {
			return "", os.Remove(path)
		}
	}
	aside = strings.TrimSuffix(path, imageSuffix) + time.Now().UTC().Format(".20060102T150405.000Z") + imageSuffix
	if err := unix.Renameat2(unix.AT_FDCWD, path, unix.AT_FDCWD, aside, unix.RENAME_NOREPLACE); err != nil {
		return "", fmt.Errorf("set %s aside: %w", path, err)
	}
	return aside, nil
}

// refill gives the file back the blocks of its holes, which changes no data. It returns what the file then has.
func (im *image) refill() int64 {
	file, err := os.OpenFile(fmt.Sprintf("/proc/self/fd/%d", im.Fd()), os.O_WRONLY, 0)
	if err != nil {
		return 0
	}
	defer file.Close()
	// If the disk is full, a write to a hole will fail it, and that is reported.
	_ = unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, im.stat.Size)
	_ = unix.Fstat(int(file.Fd()), &im.stat)
	return im.allocated()
}
