package compose

import (
	"context"
	"fmt"
	"runtime/metrics"
	"sync/atomic"
	"time"

	"github.com/incumbent-ha/incumbent/api"
)

// The limits on reading one project. They hold where the loader lets nothing be
// counted first: in port ranges, in merges, and in an included file's variables.
const (
	maxTime   = 10 * time.Second
	maxMemory = 256 << 20

	watchEvery = 10 * time.Millisecond
)

type runawayKey struct{}

// OnRunaway has Fill call end, from another goroutine, when a project takes too
// much time or memory. Nothing can stop the loader, so end must end the program.
func OnRunaway(ctx context.Context, end func(error)) context.Context {
	return context.WithValue(ctx, runawayKey{}, end)
}

// watch holds one Fill to the limits.
type watch struct {
	// paused is set while the time does not count.
	paused atomic.Bool
	stop   context.CancelFunc
}

func startWatch(ctx context.Context, path string) *watch {
	// An interrupt does not stop the loader, so it must not stop the watch.
	ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
	w := &watch{stop: stop}
	if end, ok := ctx.Value(runawayKey{}).(func(error)); ok {
		go func() {
			if excess := w.await(ctx); excess != "" {
				end(api.Invalid{{File: path, Message: "reading it, with the files that it names, takes more than the limit of " + excess}})
			}
		}()
	}
	return w
}

// await returns the limit that was passed, or "" once stopped.
func (w *watch) await(ctx context.Context) string {
	const remedy = "look for wide port ranges, long chains of `include` or `extends`, and an included file's `.env` or `env_file` that "
	before := heapSize()
	ticker := time.NewTicker(watchEvery)
	defer ticker.Stop()
	// Ticks are counted, and not the clock, so that a suspended program is not refused when it wakes.
	for spent := time.Duration(0); spent < maxTime; {
		select {
		case <-ctx.Done():
			return ""
		case <-ticker.C:
		}
		if heapSize() > before+maxMemory {
			return fmt.Sprintf("%v of memory; %s", api.Bytes(maxMemory), remedy+"is endless or repeats its variables")
		}
		if !w.paused.Load() {
			spent += watchEvery
		}
	}
	return fmt.Sprintf("%v; %s", maxTime, remedy+"is a pipe or nests its variables")
}

func heapSize() uint64 {
	sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
