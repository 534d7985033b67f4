package state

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
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/durable"
	"github.com/incumbent-ha/incumbent/internal/loops"
)

const (
	historyVersion = 1
	// Kept is how many changes a node remembers.
	Kept = 512
	// settle keeps the write off the disk while the start that it records needs it.
	settle = 250 * time.Millisecond
)

type historyFile struct {
	Version int              `json:"version"`
	Changes []cluster.Change `json:"changes"`
}

// History is safe for concurrent use. Only Run waits for the disk.
type History struct {
	path string
	log  *slog.Logger
	kick chan struct{}
	// foreign is true if a later release wrote the file, which is then left for it.
	foreign bool

	mu      sync.Mutex
	changes []cluster.Change
}

// OpenHistory reads the history in a state directory. One that is unreadable starts afresh.
func OpenHistory(dir string, log *slog.Logger) *History {
	l := &History{path: filepath.Join(dir, "history.json"), log: log, kick: make(chan struct{}, 1)}
	var f historyFile
	data, err := os.ReadFile(l.path)
	if err == nil {
		err = cluster.Decode("history", data, historyVersion, &f)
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
func (l *History) Add(change cluster.Change) {
	l.mu.Lock()
	l.changes = append(l.changes, change)
	l.changes = l.changes[max(0, len(l.changes)-Kept):]
	l.mu.Unlock()
	loops.Poke(l.kick)
}

// Recall adds the start of a copy that an earlier daemon left running, unless
// that daemon lived long enough to write it down.
func (l *History) Recall(start cluster.Change) {
	if !slices.ContainsFunc(l.Changes(), func(c cluster.Change) bool { return c.Slot == start.Slot && c.Token == start.Token }) {
		l.Add(start)
	}
}

// Changes returns what is remembered, oldest first.
func (l *History) Changes() []cluster.Change {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.changes)
}

// Run writes changes to disk until ctx ends.
func (l *History) Run(ctx context.Context) {
	for !l.foreign {
		select {
		case <-ctx.Done():
			return
		case <-l.kick:
		}
		loops.Sleep(ctx, settle) // An exit cuts the wait short, and not the write.
		data, err := json.Marshal(historyFile{Version: historyVersion, Changes: l.Changes()})
		if err == nil {
			err = durable.WriteFile(l.path, data, 0o600)
		}
		if err != nil {
			l.log.Warn("cannot save the history of starts and stops", "error", err)
		}
	}
}
