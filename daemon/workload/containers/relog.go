package containers

import (
	"errors"
	"io/fs"
	"sync"
)

const (
	noteLost     = "incumbent: lines were lost here, because the log could not be written"
	noteTookOver = "incumbent: lines may have been lost here, because the runtime stopped writing the log"
)

// relog writes a container's log in the place of its runtime. No method waits for the disk.
type relog struct {
	// write appends the note, if there is one, on a line of its own, and then the text.
	write func(note string, text []byte) error

	mu   sync.Mutex
	busy bool
	// note is owed to the log before any more text.
	note string
}

func (l *relog) owe(note string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.note != noteLost {
		l.note = note
	}
}

// offer writes what is owed and what take returns. While the last write is under way it does nothing, and calls nothing.
func (l *relog) offer(take func() []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.busy {
		return
	}
	note, text := l.note, take()
	if note == "" && len(text) == 0 {
		return
	}
	l.busy, l.note = true, ""
	go func() {
		err := l.write(note, text)
		l.mu.Lock()
		defer l.mu.Unlock()
		l.busy = false
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			l.note = noteLost
		}
	}()
}
