// Package logs gives a program its logger. No caller ever waits for a log: what a
// stalled journal or terminal does not take is dropped. It imports nothing of ours.
package logs

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode"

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
	lines := make(lossyWriter, backlog)
	go func() {
		for line := range lines {
			_, _ = os.Stderr.Write(line)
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

type entry struct {
	message  string
	priority journal.Priority
	fields   map[string]string
}

type handler struct {
	entries chan entry
	// attrs have their groups in their keys already.
	attrs []slog.Attr
	group string
}

func newHandler(send func(string, journal.Priority, map[string]string) error) handler {
	h := handler{entries: make(chan entry, backlog)}
	go func() {
		for e := range h.entries {
			_ = send(e.message, e.priority, e.fields) // There is nowhere else to say so.
		}
	}()
	return h
}

func (handler) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }

func (h handler) WithGroup(name string) slog.Handler {
	h.group += name + "."
	return h
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	h.attrs = slices.Clip(h.attrs)
	for _, a := range attrs {
		h.attrs = append(h.attrs, slog.String(h.group+a.Key, a.Value.Resolve().String()))
	}
	return h
}

// Handle repeats the attributes in the message, which is all that plain journalctl shows.
func (h handler) Handle(_ context.Context, r slog.Record) error {
	e := entry{message: r.Message, priority: journal.PriInfo, fields: map[string]string{"SYSLOG_IDENTIFIER": filepath.Base(os.Args[0])}}
	if strings.ContainsFunc(e.message, unicode.IsControl) {
		e.message = strconv.Quote(e.message)
	}
	if r.Level >= slog.LevelError {
		e.priority = journal.PriErr
	} else if r.Level >= slog.LevelWarn {
		e.priority = journal.PriWarning
	}
	for _, a := range h.WithAttrs(slices.Collect(r.Attrs)).(handler).attrs {
		value := a.Value.String()
		e.fields[fieldName(a.Key)] = value
		if value == "" || strings.ContainsFunc(value, func(r rune) bool { return r == ' ' || r == '"' || !unicode.IsPrint(r) }) {
			value = strconv.Quote(value)
		}
		e.message += " " + a.Key + "=" + value
	}
	select {
	case h.entries <- e:
	default:
	}
	return nil
}

// fieldName has a prefix, so that no attribute can stand in for a field of the journal's own.
func fieldName(key string) string {
	return "INCUMBENT_" + strings.Map(func(r rune) rune {
		if r = unicode.ToUpper(r); (r < 'A' || r > 'Z') && (r < '0' || r > '9') {
			return '_'
		}
		return r
	}, key)
}
