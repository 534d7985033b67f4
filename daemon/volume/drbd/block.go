package drbd

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	blockSize = 4096
	mib       = 1 << 20

	formatVersion = 1
	// A frame has a magic of 16 bytes, a version, a length and a checksum, and then its content.
	magicSize = 16
	frameSize = magicSize + 12
)

// newBlock is aligned, as direct I/O needs.
func newBlock() []byte {
	b := make([]byte, 2*blockSize)
	skip := -int(uintptr(unsafe.Pointer(&b[0]))) & (blockSize - 1)
	return b[skip : skip+blockSize]
}

// openDirect goes past the page cache, which may have what the disk has not, where the file system allows.
func openDirect(path string, flag int) (*os.File, error) {
	file, err := os.OpenFile(path, flag|unix.O_DIRECT|unix.O_DSYNC, 0o600)
	if errors.Is(err, unix.EINVAL) {
		return os.OpenFile(path, flag|unix.O_DSYNC, 0o600)
	}
	return file, err
}

// readBlock has zeros for what is beyond the end.
func readBlock(from io.ReaderAt, at int64) ([]byte, error) {
	b := newBlock()
	// After a short read, the next is not aligned.
	if n, err := from.ReadAt(b, at); err != nil && !errors.Is(err, io.EOF) && n == 0 {
		return nil, err
	}
	return b, nil
}

var errNoFrame = errors.New("it is damaged, or is not ours")

func frame(magic string, content []byte) []byte {
	b := newBlock()
	copy(b, magic)
	binary.BigEndian.PutUint32(b[magicSize:], formatVersion)
	binary.BigEndian.PutUint32(b[magicSize+4:], uint32(len(content)))
	binary.BigEndian.PutUint32(b[magicSize+8:], crc32.ChecksumIEEE(content))
	copy(b[frameSize:], content)
	return b
}

func unframe(magic string, b []byte) ([]byte, error) {
	if len(b) < frameSize || !bytes.HasPrefix(b, []byte(magic)) {
		return nil, errNoFrame
	}
	version, size := binary.BigEndian.Uint32(b[magicSize:]), binary.BigEndian.Uint32(b[magicSize+4:])
	if int64(size) > int64(len(b)-frameSize) {
		return nil, errNoFrame
	}
	content := b[frameSize : frameSize+size]
	switch {
	case crc32.ChecksumIEEE(content) != binary.BigEndian.Uint32(b[magicSize+8:]):
		return nil, errNoFrame
	case version > formatVersion:
		return nil, fmt.Errorf("it has format version %d and this daemon reads up to %d; upgrade the daemon", version, formatVersion)
	}
	return content, nil
}

// frameFixed and unframeFixed are for a struct of numbers.
func frameFixed(magic string, value any) []byte {
	content, _ := binary.Append(nil, binary.BigEndian, value) // It fails only for other types.
	return frame(magic, content)
}

func unframeFixed(magic string, b []byte, value any) error {
	content, err := unframe(magic, b)
	if err != nil {
		return err
	}
	if _, err := binary.Decode(content, binary.BigEndian, value); err != nil {
		return errNoFrame
	}
	return nil
}

// The flags of a file, as chattr sets them.
const (
	flagSync  = 0x8
	flagNoCOW = 0x800000
)

// setFlag reports whether the file has the flag now. Not every file system has each.
func setFlag(file *os.File, flag uint32) bool {
	fd := int(file.Fd())
	flags, err := unix.IoctlGetUint32(fd, unix.FS_IOC_GETFLAGS)
	if err == nil && flags&flag == 0 && unix.IoctlSetPointerInt(fd, unix.FS_IOC_SETFLAGS, int(flags|flag)) == nil {
		flags, err = unix.IoctlGetUint32(fd, unix.FS_IOC_GETFLAGS)
	}
	return err == nil && flags&flag != 0
}
