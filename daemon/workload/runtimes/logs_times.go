package runtimes

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sort"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// A shim writes no times. So when a log grows, the daemon adds a stamp to a file of times: the
// log's size and its time of change, as two little-endian 64-bit numbers. A line has the time of
// the first stamp that covers it. Lines written while no daemon ran have the time of the last of them.
const (
	timesFolder = "times.1"
	stampSize   = 16
	// stampPause lets a busy log wake the daemon only so often.
	stampPause = 20 * time.Millisecond
	// maxTimesSize bounds a file of times. Its old end is punched out, and reads as stamps that cover nothing.
	maxTimesSize = 8 << 20
)

type stamp struct{ end, at int64 }

func (l *logFiles) timesPath(id string) string { return filepath.Join(l.dir, timesFolder, id) }

// times is a log's stamps. It ends with one for the log as it is now, which may not be in the file.
type times struct {
	file  *os.File
	saved int
	now   stamp
}

func (t times) at(i int) stamp {
	if i >= t.saved {
		return t.now
	}
	var b [stampSize]byte
	_, _ = t.file.ReadAt(b[:], int64(i)*stampSize)                                                  // One that cannot be read covers nothing.
	return stamp{int64(binary.LittleEndian.Uint64(b[:])), int64(binary.LittleEndian.Uint64(b[8:]))} //nolint:gosec // as it was written
}

// covering is the stamp of the line that ends at an offset.
func (t times) covering(end int64) stamp {
	return t.at(sort.Search(t.saved, func(i int) bool { return t.at(i).end >= end }))
}

// offsetOf is where the first text that is not older than a time begins.
func (t times) offsetOf(at int64) int64 {
	if i := sort.Search(t.saved+1, func(i int) bool { return t.at(i).at >= at }); i > 0 {
		return t.at(i - 1).end
	}
	return 0
}

// stamp brings a log's times up to date, as far as the disk allows. The caller closes their file, which may be nil.
func (l *logFiles) stamp(id string) (times, error) {
	l.stamping.Lock()
	defer l.stamping.Unlock()
	log, err := os.Stat(l.path(id))
	if err != nil {
		return times{}, err
	}
	t := times{now: stamp{log.Size(), log.ModTime().UnixNano()}}
	open := func() (*os.File, error) { return os.OpenFile(l.timesPath(id), os.O_RDWR|os.O_CREATE, 0o600) }
	if t.file, err = open(); errors.Is(err, fs.ErrNotExist) && os.Mkdir(filepath.Join(l.dir, timesFolder), 0o700) == nil {
		t.file, _ = open()
	}
	var last stamp
	if info, err := t.file.Stat(); err == nil && info.Size() >= stampSize {
		t.saved = int(info.Size() / stampSize)
		last = t.at(t.saved - 1)
	}
	if last.end > t.now.end { // A power cut has shortened the log, or it is another.
		t.saved, last = sort.Search(t.saved, func(i int) bool { return t.at(i).end > t.now.end }), stamp{}
		_ = t.file.Truncate(int64(t.saved) * stampSize)
	}
	if last.end == t.now.end {
		t.now.at = max(last.at, 0) // Trimming changes the log's time too.
		return t, nil
	}
	b, _ := binary.Append(nil, binary.LittleEndian, [2]int64{t.now.end, t.now.at})
	_, _ = t.file.WriteAt(b, int64(t.saved)*stampSize) // The next stamp covers for one that fails.
	return t, nil
}

func (l *logFiles) stampFile(name string) {
	if id, ok := strings.CutSuffix(name, logSuffix); ok {
		t, _ := l.stamp(id)
		_ = t.file.Close()
	}
}

// watchFolder may be called again, for a folder that has been replaced.
func (l *logFiles) watchFolder() {
	if conn, err := l.changes.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { _, _ = unix.InotifyAddWatch(int(fd), l.dir, unix.IN_MODIFY) }) //nolint:gosec // a descriptor
	}
}

// stampChanges returns once the logs are closed. What it misses is stamped by the next trim.
func (l *logFiles) stampChanges() {
	for events := make([]byte, 16<<10); ; time.Sleep(stampPause) {
		n, err := l.changes.Read(events)
		if err != nil {
			return
		}
		changed := map[string]bool{}
		for rest := events[:n]; len(rest) >= unix.SizeofInotifyEvent; {
			end := unix.SizeofInotifyEvent + int(binary.NativeEndian.Uint32(rest[unix.SizeofInotifyEvent-4:]))
			changed[string(bytes.TrimRight(rest[unix.SizeofInotifyEvent:end], "\x00"))], rest = true, rest[end:]
		}
		for name := range changed {
			l.stampFile(name)
		}
	}
}
