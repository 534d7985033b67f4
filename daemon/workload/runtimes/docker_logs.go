package runtimes

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"hash/crc32"
	"io"
	"math"
	"strconv"
	"time"

	"github.com/containerd/errdefs"
	docker "github.com/docker/docker/api/types/container"
	"github.com/docker/docker/pkg/stdcopy"

	"github.com/incumbent-ha/incumbent/internal/output"
)

// dockerPiece is the size at which Docker parts a line into entries, which all have the same time.
const dockerPiece = 16 << 10

// dockerLog is a container's log, as an [output.Source]. Docker has no positions, and its times can fall: between
// standard output and standard error, or with the clock. So a mark is a checksum, by which the entry is found again.
type dockerLog struct {
	tty bool
	// tail opens the last entries, which Docker reads across its rotated files.
	tail func(ctx context.Context, entries int) (io.ReadCloser, error)
}

func (r *dockerRuntime) Log(ctx context.Context, id string) (string, output.Source, error) {
	c, err := r.client.now(ctx).ContainerInspect(ctx, id)
	if errdefs.IsNotFound(err) {
		return "", nil, nil
	} else if err != nil {
		return "", nil, err
	}
	return id[:min(len(id), 12)], dockerLog{c.Config.Tty, func(ctx context.Context, entries int) (io.ReadCloser, error) {
		o := docker.LogsOptions{ShowStdout: true, ShowStderr: true, Timestamps: true}
		if entries < math.MaxInt {
			o.Tail = strconv.Itoa(entries)
		}
		return r.client.now(ctx).ContainerLogs(ctx, id, o)
	}}, nil
}

func (d dockerLog) Read(ctx context.Context, after output.Position, into *output.Batch) error {
	if into.Last > 0 {
		// The last entry's mark depends on all of its line's pieces, and on the entry before them.
		return d.scan(ctx, into.Last+2*output.MaxLine/dockerPiece, into.Add)
	}
	// Asking by time would have Docker decode the whole log for every page.
	for _, entries := range []int{128, 4096, 32768, math.MaxInt} {
		into.Reset()
		if enough, err := d.readWithin(ctx, entries, after, into); enough || err != nil {
			return err
		}
	}
	return nil
}

// readWithin reports whether that many entries reach back to the position, or are all that there are.
func (d dockerLog) readWithin(ctx context.Context, entries int, after output.Position, into *output.Batch) (bool, error) {
	var seen int
	var found, older bool
	err := d.scan(ctx, entries, func(p output.Position, text []byte) bool {
		seen++
		switch {
		case found:
			return into.Add(p, text)
		case p == after:
			into.Reset()
			found = true
		case !after.Precedes(p.At):
			older = true
		default:
			// These serve if the mark is not found. With none to find, they begin the page.
			found = after.Mark == "" && (older || entries == math.MaxInt)
			into.Add(p, text)
		}
		return true
	})
	into.Lost = after.Mark != "" && !found && !older
	return found || seen < entries || (older && after.Mark == ""), err
}

var errEnough = errors.New("no more is wanted")

// scan calls visit for each of the last entries, until that returns false.
func (d dockerLog) scan(ctx context.Context, entries int, visit func(output.Position, []byte) bool) error {
	stream, err := d.tail(ctx, entries)
	if err != nil {
		return err
	}
	defer stream.Close()
	w := &entryWriter{visit: visit}
	if d.tty {
		err = w.copyLines(stream)
	} else {
		_, err = stdcopy.StdCopy(w, w, stream)
	}
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

// entryWriter takes one entry in each write: its time, a space and its text.
type entryWriter struct {
	visit func(output.Position, []byte) bool
	// at and sum are the last entry's.
	at  int64
	sum uint32
}

func (w *entryWriter) Write(entry []byte) (int, error) {
	written, text, _ := bytes.Cut(entry, []byte(" "))
	if at, err := time.Parse(time.RFC3339Nano, string(written)); err != nil {
		text = entry
	} else {
		// With a terminal, nothing but their times parts the pieces of a line.
		if len(text) > dockerPiece+1 {
			text = bytes.ReplaceAll(text, entry[:len(written)+1], nil)
		}
		if at.UnixNano() != w.at {
			w.at, w.sum = at.UnixNano(), uint32(w.at) //nolint:gosec // only a seed
		}
	}
	w.sum = crc32.Update(w.sum, crc32.IEEETable, entry)
	if !w.visit(output.Position{At: w.at, Mark: strconv.FormatUint(uint64(w.sum), 36)}, text) {
		return 0, errEnough
	}
	return len(entry), nil
}

func (w *entryWriter) copyLines(stream io.Reader) error {
	for r := bufio.NewReaderSize(stream, output.MaxLine); ; {
		line, err := r.ReadSlice('\n')
		if len(line) > 0 {
			if _, err := w.Write(line); err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return err
		}
	}
}
