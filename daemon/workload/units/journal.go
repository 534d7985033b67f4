package units

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/incumbent-ha/incumbent/daemon/workload"
	"github.com/incumbent-ha/incumbent/internal/output"
)

func (*group) Output(_ context.Context, r workload.Record) ([]output.Stream, error) {
	return Journals(r.(*record).All), nil
}

// Journals returns a stream for each unit. It has systemd's own lines about the unit too.
func Journals(units []string) (streams []output.Stream) {
	for _, name := range units {
		streams = append(streams, output.Stream{Key: name, Service: name, Source: unitJournal(name)})
	}
	return streams
}

// unitJournal is a unit's name, as an [output.Source]. A mark is a cursor of the journal's, which outlasts its rotation.
type unitJournal string

func (u unitJournal) Read(ctx context.Context, after output.Position, into *output.Batch) error {
	// --after-cursor may skip an entry if the cursor's own has been deleted, and would not show that it has.
	from, first := "--cursor="+after.Mark, true
	if into.Last > 0 {
		from, after = "--lines="+strconv.Itoa(into.Last), output.Position{}
	} else if after.Mark == "" {
		from = "--since=@" + strconv.FormatInt(max(1, after.At/int64(time.Second)), 10)
	}
	return u.scan(ctx, from, func(p output.Position, text []byte) bool {
		if first && after.Mark != "" {
			// The same entry has another cursor once the journal has been flushed to the disk.
			if first, into.Lost = false, p.At != after.At; !into.Lost {
				return true
			}
		}
		return (after.Mark == "" && p.At < after.At) || into.Add(p, append(text, '\n'))
	})
}

func (u unitJournal) scan(ctx context.Context, from string, visit func(output.Position, []byte) bool) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	cmd := exec.CommandContext(ctx, "journalctl", "--no-pager", "--quiet", "--output=export", "--output-fields=MESSAGE", "--unit="+patternOf(string(u)), from) //nolint:gosec // each is one argument, after its flag
	var said strings.Builder
	cmd.Env, cmd.Stderr = append(cmd.Environ(), "LC_ALL=C"), &said
	entries, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return err
	}
	if err = readExport(entries, visit); !errors.Is(err, io.EOF) {
		cancel()
		_ = cmd.Wait() // It has been killed.
		return err
	}
	// A template none of whose instances has run matches nothing, which journalctl takes for an error.
	if err := cmd.Wait(); err != nil && !strings.Contains(said.String(), "No data available") {
		return fmt.Errorf("journalctl: %w: %s", err, strings.TrimSpace(said.String()))
	}
	return nil
}

// readExport reads the journal's export format, until visit returns false or the error is io.EOF.
// Unlike the JSON, it can be read with a bound on memory: a message is cut at [output.MaxLine].
func readExport(stream io.Reader, visit func(output.Position, []byte) bool) error {
	r := bufio.NewReaderSize(stream, output.MaxLine)
	var p output.Position
	var text []byte
	for {
		name, value, err := readField(r)
		switch {
		case err != nil:
			return err
		case name == "__CURSOR":
			p.Mark = string(value)
		case name == "__REALTIME_TIMESTAMP":
			micros, _ := strconv.ParseInt(string(value), 10, 64)
			p.At = micros * int64(time.Microsecond)
		case name == "MESSAGE":
			text = bytes.TrimSuffix(value, []byte("\n"))
		case name == "":
			if !visit(p, text) {
				return nil
			}
			p, text = output.Position{}, nil
		}
	}
}

// readField reads NAME=value on one line, or a name's line followed by a length and that many bytes. An entry ends in an empty name.
func readField(r *bufio.Reader) (string, []byte, error) {
	line, err := r.ReadSlice('\n')
	name, value, isText := bytes.Cut(bytes.Clone(bytes.TrimSuffix(line, []byte("\n"))), []byte("="))
	for errors.Is(err, bufio.ErrBufferFull) {
		_, err = r.ReadSlice('\n')
	}
	if err != nil || isText || len(name) == 0 {
		return string(name), value, err
	}
	var size uint64
	if err := binary.Read(r, binary.LittleEndian, &size); err != nil {
		return "", nil, err
	}
	value = make([]byte, min(size, output.MaxLine))
	if _, err = io.ReadFull(r, value); err == nil {
		_, err = r.Discard(int(min(size, math.MaxInt32)) - len(value) + len("\n")) //nolint:gosec // bounded
	}
	return string(name), value, err
}
