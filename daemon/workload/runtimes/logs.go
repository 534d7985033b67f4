package runtimes

import (
	"errors"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/incumbent-ha/incumbent/internal/loops"
)

const (
	logSuffix    = ".log"
	trimInterval = 2 * time.Second
	// trimUnit is a multiple of any file system's block, so that a trim leaves no zeros outside its hole.
	trimUnit = 1 << 20
)

// logFiles are the files that containerd's shims append containers' output to.
// A shim never reopens its file, so the old end is punched out rather than
// rotated away: no line is lost in the act, and the file's size only seems to grow.
type logFiles struct {
	dir  string
	stop chan struct{}
	// changes is nil on a host that is out of inotify instances. Times are then only as fine as trimInterval.
	changes  *os.File
	stamping sync.Mutex
}

func keepLogs(dir string) *logFiles {
	l := &logFiles{dir: dir, stop: make(chan struct{})}
	if fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK); err == nil {
		l.changes = os.NewFile(uintptr(fd), "inotify")
		l.watchFolder()
		go l.stampChanges()
	}
	go func() {
		for {
			select {
			case <-l.stop:
				return
			case <-loops.Next(trimInterval):
				l.trim()
			}
		}
	}()
	return l
}

func (l *logFiles) close() {
	close(l.stop)
	_ = l.changes.Close()
}

func (l *logFiles) path(id string) string { return filepath.Join(l.dir, id+logSuffix) }

// remove leaves no empty folder with the last log, so that an uninstall finds no data.
func (l *logFiles) remove(id string) error {
	l.stamping.Lock()
	defer l.stamping.Unlock()
	err := errors.Join(os.RemoveAll(l.path(id)), os.RemoveAll(l.timesPath(id)))
	_ = os.Remove(filepath.Join(l.dir, timesFolder)) // It fails while other logs have times.
	return err
}

// trim has nobody to tell of an error, and runs again soon.
func (l *logFiles) trim() {
	l.watchFolder()
	logs, _ := os.ReadDir(l.dir)
	for _, entry := range logs {
		l.stampFile(entry.Name())
		punchOut(filepath.Join(l.dir, entry.Name()), maxLogSize)
	}
	stamped, _ := os.ReadDir(filepath.Join(l.dir, timesFolder))
	for _, entry := range stamped {
		if _, err := os.Stat(l.path(entry.Name())); os.IsNotExist(err) {
			_ = os.Remove(l.timesPath(entry.Name()))
		}
		punchOut(l.timesPath(entry.Name()), maxTimesSize)
	}
}

// punchOut frees the older half of a file that has outgrown its limit.
func punchOut(path string, limit int64) {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil || stat.Blocks*512 <= limit {
		return
	}
	if f, err := os.OpenFile(path, os.O_WRONLY, 0); err == nil {
		_ = unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, (stat.Size-limit/2)/trimUnit*trimUnit)
		_ = f.Close()
	}
}

func (l *logFiles) append(id, note string, text []byte) error {
	f, err := os.OpenFile(l.path(id), os.O_RDWR|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	if note != "" {
		last := []byte{'\n'}
		if info, err := f.Stat(); err == nil && info.Size() > 0 {
			_, _ = f.ReadAt(last, info.Size()-1) // At worst the note shares a line.
		}
		if last[0] != '\n' {
			note = "\n" + note
		}
		text = append([]byte(note+"\n"), text...)
	}
	_, err = f.Write(text)
	return errors.Join(err, f.Close())
}
