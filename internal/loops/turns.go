package loops

import (
	"context"
	"sync"
	"time"
)

// Turns bounds how many jobs of a kind are under way, first come first served.
// A job that is slow loses its turn and goes on, so one that hangs holds up no other for long.
type Turns struct {
	taken   chan struct{}
	longest time.Duration
}

// NewTurns has so many turns, each of which lasts at most so long.
func NewTurns(count int, longest time.Duration) *Turns {
	return &Turns{make(chan struct{}, count), longest}
}

// Take waits for a turn, or for the end of ctx, on which the job itself will fail.
func (t *Turns) Take(ctx context.Context) (done func()) {
	select {
	case t.taken <- struct{}{}:
		return t.begin()
	case <-ctx.Done():
		return func() {}
	}
}

// Try returns nil if no turn is free.
func (t *Turns) Try() (done func()) {
	select {
	case t.taken <- struct{}{}:
		return t.begin()
	default:
		return nil
	}
}

func (t *Turns) begin() (done func()) {
	end := sync.OnceFunc(func() { <-t.taken })
	late := time.AfterFunc(t.longest, end)
	return func() { late.Stop(); end() }
}
