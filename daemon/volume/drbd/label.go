package drbd

import (
	"context"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/incumbent-ha/incumbent/daemon/volume/aside"
	"github.com/incumbent-ha/incumbent/lease"
)

// The label is a block of the replicated device that has the volume's id and its stamp.
//
// A device is a whole number of MiB, and its file system leaves the last one free. The
// label begins that one, since mkfs wipes the very end. When the device grows, the next
// stamp goes to the new end, and only after that may the file system grow over the old
// label. So the label that is nearest to the end is always the newest.

const (
	labelMagic = "incumbent label\n"
	// Reserved is the end of the device, which its file system does not get.
	Reserved = mib
)

type label struct {
	// At is where it is on the device, so that a file which has a copy of one is not taken for it.
	At     int64
	Volume uint64
	Stamp  lease.Stamp
}

// deviceSize is the size of the device for a volume of at least the given one.
func deviceSize(size int64) int64 { return (size + mib - 1) / mib * mib }

// labelHint spares a search that has been made: on a device of this size, the label was at this place, or nowhere.
type labelHint struct{ size, at int64 }

// findLabel returns the zero label if the device has none.
func findLabel(device io.ReaderAt, size int64, hint labelHint) (label, labelHint, error) {
	end := size - Reserved
	for at := end; at > 0; at -= mib {
		// A holder that has just grown the device is about to stamp it, which ends a long search.
		if (end-at)%(256*mib) == 0 {
			if l, err := labelAt(device, end); err != nil || l.Volume != 0 {
				return l, labelHint{}, err
			}
		}
		if hint.size == size {
			l, err := labelAt(device, hint.at)
			return l, hint, err
		}
		if l, err := labelAt(device, at); err != nil {
			return l, labelHint{}, err
		} else if l.Volume != 0 {
			return l, labelHint{size, at}, nil
		}
	}
	return label{}, labelHint{size: size}, nil
}

func labelAt(device io.ReaderAt, at int64) (label, error) {
	var l label
	b, err := readBlock(device, at)
	if err == nil {
		err = unframeFixed(labelMagic, b, &l)
	}
	if err != nil && !errors.Is(err, errNoFrame) {
		return label{}, err
	}
	if err != nil || l.At != at {
		return label{}, nil
	}
	return l, nil
}

type stamping struct {
	Device, Lock string
	Label        label
}

var writeStamp = aside.Define("stamp", func(_ context.Context, s stamping) (none struct{}, err error) {
	// A stamp of the last daemon's may be frozen still, and must not land after this one.
	lock, err := takeLock(s.Lock, 0)
	if err != nil {
		return none, err
	}
	defer lock.Close()
	device, err := os.OpenFile(s.Device, os.O_WRONLY|unix.O_DIRECT|unix.O_DSYNC, 0)
	if err != nil {
		return none, err
	}
	_, err = device.WriteAt(frameFixed(labelMagic, s.Label), s.Label.At)
	return none, errors.Join(err, device.Close())
})

// takeLock returns a file that has the lock until it is closed, or until every thread of the process has ended.
func takeLock(path string, flags int) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|flags); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}
