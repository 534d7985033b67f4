// Package logs gives a program its logger. No caller ever waits for a log: what a
// stalled journal or terminal does not take is dropped. It imports nothing of ours.
package logs

import (
	"io"
	"log/slog"
	"os"
	"slices"

	"github.com/coreos/go-systemd/v22/journal"
)

// backlog is how many entries wait for a stalled reader before more are dropped.
const backlog = 256

// New returns a logger to standard error. If that is the systemd journal, each
// entry has a priority and a field for each attribute.
func New() *slog.Logger {
	if connected, _ := journal.StderrIsJournalStream(); connected {
		return slog.New(newHandler(journal.Send))
	}
	return Text(os.Stderr)
}

// Text returns a logger that drops lines rather than wait for a stalled journal.
func Text(to io.Writer) *slog.Logger {
	lines := make(lossyWriter, backlog)
	go func() {
		for line := range lines {
			_, _ = to.Write(line)
		}
	}()
	return slog.New(slog.NewTextHandler(lines, nil))
}

type lossyWriter chan []byte

func (w lossyWriter) Write(line []byte) (int, error) {
	select {
	case w <- slices.Clone(line):
	default:
	}
	return len(line), nil
}
