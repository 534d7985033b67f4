package link

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/incumbent-ha/incumbent/internal/config"
)

func TestTheClientThatWaitedLongestGetsTheNextSpare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := &path{spares: make(chan *wire, 1), wake: make(chan struct{}, 1)}
		p.keep(t.Context(), &wire{})
		p.poll()

		const impatient = 4
		served, now := make(chan int, 5), time.Now()
		ctx, giveUp := context.WithCancel(t.Context())
		defer giveUp()
		for _, age := range []int{2, 1, impatient, 5, 3} {
			go func() {
				own := t.Context()
				if age == impatient {
					own = ctx
				}
				if _, _, err := p.take(own, caller{since: now.Add(-time.Duration(age) * time.Second)}); !errors.Is(err, context.Canceled) {
					served <- age
				}
			}()
			synctest.Wait()
		}
		giveUp()
		synctest.Wait()
		for _, want := range []int{5, 3, 2, 1} {
			p.mu.Lock()
			p.keep(t.Context(), &wire{})
			p.mu.Unlock()
			if got := <-served; got != want {
				t.Errorf("the spare went to a client of %d s, before one of %d s", got, want)
			}
		}
	})
}

func TestOneClientsBurstDoesNotTakeEverySpare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := &path{spares: make(chan *wire, 1), wake: make(chan struct{}, 1)}
		p.keep(t.Context(), &wire{})
		p.poll()
		served := make(chan rune)
		for _, client := range "aaaabc" {
			go func() {
				_, _, _ = p.take(t.Context(), caller{Party{Client: string(client)}, time.Now()})
				served <- client
			}()
			time.Sleep(time.Millisecond)
		}
		var order []rune
		for range 6 {
			p.mu.Lock()
			p.keep(t.Context(), &wire{})
			p.mu.Unlock()
			order = append(order, <-served)
		}
		if string(order) != "abacaa" {
			t.Errorf("the spares went to %s", string(order))
		}
	})
}

// crowd sends 100 clients down a path at once, and counts those served within a hold.
func crowd(t *testing.T, handshake func(context.Context) error) (served int64) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Duration(config.Default().Limits.HoldTimeout))
		defer cancel()
		p := &path{spares: make(chan *wire, maxSpares+maxDials), wake: make(chan struct{}, 1)}
		p.dial = func(ctx context.Context) (*wire, error) { return &wire{}, handshake(ctx) }
		var count atomic.Int64
		var all sync.WaitGroup
		all.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
				p.fill(t.Context())
			}
		})
		for range 100 {
			all.Go(func() {
				for since := time.Now(); ctx.Err() == nil; time.Sleep(trialMax) {
					if _, _, err := p.take(ctx, caller{since: since}); err == nil {
						count.Add(1)
						return
					}
				}
			})
		}
		all.Wait()
		time.Sleep(2 * dialWithin)
		served = count.Load()
	})
	return served
}

func TestACrowdGetsThroughToASlowOrDistantHolder(t *testing.T) {
	var busy atomic.Int64
	for name, handshake := range map[string]func(context.Context) error{
		"150 ms of a shared processor": func(ctx context.Context) error {
			busy.Add(1)
			defer busy.Add(-1)
			for range 15 {
				if time.Sleep(time.Duration(busy.Load()) * 10 * time.Millisecond); ctx.Err() != nil {
					return ctx.Err()
				}
			}
			return nil
		},
		"1.5 s of round trips": func(context.Context) error { time.Sleep(1500 * time.Millisecond); return nil },
	} {
		if served := crowd(t, handshake); served != 100 {
			t.Errorf("with handshakes that take %s, %d clients of 100 were served", name, served)
		}
	}
}
