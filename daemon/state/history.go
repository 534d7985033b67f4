package state

import (
	"context"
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
	// historyLength is how many changes a node remembers.
	historyLength = 512
	historyRoom   = 16 << 10
	// settle keeps the write off the disk while the start that it records needs it.
	settle = 250 * time.Millisecond
)

type savedHistory struct {
	Version int              `json:"version"`
	Changes []cluster.Change `json:"changes"`
}

// History is safe for concurrent use. Only Run waits for the disk.
type History struct {
	file *durable.Reserved
	log  *slog.Logger
	kick chan struct{}
	// foreign is true if a later release wrote the file, which is then left for it.
	foreign bool

	mu      sync.Mutex
	changes []cluster.Change
}

// OpenHistory reads the history in a state directory. One that is unreadable starts afresh.
func OpenHistory(dir string, log *slog.Logger) *History {
	file := &durable.Reserved{Path: filepath.Join(dir, "history.json"), Room: historyRoom}
	h := &History{file: file, log: log, kick: make(chan struct{}, 1)}
	var f savedHistory
	data, err := os.ReadFile(file.Path)
	if err == nil {
		err = cluster.Decode("history", data, historyVersion, &f)
	}
	h.foreign = api.CodeOf(err) == api.CodeNewerVersion
	if err == nil {
		h.changes = f.Changes
	} else if !errors.Is(err, fs.ErrNotExist) {
		log.Warn("the history of starts and stops begins afresh", "error", err)
	}
	return h
}

func (h *History) Add(change cluster.Change) {
	h.mu.Lock()
	h.changes = append(h.changes, change)
	h.changes = h.changes[max(0, len(h.changes)-historyLength):]
	h.mu.Unlock()
	loops.Poke(h.kick)
}

// Recall adds the start of a copy that an earlier daemon left running, unless
// that daemon lived long enough to write it down.
func (h *History) Recall(start cluster.Change) {
	if !slices.ContainsFunc(h.Changes(), func(c cluster.Change) bool { return c.Slot == start.Slot && c.Token == start.Token }) {
		h.Add(start)
	}
}

// Changes returns what is remembered, oldest first.
func (h *History) Changes() []cluster.Change {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.changes)
}

// Run writes changes to disk until ctx ends.
func (h *History) Run(ctx context.Context) {
	for !h.foreign {
		select {
		case <-ctx.Done():
			return
		case <-h.kick:
		}
		loops.Sleep(ctx, settle) // An exit cuts the wait short, and not the write.
		if err := writeJSON(h.file, savedHistory{Version: historyVersion, Changes: h.Changes()}); err != nil {
			h.log.Warn("cannot save the history of starts and stops", "error", err)
		}
	}
}
