package runtimes

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/incumbent-ha/incumbent/internal/loops"
)

const trimInterval = 2 * time.Second

// logFiles are the files that containerd's shims append containers' output to.
// A shim never reopens its file, so the old end is punched out rather than
// rotated away: no line is lost in the act, and the file's size only seems to grow.
type logFiles struct {
	dir  string
	stop chan struct{}
}

func keepLogs(dir string) *logFiles {
	l := &logFiles{dir: dir, stop: make(chan struct{})}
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

func (l *logFiles) close()                 { close(l.stop) }
func (l *logFiles) path(id string) string  { return filepath.Join(l.dir, id+".log") }
func (l *logFiles) remove(id string) error { return os.RemoveAll(l.path(id)) }

// trim has nobody to tell of an error, and runs again soon.
func (l *logFiles) trim() {
	entries, _ := os.ReadDir(l.dir)
	for _, entry := range entries {
		path := filepath.Join(l.dir, entry.Name())
		var stat unix.Stat_t
		if unix.Stat(path, &stat) != nil || stat.Blocks*512 <= maxLogSize {
			continue
		}
		if f, err := os.OpenFile(path, os.O_WRONLY, 0); err == nil {
			_ = unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, stat.Size-maxLogSize/2)
			_ = f.Close()
		}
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

func (l *logFiles) tail(id string, lines int) ([]byte, error) {
	f, err := os.Open(l.path(id))
	if os.IsNotExist(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	text, err := io.ReadAll(io.NewSectionReader(f, max(0, info.Size()-maxLogRead), maxLogRead))
	return lastLines(text, lines), err
}

// lastLines returns all of the text if n is not positive.
func lastLines(text []byte, n int) []byte {
	if n <= 0 {
		return text
	}
	start := len(bytes.TrimSuffix(text, []byte("\n")))
	for ; n > 0 && start >= 0; n-- {
		start = bytes.LastIndexByte(text[:start], '\n')
	}
	return text[start+1:]
}

// tailWriter keeps the last maxLogRead bytes that were written to it.
type tailWriter struct {
	text []byte
}

func (w *tailWriter) Write(p []byte) (int, error) {
	w.text = append(w.text, p...)
	w.text = w.text[max(0, len(w.text)-maxLogRead):]
	return len(p), nil
}
