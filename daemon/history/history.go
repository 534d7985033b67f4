// Package history keeps a node's latest starts and stops across restarts, for
// the audit log of a controller that was down. No decision depends on it, so it
// is written in the background and may be lost.
package history

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/cluster"
	"github.com/incumbent-ha/incumbent/daemon/durable"
	"github.com/incumbent-ha/incumbent/internal/loops"
)

const (
	version = 1
	// Kept is how many changes a node remembers.
	Kept = 512
	// settle keeps the write off the disk while the start that it records needs it.
	settle = 250 * time.Millisecond
)

type file struct {
	Version int              `json:"version"`
	Changes []cluster.Change `json:"changes"`
}

// Log is safe for concurrent use. Only Run waits for the disk.
type Log struct {
	path string
	log  *slog.Logger
	kick chan struct{}
	// foreign is true if a later release wrote the file, which is then left for it.
	foreign bool

	mu      sync.Mutex
	changes []cluster.Change
}

// Open reads the history in a state directory. One that is unreadable starts afresh.
func Open(dir string, log *slog.Logger) *Log {
	l := &Log{path: filepath.Join(dir, "history.json"), log: log, kick: make(chan struct{}, 1)}
	var f file
	data, err := os.ReadFile(l.path)
	if err == nil {
		err = cluster.Decode("history", data, version, &f)
	}
	l.foreign = api.CodeOf(err) == api.CodeNewerVersion
	if err == nil {
		l.changes = f.Changes
	} else if !errors.Is(err, fs.ErrNotExist) {
		log.Warn("the history of starts and stops begins afresh", "error", err)
	}
	return l
}

// Add appends a change.
func (l *Log) Add(change cluster.Change) {
	l.mu.Lock()
	l.changes = append(l.changes, change)
	l.changes = l.changes[max(0, len(l.changes)-Kept):]
	l.mu.Unlock()
	loops.Poke(l.kick)
}

// Recall adds the start of a copy that an earlier daemon left running, unless
// that daemon lived long enough to write it down.
func (l *Log) Recall(start cluster.Change) {
	if !slices.ContainsFunc(l.Changes(), func(c cluster.Change) bool { return c.Slot == start.Slot && c.Token == start.Token }) {
		l.Add(start)
	}
}

// Changes returns what is remembered, oldest first.
func (l *Log) Changes() []cluster.Change {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.changes)
}

// Run writes changes to disk until ctx ends.
func (l *Log) Run(ctx context.Context) {
	for !l.foreign {
		select {
		case <-ctx.Done():
			return
		case <-l.kick:
		}
		loops.Sleep(ctx, settle) // An exit cuts the wait short, and not the write.
		data, err := json.Marshal(file{Version: version, Changes: l.Changes()})
		if err == nil {
			err = durable.WriteFile(l.path, data, 0o600)
		}
		if err != nil {
			l.log.Warn("cannot save the history of starts and stops", "error", err)
		}
	}
}
