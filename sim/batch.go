package sim

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Failure is a seed that broke a rule.
type Failure struct {
	Seed uint64
	*Violation
}

// RunRange plays every step-th seed from first up to end, on every core. It stops early
// once it has limit failures, and returns them by seed.
func RunRange(first, end, step uint64, limit int) (Stats, []Failure) {
	var (
		next     atomic.Uint64
		workers  sync.WaitGroup
		mu       sync.Mutex
		stats    Stats
		failures []Failure
	)
	next.Store(first)
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for seed := next.Add(step) - step; seed < end; seed = next.Add(step) - step {
				result := runGuarded(seed)
				mu.Lock()
				stats.Add(result.Stats)
				if result.Violation != nil {
					if failures = append(failures, Failure{seed, result.Violation}); len(failures) >= limit {
						next.Store(end)
					}
				}
				mu.Unlock()
			}
		})
	}
	workers.Wait()
	slices.SortFunc(failures, func(a, b Failure) int { return int(a.Seed - b.Seed) })
	return stats, failures
}

// endless is far more real time than any seed takes, even on a busy machine.
const endless = 3 * time.Minute

// runGuarded turns a panic into a failure, so that its seed is known. An
// endless loop cannot be unwound, and ends the program.
func runGuarded(seed uint64) (result Result) {
	defer time.AfterFunc(endless, func() {
		debug.SetTraceback("all")
		panic(fmt.Sprintf("seed %d never ends", seed))
	}).Stop()
	defer func() {
		if cause := recover(); cause != nil {
			result.Violation = &Violation{Checker: "panic", Detail: fmt.Sprintf("%v\n%s", cause, debug.Stack())}
		}
	}()
	return Run(seed, nil)
}
