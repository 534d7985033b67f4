package server

import (
	"context"
	"sync"
	"time"

	"github.com/incumbent-ha/incumbent/api"
)

// askControllerEvery is longer than askEvery, since each call costs the controller a TLS handshake.
const askControllerEvery = 500 * time.Millisecond

// work keeps the controller's latest list of unfinished operations on another
// node, so that the page there never waits long for a controller that has died.
type work struct {
	mu         sync.Mutex
	operations []api.Operation
	// asked is when the last call began. Pending is closed when the one under way ends.
	asked   time.Time
	pending chan struct{}
}

// active is empty while the controller does not answer.
func (w *work) active(ctx context.Context, n Node) []api.Operation {
	w.mu.Lock()
	if since := time.Since(w.asked); w.pending == nil && since >= askControllerEvery {
		if since > reportTimeout {
			w.operations = nil // No page has been open, and these may be long finished.
		}
		w.asked, w.pending = time.Now(), make(chan struct{})
		go w.fetch(context.WithoutCancel(ctx), n)
	}
	pending, late := w.pending, w.asked.Add(lateAfter)
	w.mu.Unlock()
	if pending != nil {
		select {
		case <-pending:
		case <-time.After(time.Until(late)):
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.operations
}

func (w *work) fetch(ctx context.Context, n Node) {
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	var operations []api.Operation
	if transport, err := n.Uplink(); err == nil {
		// The page has its own word for a controller that is out of reach.
		operations, _ = api.NewClientOver(transport).Operations(ctx, api.OperationQuery{Active: true})
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.operations = operations
	close(w.pending)
	w.pending = nil
}
