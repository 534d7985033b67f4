package link

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/incumbent-ha/incumbent/internal/loops"
)

var errNoPath = errors.New("no path to the node works")

// path is one way from an ingress to a runner, with its pool of spares.
type path struct {
	dial   func(context.Context) (*wire, error)
	stop   context.CancelFunc
	spares chan *wire
	wake   chan struct{}

	mu sync.Mutex
	// up is live while the path works. It is nil before it first has.
	up   context.Context
	down context.CancelFunc
	// trusted ends once the path has been down for so long that the
	// connections on it may be dead.
	trusted  context.Context
	distrust context.CancelFunc
	good     time.Time // the last answer
	failed   time.Time // the last failure of a spare
	cause    error
	dials    int // under way
	throttle throttle
	// waiting are the clients that lack a spare, the oldest first. A takeover
	// frees a crowd at once, and whoever was held longest must not come last.
	waiting []*waiter
	// served got the last spare that was waited for.
	served Party
	// taken counts the spares used in this tick and the one before.
	taken    [2]int
	backOff  time.Duration
	nextDial time.Time
}

// caller is a client's connection, and when it arrived.
type caller struct {
	party Party
	since time.Time
}

type waiter struct {
	caller
	spare chan *wire
}

func startPath(ctx context.Context, dial func(context.Context) (*wire, error)) *path {
	p := &path{dial: dial, spares: make(chan *wire, maxSpares+maxDials), wake: make(chan struct{}, 1)}
	ctx, p.stop = context.WithCancel(ctx)
	go p.tend(ctx)
	return p
}

// tend keeps the pool filled and learns whether the path works.
func (p *path) tend(ctx context.Context) {
	tick := time.NewTicker(pingEvery)
	defer tick.Stop()
	for {
		p.fill(ctx)
		select {
		case <-p.wake:
		case <-tick.C:
			p.check(ctx)
		case <-ctx.Done():
			p.fail(ctx.Err())
			return
		}
	}
}

func (p *path) working() bool { return p.up != nil && p.up.Err() == nil }

func (p *path) wanted() int {
	return min(maxSpares, minSpares+len(p.waiting)+p.taken[0]+p.taken[1])
}

func (p *path) fill(ctx context.Context) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Now().Before(p.nextDial) {
		return
	}
	most := 1
	if p.working() {
		most = p.throttle.limit()
	}
	for p.dials < most && p.dials+len(p.spares) < p.wanted() {
		p.dials++
		go p.add(ctx)
	}
}

func (p *path) add(ctx context.Context) {
	limited, cancel := context.WithTimeout(ctx, dialWithin)
	began := time.Now()
	w, err := p.dial(limited)
	cancel()
	p.mu.Lock()
	defer p.mu.Unlock()
	defer loops.Poke(p.wake)
	p.dials--
	p.throttle.note(time.Since(began), err == nil)
	if err == nil {
		p.backOff = 0
		p.keep(ctx, w)
		return
	}
	p.cause = err
	p.backOff = min(max(2*p.backOff, redialMin), redialMax)
	p.nextDial = time.Now().Add(p.backOff)
	time.AfterFunc(p.backOff, func() { loops.Poke(p.wake) })
	// A peer that is short of handshakes refuses some dials and answers others.
	if time.Since(p.good) > answerWithin && len(p.spares) == 0 && p.up != nil {
		p.down()
	}
}

// keep pools a spare that has just answered.
func (p *path) keep(ctx context.Context, w *wire) {
	if ctx.Err() != nil {
		w.reset()
		return
	}
	p.good = time.Now()
	if !p.working() {
		p.up, p.down = context.WithCancel(context.Background())
	}
	if p.trusted == nil || p.trusted.Err() != nil {
		p.trusted, p.distrust = context.WithCancel(context.Background())
	}
	if len(p.waiting) > 0 {
		// No party is served twice running while another waits, so one client's
		// burst takes at most half of the handshakes.
		next := max(0, slices.IndexFunc(p.waiting, func(w *waiter) bool { return w.party != p.served }))
		p.served = p.waiting[next].party
		p.waiting[next].spare <- w
		p.waiting = slices.Delete(p.waiting, next, next+1)
		return
	}
	select {
	case p.spares <- w:
	default:
		w.reset()
	}
}

// check pings the oldest spare, lets the pool shrink after a burst, and distrusts
// the connections of a path that stays down.
func (p *path) check(ctx context.Context) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.up != nil && !p.working() && time.Since(p.good) > sessionSilence {
		p.distrust()
	}
	p.taken = [2]int{0, p.taken[0]}
	for surplus := (len(p.spares) - p.wanted() + 1) / 2; surplus > 0; surplus-- {
		if w := p.poll(); w != nil {
			w.reset()
		}
	}
	w := p.poll()
	if w == nil {
		return
	}
	p.dials++ // so that it is not replaced while it is out
	go func() {
		err := w.ping()
		if err != nil {
			w.reset()
			p.fail(err)
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		p.dials--
		if err == nil {
			p.keep(ctx, w)
		}
		loops.Poke(p.wake)
	}()
}

func (p *path) poll() *wire {
	select {
	case w := <-p.spares:
		return w
	default:
		return nil
	}
}

// fail drops every spare after one has failed: they share its fate.
func (p *path) fail(cause error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.failed, p.cause = time.Now(), cause
	if p.up != nil {
		p.down()
	}
	for w := p.poll(); w != nil; w = p.poll() {
		w.reset()
	}
	loops.Poke(p.wake)
}

// hurry dials now if the path is down, for a client is waiting.
func (p *path) hurry() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.nextDial = time.Time{}
	loops.Poke(p.wake)
}

// take returns a spare for a client, and a context that ends if the path is
// distrusted. It waits only while the path works.
func (p *path) take(ctx context.Context, client caller) (*wire, context.Context, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.working() {
		return nil, nil, errNoPath
	}
	loops.Poke(p.wake)
	w := p.poll()
	if w == nil {
		w = p.await(ctx, client)
	}
	if w == nil {
		return nil, nil, cmp.Or(ctx.Err(), errNoPath)
	}
	p.taken[0]++
	return w, p.trusted, nil
}

// await queues for the next spare, with the lock let go meanwhile.
func (p *path) await(ctx context.Context, client caller) *wire {
	me, up := &waiter{caller: client, spare: make(chan *wire, 1)}, p.up
	at, _ := slices.BinarySearchFunc(p.waiting, client.since, func(w *waiter, t time.Time) int { return w.since.Compare(t) })
	p.waiting = slices.Insert(p.waiting, at, me)
	p.mu.Unlock()
	select {
	case w := <-me.spare:
		p.mu.Lock()
		return w
	case <-up.Done():
	case <-ctx.Done():
	}
	p.mu.Lock()
	if at := slices.Index(p.waiting, me); at >= 0 {
		p.waiting = slices.Delete(p.waiting, at, at+1)
		return nil
	}
	return <-me.spare
}

// state says whether the path works, and whether it has failed of late.
func (p *path) state() (working, shunned bool, cause error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.working(), time.Since(p.failed) < shunFor, p.cause
}

// queuedFor is how much longer than a path's quickest a handshake may take
// before the peer counts as overloaded. It is well inside answerWithin.
const queuedFor = 500 * time.Millisecond

// throttle says how many handshakes a path may have under way. A slow peer that
// shares its processor among maxDials finishes none in time, and the dials that
// replace them keep it so.
type throttle struct {
	held     int // back from maxDials
	quickest time.Duration
}

func (t *throttle) limit() int { return maxDials - t.held }

// note takes in a handshake's outcome. A quick refusal says nothing about load.
func (t *throttle) note(took time.Duration, succeeded bool) {
	if succeeded && (t.quickest == 0 || took < t.quickest) {
		t.quickest = took
	}
	switch {
	case took > t.quickest+queuedFor:
		t.held = maxDials - max(minSpares, t.limit()/2)
	case succeeded:
		t.held = max(0, t.held-1)
	}
}
