package workload

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/durable"
	"github.com/incumbent-ha/incumbent/internal/loops"
	"github.com/incumbent-ha/incumbent/internal/output"
)

const (
	// keptVersions is how many replaced workloads leave their output. The last failure is kept besides.
	keptVersions = 3
	failureFile  = "failure.json"
	// keepWait bounds one piece of keeping, and so what a hung runtime or disk adds to a rollout.
	keepWait = 3 * time.Second
	// lastWords is how long a dead copy's lines may take to reach its log. The next copy starts later than twice that.
	lastWords = 100 * time.Millisecond
	// clockTick is how far a file's time may be behind the clock.
	clockTick = 10 * time.Millisecond
)

// Exiter is a Copy that can say which service's exit has ended it.
type Exiter interface {
	// Exit returns nil if none has, or if the status is not known when the context ends.
	Exit(ctx context.Context) *api.Exit
}

// keeper saves a placement's output beside its work, so that no seal waits for a log or a disk.
type keeper struct {
	// latest is closed when the newest job has ended.
	latest atomic.Pointer[chan struct{}]
	// busy is true while a job runs, which on a stalled disk may be long after its time.
	busy atomic.Bool
	// exit is that of the last copy that failed.
	exit atomic.Pointer[api.Exit]
}

// OutputDir has all the output that a node keeps beyond its containers' lives.
func OutputDir(stateDir string) string { return filepath.Join(stateDir, "output") }

func (f Files) outputFile(name string) string {
	return filepath.Join(OutputDir(f.StateDir), f.Policy, name)
}

// keep runs a job after the earlier ones. It does not wait.
func (p *Placement) keep(job func(context.Context) error) {
	done := make(chan struct{})
	earlier := p.keeper.latest.Swap(&done)
	go func() {
		defer close(done)
		awaitJob(p.node.life, earlier)
		err := errors.New("the disk has not finished an earlier write")
		if p.keeper.busy.CompareAndSwap(false, true) {
			defer p.keeper.busy.Store(false)
			ctx, cancel := context.WithTimeout(p.node.life, keepWait)
			defer cancel()
			err = job(ctx)
		}
		if err != nil && p.node.life.Err() == nil {
			p.log.Warn("cannot keep a copy's output", "error", err)
		}
	}()
}

func awaitJob(ctx context.Context, done *chan struct{}) {
	if done != nil {
		select {
		case <-*done:
		case <-ctx.Done():
		case <-time.After(keepWait + lastWords):
		}
	}
}

// keepVersion must come before anything that removes the prepared workload's logs.
func (p *Placement) keepVersion(ctx context.Context) {
	r := p.prepared.Load()
	if r == nil {
		return
	}
	p.keep(func(ctx context.Context) error {
		k, err := r.keep(ctx, output.Query{})
		if k.Empty() {
			return err
		}
		// Numbers are times, so that they go on rising after the folder has been removed.
		have := p.keptNumbers()
		k.Number = max(time.Now().UnixNano(), newest(have)+1)
		for _, old := range have[:max(0, len(have)+1-keptVersions)] {
			err = errors.Join(err, os.Remove(p.outputFile(keptName(old))))
		}
		return errors.Join(err, p.saveOutput(keptName(k.Number), k))
	})
	awaitJob(ctx, p.keeper.latest.Load())
}

// keepFailure is for a copy that has been sealed.
func (p *Placement) keepFailure(r *run) {
	ended := time.Now()
	p.keep(func(ctx context.Context) error {
		f := api.Failure{At: ended}
		if e, ok := r.Copy.(Exiter); ok {
			f.Exit = e.Exit(ctx)
		}
		p.keeper.exit.Store(f.Exit)
		return p.saveFailure(ctx, r, f, ended.Add(2*lastWords))
	})
}

// KeepCrash saves the output so far of a copy that is about to restart one of its services. It does not wait.
func (p *Placement) KeepCrash(exit api.Exit) {
	if r, f := p.run.Load(), (api.Failure{At: time.Now(), Exit: &exit}); r != nil {
		p.keep(func(ctx context.Context) error { return p.saveFailure(ctx, r, f, f.At.Add(2*clockTick)) })
	}
}

func (p *Placement) saveFailure(ctx context.Context, r *run, f api.Failure, until time.Time) error {
	loops.Sleep(ctx, lastWords-time.Since(f.At))
	k, err := r.prepared.keep(ctx, output.Query{Since: r.began, Until: until})
	k.Failure = &f
	return errors.Join(err, p.saveOutput(failureFile, k))
}

// keep returns what it could read, even with an error.
func (r *prepared) keep(ctx context.Context, q output.Query) (output.Kept, error) {
	streams, listErr := r.workload.Output(ctx, r.record)
	k, err := output.Keep(ctx, q, streams)
	return k, errors.Join(listErr, err)
}

// DropOutput removes what has been kept of a deleted policy's output. It does not wait.
func (m *Manager) DropOutput(policy string) {
	p := m.placement(policy)
	p.keep(func(context.Context) error { return os.RemoveAll(p.outputFile("")) })
}

func (f Files) saveOutput(name string, k output.Kept) error {
	text, err := json.Marshal(k)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(f.outputFile(""), 0o700); err != nil {
		return err
	}
	return durable.Swap(f.outputFile(name), text, 0o600)
}

// loadOutput takes a file that a power cut has damaged for none.
func (f Files) loadOutput(name string) (k output.Kept, found bool) {
	if found, _ = readJSON(f.outputFile(name), output.KeptVersion, &k); !found {
		return output.Kept{}, false
	}
	return k, true
}

func keptName(number int64) string { return strconv.FormatInt(number, 10) + ".json" }

func (f Files) keptNumbers() (numbers []int64) {
	entries, _ := os.ReadDir(f.outputFile("")) // Most placements have no such folder.
	for _, e := range entries {
		if n, err := strconv.ParseInt(strings.TrimSuffix(e.Name(), ".json"), 10, 64); err == nil {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	return numbers
}

func newest(numbers []int64) int64 { return slices.Max(append([]int64{0}, numbers...)) }

// Exit is that of the last copy that failed here, or nil. It never blocks.
func (m *Manager) Exit(policy string) *api.Exit { return m.placement(policy).keeper.exit.Load() }

// Output returns a page of a placement's output.
func (m *Manager) Output(ctx context.Context, policy string, q output.Query) (output.Page, error) {
	if err := api.CheckPolicyName(policy); err != nil {
		return output.Page{}, err
	}
	p := m.placement(policy)
	if q.Previous {
		return p.failure(ctx, q)
	}
	r := p.prepared.Load()
	page, err := p.page(ctx, r, q)
	if again := p.prepared.Load(); err != nil && (again != r || (r != nil && r.Adopted)) {
		return p.page(ctx, again, q) // A log was removed as it was read.
	}
	return page, err
}

func (p *Placement) failure(ctx context.Context, q output.Query) (output.Page, error) {
	awaitJob(ctx, p.keeper.latest.Load())
	k, _ := p.loadOutput(failureFile)
	page, err := output.Tail(ctx, time.Now(), q, k.Open(), 0)
	if page.Failure = k.Failure; k.Failure != nil {
		page.Failure.Ago = api.Duration(time.Since(k.Failure.At).Round(time.Millisecond))
	}
	return page, err
}

// page relies on a log being kept before it is removed. A new cursor skips only what was kept before
// the logs were listed. One that goes on gets what was kept after, so a log is in one list or the other.
func (p *Placement) page(ctx context.Context, r *prepared, q output.Query) (page output.Page, err error) {
	now, skipped := time.Now(), newest(p.keptNumbers())
	var live []output.Stream
	if r != nil {
		live, err = r.workload.Output(ctx, r.record)
	} else if !q.Follow {
		k, found := p.loadOutput(keptName(skipped))
		if live = k.Open(); !found {
			err = ErrNotPrepared
		}
	}
	if err != nil {
		return page, err
	}
	if q.Cursor == nil {
		return output.Tail(ctx, now, q, live, skipped)
	}
	var kept []output.Kept
	for _, number := range p.keptNumbers() {
		if number > q.Cursor.Kept {
			k, _ := p.loadOutput(keptName(number))
			k.Number = number
			kept = append(kept, k)
		}
	}
	return output.Next(ctx, now, q, live, kept)
}

// Logs returns the last lines of each service as text, or with 0 as many as can be asked for.
func (m *Manager) Logs(ctx context.Context, policy string, lines int) ([]byte, error) {
	if lines <= 0 {
		lines = api.MaxLogLines
	}
	page, err := m.Output(ctx, policy, output.Query{Last: lines})
	return page.Text(), err
}
