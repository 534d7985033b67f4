package runtimes

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/incumbent-ha/incumbent/internal/output"
)

// unfinishedWait is how long a follower waits for the rest of a line.
const unfinishedWait = time.Second

// logFile is one of [logFiles], as an [output.Source]. A mark is an offset, which trimming does not move.
type logFile struct {
	*logFiles
	id, key string
}

// open returns a nil source for a container that has never been started.
func (l *logFiles) open(id string) (string, output.Source, error) {
	key, err := l.keyOf(id)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil, nil
	}
	return key, logFile{l, id, key}, err
}

// keyOf goes by the file, since a rollback makes a container again under its old id.
func (l *logFiles) keyOf(id string) (string, error) {
	var stat unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, l.path(id), 0, unix.STATX_INO|unix.STATX_BTIME, &stat)
	return fmt.Sprintf("%08x", crc32.ChecksumIEEE(fmt.Append(nil, id, stat.Ino, stat.Btime))), err
}

func (l logFile) Read(_ context.Context, after output.Position, into *output.Batch) error {
	f, err := os.Open(l.path(l.id))
	if err != nil {
		return err
	}
	defer f.Close()
	t, err := l.stamp(l.id)
	if err != nil {
		return err
	}
	defer t.file.Close()
	if key, _ := l.keyOf(l.id); key != l.key {
		return errors.New("it has been removed")
	}
	// A trim that overtakes a read leaves zeros in what was read, so that is read again.
	for {
		kept := keptFrom(f, t.now.end)
		start, err := readLog(f, t, kept, after, into)
		if now := keptFrom(f, t.now.end); err != nil || now <= max(kept, start) {
			return err
		}
		into.Reset()
	}
}

// keptFrom is the offset at which the punched end of a log stops.
func keptFrom(f *os.File, size int64) int64 {
	offset, err := f.Seek(0, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) {
		return size
	}
	return min(offset, size)
}

// readLog returns the offset at which it began.
func readLog(f *os.File, t times, kept int64, after output.Position, into *output.Batch) (int64, error) {
	want, err := strconv.ParseInt(after.Mark, 10, 64)
	marked := err == nil && into.Last == 0 && want >= 0 && want <= t.now.end
	if into.Last > 0 {
		want = max(0, t.now.end-int64(into.Room))
	} else if !marked {
		want = lineStart(f, t.offsetOf(after.At), t.now.end)
	}
	start := max(want, kept)
	into.Lost = marked && start > want
	// Where the text begins at no known end of a line, the first is only part of one.
	partial := start > want || (into.Last > 0 && start > 0)
	r := bufio.NewReaderSize(io.NewSectionReader(f, start, t.now.end-start), int(min(output.MaxLine, t.now.end-start+1)))
	var s stamp
	for end := start; ; partial = false {
		text, err := r.ReadSlice('\n')
		if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, bufio.ErrBufferFull) {
			return start, err
		}
		if end += int64(len(text)); end > s.end {
			s = t.covering(end)
		}
		unfinished := errors.Is(err, io.EOF) && into.Follow && time.Since(time.Unix(0, s.at)).Abs() < unfinishedWait
		switch {
		case len(text) == 0 || unfinished:
			return start, nil
		case partial && err == nil:
		case !into.Add(output.Position{At: s.at, Mark: strconv.FormatInt(end, 10)}, text):
			return start, nil
		}
	}
}

// lineStart goes back from an offset to the start of its line, unless the log ends there.
func lineStart(f *os.File, offset, size int64) int64 {
	if offset >= size {
		return size
	}
	before := make([]byte, min(offset, output.MaxLine))
	_, _ = f.ReadAt(before, offset-int64(len(before))) // The read of the lines meets the same error.
	return offset - int64(len(before)) + int64(bytes.LastIndexByte(before, '\n')+1)
}
