// Package userfile reads a file that a user has named, which may be a pipe or
// an endless device. It knows nothing of what the file means.
package userfile

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"
)

// writerWait is how long a named pipe may be without a writer. One that has a writer is waited for.
const writerWait = 3 * time.Second

// ReadUpTo returns one byte more than the limit of a file that is over it.
func ReadUpTo(path string, limit int) ([]byte, error) {
	f, err := Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, int64(limit)+1))
}

// Open is os.Open, which would wait for good for a pipe that nothing writes to.
func Open(path string) (*os.File, error) {
	if info, err := os.Stat(path); err != nil || info.Mode()&fs.ModeNamedPipe == 0 {
		return os.Open(path)
	}
	type result struct {
		f   *os.File
		err error
	}
	// Nothing ends an open that waits. If it returns late, the collector closes the file.
	opened := make(chan result, 1)
	go func() {
		f, err := os.Open(path)
		opened <- result{f, err}
	}()
	select {
	case r := <-opened:
		return r.f, r.err
	case <-time.After(writerWait):
		return nil, &fs.PathError{Op: "open", Path: path,
			Err: fmt.Errorf("it is a pipe, and no program has opened it for writing within the limit of %v", writerWait)}
	}
}
