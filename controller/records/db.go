// Package records owns the controller's database file and its backups: tables
// of JSON values, changed in transactions. It knows what none of them mean.
package records

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/durable"
)

// FileName is the database's file in the state directory.
const FileName = "controller.db"

const (
	// formatAlone is the version of a cluster's only records. A release that knows no other
	// would sign by itself, so it must refuse those of one controller among several.
	formatAlone        = 1
	formatShared       = 2
	formatTable  Table = "format"
	formatKey          = "version"
	lockWait           = 2 * time.Second
)

// Table names a set of records. One that was never written reads as empty.
type Table string

// DB is safe for concurrent use.
type DB struct {
	bolt *bolt.DB
	// file is the one that bolt has open.
	file *os.File
	// reading is held by each View, so that scrub can wait for them.
	reading sync.RWMutex
	// unscrubbed is true while a free page may hold a deleted record.
	unscrubbed atomic.Bool
	// onReserve is true if Room last found the disk too full to top the reserve up.
	onReserve atomic.Bool
}

// Create makes a database in dir and fills it. It appears whole or not at all,
// and one that was there is kept with ".replaced" after its name.
func Create(dir string, fill func(*Tx) error) error {
	path := filepath.Join(dir, FileName)
	temp := path + durable.TempSuffix
	if err := os.RemoveAll(temp); err != nil {
		return err
	}
	db, err := open(temp)
	if err != nil {
		return err
	}
	err = db.Update(func(tx *Tx) error {
		tx.SetShared(false)
		return fill(tx)
	})
	if err = errors.Join(err, db.Close()); err != nil {
		_ = os.Remove(temp) // The next Create removes it if this fails.
		return err
	}
	if err := os.Rename(path, path+replacedSuffix); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return durable.Rename(temp, path)
}

// Open opens the database in dir, and reads all of it so that damage shows now.
func Open(dir string) (*DB, error) { return openChecked(filepath.Join(dir, FileName)) }

func openChecked(path string) (*DB, error) {
	if _, err := os.Stat(path); err != nil {
		return nil, err
	}
	db, err := open(path)
	if fault := DiskFault(err); fault != "" {
		return nil, api.Errorf(api.CodeSaveFailed, "the controller cannot open %s, because its disk %s", path, fault).
			WithRemedy("mend the disk; the controller then starts by itself")
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	err = db.View(func(tx *Tx) error {
		if err := tx.checkFormat(); err != nil {
			return err
		}
		return tx.bolt.ForEach(func(name []byte, b *bolt.Bucket) error {
			return b.ForEach(func(key, value []byte) error {
				if !json.Valid(value) {
					return fmt.Errorf("record %q of table %s is damaged", key, name)
				}
				return nil
			})
		})
	})
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), db.Close())
	}
	// A crash, or an earlier release, may have left deleted records. The first change erases them.
	db.unscrubbed.Store(true)
	return db, nil
}

func open(path string) (db *DB, err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer catch(&err)
	db = &DB{}
	db.bolt, err = bolt.Open(path, 0o600, &bolt.Options{Timeout: lockWait, OpenFile: func(name string, flag int, mode os.FileMode) (f *os.File, err error) {
		db.file, err = os.OpenFile(name, flag, mode)
		return db.file, err
	}})
	return db, err
}

// IsLost reports whether an error of Open is for a file that is missing or damaged, and not for one that may yet be read.
func IsLost(err error) bool {
	_, ofSystem := errors.AsType[syscall.Errno](err)
	return errors.Is(err, fs.ErrNotExist) || (!ofSystem && api.CodeOf(err) == "" && !errors.Is(err, bolterrors.ErrTimeout))
}

// Close waits for open transactions.
func (db *DB) Close() error { return db.bolt.Close() }

// View reads one consistent state.
func (db *DB) View(read func(*Tx) error) error {
	db.reading.RLock()
	defer db.reading.RUnlock()
	return db.run(false, read)
}

// Update saves all of a change before it returns, or none of it. A change that
// writes nothing touches no disk. What it deletes is then nowhere in the file.
func (db *DB) Update(change func(*Tx) error) error {
	var done *Tx
	err := db.run(true, func(tx *Tx) error {
		done = tx
		return change(tx)
	})
	if err != nil || !done.Written() {
		return err
	}
	_ = db.Room() // The change is saved. Whoever begins the next one asks.
	if !done.deleted && !db.unscrubbed.Load() {
		return nil
	}
	err = db.scrub()
	db.unscrubbed.Store(err != nil)
	if err != nil && done.deleted {
		return fmt.Errorf("the change is saved, and what it deleted is not yet erased from %s: %w", FileName, err)
	}
	return nil
}

// Draft runs a change and saves nothing. What it would have written is in its [Tx.Change].
func (db *DB) Draft(change func(*Tx) error) error {
	return db.run(true, func(tx *Tx) error {
		defer clear(tx.changed)
		return change(tx)
	})
}

func (db *DB) run(writable bool, use func(*Tx) error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer catch(&err)
	btx, err := db.bolt.Begin(writable)
	if err != nil {
		return err
	}
	defer btx.Rollback() //nolint:errcheck // It fails only after a commit.
	tx := &Tx{bolt: btx, changed: map[Table]bool{}}
	// A record that could not be read is the real cause of whatever followed.
	if err := use(tx); tx.err != nil {
		return tx.err
	} else if err != nil || !tx.Written() {
		return err
	}
	return btx.Commit()
}

// catch turns a panic into an error. bbolt panics on a damaged file, and the
// process that it would end also renews leases.
func catch(err *error) {
	if cause := recover(); cause != nil {
		*err = &Panic{Cause: cause, Stack: debug.Stack()}
	}
}

// Panic is a transaction that panicked, in the database or in its caller.
type Panic struct {
	Cause any
	Stack []byte
}

func (p *Panic) Error() string { return fmt.Sprintf("a transaction panicked: %v", p.Cause) }
