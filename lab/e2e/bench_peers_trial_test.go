package e2e

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/lab/meter"
	"github.com/incumbent-ha/incumbent/lab/peers"
	"github.com/incumbent-ha/incumbent/lab/trace"
)

var (
	deathCount = flag.Int("deaths", 10, "how many times each product's holder loses power")
	deathsFor  = flag.Duration("deaths-for", 3*time.Minute, "the time after which a slow product is given no further death")
	phaseSeed  = flag.Uint64("phase-seed", 1, "the seed for the moments of the faults")
)

// faultTail is how long a fault goes on once a successor runs.
const faultTail = 3 * time.Second

// trial injects faults into one product's hosts and reads the result from the
// trace. It returns its errors, so that several can run side by side.
type trial struct {
	peers.Group
	product peers.Product
	b       *testing.B
	traces  trace.Reader
	random  *rand.Rand
	// patience bounds each wait, and so a fault to which no successor comes.
	patience time.Duration
}

func newTrial(b *testing.B, group peers.Group, product peers.Product) *trial {
	return &trial{
		Group: group, product: product, b: b, patience: labtest.Patience,
		traces: trace.Reader{Dir: group.Lab.Dir()}, random: rand.New(rand.NewPCG(*phaseSeed, 0)),
	}
}

func (t *trial) trace() (trace.Trace, error) {
	runs, err := t.traces.Read()
	return runs.Policy(t.Name), err
}

// await is labtest.Await at a pace that leaves the cores to the product.
func (t *trial) await(what string, pace time.Duration, check func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(t.b.Context(), t.patience)
	defer cancel()
	var last error
	if lab.Await(ctx, pace, func() bool { last = check(ctx); return last == nil }) != nil {
		return fmt.Errorf("%s: waited %v for %s: %w", t.Name, t.patience, what, last)
	}
	return nil
}

// holding is a product at rest.
type holding struct {
	trace.Run
	host   *lab.Host
	leader bool
}

// holder fails unless exactly one copy's process exists.
func (t *trial) holder() (trace.Run, error) {
	runs, err := t.trace()
	if err != nil {
		return trace.Run{}, err
	}
	living := runs.Where(func(r trace.Run) bool { return trace.Ended(t.Lab.Dir(), r.Instance) != nil })
	if len(living) != 1 {
		return trace.Run{}, fmt.Errorf("%d copies are alive:\n%v", len(living), living)
	}
	return living[0], nil
}

// rest waits until the product has got over the last fault, and then for a phase,
// from 0 to 1, of its heartbeat. That is counted from the copy's start.
func (t *trial) rest(phase float64) (held holding, err error) {
	traits := t.product.Traits()
	err = t.await("one copy and every host back", max(50*time.Millisecond, traits.Heartbeat/4), func(ctx context.Context) error {
		before, err := t.holder()
		if err != nil {
			return err
		}
		leader, err := t.product.Ready(ctx)
		if err != nil {
			return err
		}
		time.Sleep(traits.Settle)
		beat := traits.Heartbeat
		time.Sleep((time.Duration(phase*float64(beat)) + beat - time.Since(before.First)%beat) % beat)
		if held.Run, err = t.holder(); err != nil || held.Instance != before.Instance {
			return errors.Join(errors.New("the copy did not last"), err)
		}
		held.leader = leader == held.Node
		held.host, err = t.Lab.Host(held.Node)
		return err
	})
	return held, err
}

func (t *trial) awaitSuccessor(old trace.Run) (next trace.Run, err error) {
	err = t.await(fmt.Sprint("a successor to ", old), 50*time.Millisecond, func(context.Context) error {
		runs, err := t.trace()
		if runs = runs.Where(func(r trace.Run) bool { return r.First.After(old.Last) && r.Node != old.Node }); len(runs) == 0 {
			return errors.Join(errNoSuccessor, err)
		}
		next = runs[0]
		return nil
	})
	return next, err
}

var errNoSuccessor = errors.New("no other host has started a copy")

// death is one power cut.
type death struct {
	gap    time.Duration
	leader bool
	next   trace.Run
}

// deaths cuts the holder's power again and again. Each cut falls at random in a
// share of the heartbeat of its own, so that a few cuts cover all of it.
func (t *trial) deaths() ([]death, error) {
	var all []death
	began := time.Now()
	for _, share := range t.random.Perm(*deathCount) {
		if len(all) > 0 && time.Since(began) > *deathsFor {
			break
		}
		d, err := t.death((float64(share) + t.random.Float64()) / float64(*deathCount))
		if err != nil {
			return all, err
		}
		all = append(all, d)
	}
	return all, nil
}

func (t *trial) death(phase float64) (death, error) {
	old, err := t.rest(phase)
	if err != nil {
		return death{}, err
	}
	if err := old.host.Kill(); err != nil {
		return death{}, err
	}
	next, err := t.awaitSuccessor(old.Run)
	if err != nil {
		return death{}, err
	}
	runs, err := t.trace()
	if err != nil {
		return death{}, err
	}
	gap := runs.Where(func(r trace.Run) bool { return r.Instance == old.Instance || r.Instance == next.Instance }).Gap()
	t.b.Logf("%s: %s dies at phase %.2f (leader: %t): gap %v to %s", t.Name, old.Node, phase, old.leader, gap.Round(time.Millisecond), next.Node)
	// A boot takes the cores, which clients that are still on their way over need.
	time.Sleep(200 * time.Millisecond)
	if err := old.host.Boot(t.b.Context()); err != nil {
		return death{}, err
	}
	return death{gap, old.leader, next}, t.product.Rejoin(t.b.Context(), old.host)
}

// ordeal is a fault that the holder outlives.
type ordeal struct {
	name       string
	begin, end func(*lab.Host) error
	// pauses is set if the copy stands still, so that only what it does afterwards counts.
	pauses bool
}

func (t *trial) ordeals() []ordeal {
	signal := func(signal syscall.Signal) func(*lab.Host) error {
		return func(h *lab.Host) error {
			pids := h.PIDs(t.product.Traits().Daemons...)
			if len(pids) == 0 {
				return fmt.Errorf("%s runs no daemon of %s", h.Name, t.Name)
			}
			for _, pid := range pids {
				_ = syscall.Kill(pid, signal) // fails only for a child that is gone already
			}
			return nil
		}
	}
	return []ordeal{
		{name: "partition", begin: (*lab.Host).Isolate, end: (*lab.Host).Heal},
		{name: "hang", begin: signal(syscall.SIGSTOP), end: signal(syscall.SIGCONT)},
		{name: "freeze", begin: (*lab.Host).Freeze, end: (*lab.Host).Thaw, pauses: true},
	}
}

// overlaps returns how long two copies ran under each ordeal and in its wake.
func (t *trial) overlaps() (map[string]time.Duration, error) {
	overlaps := map[string]time.Duration{}
	old, err := t.rest(t.random.Float64())
	if err != nil {
		return nil, err
	}
	for _, o := range t.ordeals() {
		from := time.Now()
		if err := o.begin(old.host); err != nil {
			return nil, err
		}
		if _, err := t.awaitSuccessor(old.Run); errors.Is(err, errNoSuccessor) {
			t.b.Log(err)
		} else if err != nil {
			return nil, err
		}
		time.Sleep(faultTail)
		lasted, suffered := time.Since(from), old
		if o.pauses {
			from = time.Now()
		}
		if err := o.end(old.host); err != nil {
			return nil, err
		}
		if old, err = t.rest(t.random.Float64()); err != nil {
			return nil, fmt.Errorf("after a %s: %w", o.name, err)
		}
		runs, err := t.trace()
		if err != nil {
			return nil, err
		}
		overlaps[o.name] = runs.From(from).Overlap()
		t.b.Logf("%s: %s of %s (leader: %t) for %v: overlap %v", t.Name, o.name, suffered.Node, suffered.leader,
			lasted.Round(time.Millisecond), overlaps[o.name].Round(time.Millisecond))
	}
	return overlaps, nil
}

// memory is the mean over the hosts, in bytes, with the product at rest.
func (t *trial) memory() (int, error) {
	_, err := t.rest(0)
	traits, total := t.product.Traits(), 0
	for _, h := range t.Hosts {
		for _, pid := range h.PIDs(slices.Concat(traits.Daemons, traits.Helpers)...) {
			memory, _ := meter.MemoryOf(pid) // a helper that has ended has none
			total += memory.Resident
		}
	}
	return total / len(t.Hosts), err
}
