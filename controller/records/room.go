package records

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/incumbent-ha/incumbent/internal/durable"
)

const (
	// reserve is how much the database can grow on a full disk. It is taken reserveStep at a time.
	reserve     = 4 << 20
	reserveStep = 1 << 20
	// lastRoom is the end of the reserve, which is for finishing what has begun.
	lastRoom = 512 << 10
)

// Room tops the reserve up: blocks that the file owns past its last page. It returns
// an error if the disk is full and the reserve nearly used up. An Update may then
// still succeed, but nothing new should begin.
func (db *DB) Room() error {
	var used int64
	if err := db.View(func(tx *Tx) error { used = tx.bolt.Size(); return nil }); err != nil {
		return err
	}
	left := func() int64 {
		var stat unix.Stat_t
		_ = unix.Fstat(int(db.file.Fd()), &stat) // With no answer, nothing is left.
		return stat.Blocks*512 - used
	}
	if left() >= reserve {
		db.onReserve.Store(false)
		return nil
	}
	// Some file systems have no such call, and the commit itself tells of other faults.
	err := unix.Fallocate(int(db.file.Fd()), unix.FALLOC_FL_KEEP_SIZE, used, reserve+reserveStep)
	db.onReserve.Store(durable.Full(err))
	if durable.Full(err) && left() < lastRoom {
		return os.NewSyscallError("fallocate", err)
	}
	return nil
}

// OnReserve reports whether the reserve is being used, and the disk is too full to top it up.
func (db *DB) OnReserve() bool { return db.onReserve.Load() }

// DiskFault says in a few words what is wrong with the disk, or is empty if the error is not the disk's.
func DiskFault(err error) string {
	switch {
	case durable.Full(err):
		return "is full"
	case errors.Is(err, unix.EROFS):
		return "is read-only"
	case errors.Is(err, unix.EIO):
		return "fails"
	}
	return ""
}
