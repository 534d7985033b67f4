package host

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/incumbent-ha/incumbent/lease"
)

// guest has a clock that a test can hold back, and keeps what its reference clock says.
type guest struct {
	sync.Mutex
	began   time.Time
	skipped time.Duration
	gaps    []Gap
	state   error
}

func (g *guest) observer() Observer {
	g.began, g.state = time.Now(), errors.New("not asked yet")
	return Observer{
		Now:   func() lease.Time { return lease.Time(time.Hour + time.Since(g.began)) },
		Gap:   func(gap Gap) { g.locked(func() { g.gaps = append(g.gaps, gap) }) },
		State: func(err error) { g.locked(func() { g.state = err }) },
	}
}

func (g *guest) locked(do func()) {
	g.Lock()
	defer g.Unlock()
	do()
}

// pause lets the world's time pass and not the guest's.
func (g *guest) pause(d time.Duration) { g.locked(func() { g.skipped += d }) }

func (g *guest) world() lease.Time {
	g.Lock()
	defer g.Unlock()
	return lease.Time(time.Since(g.began) + g.skipped)
}

// expect waits, and then wants one gap in the range, or none if that is empty.
func (g *guest) expect(t *testing.T, wait, least, most time.Duration) {
	t.Helper()
	time.Sleep(wait)
	synctest.Wait()
	g.locked(func() {
		if g.state != nil || len(g.gaps) != int(min(most, 1)) || most > 0 && (g.gaps[0].Length < least || g.gaps[0].Length > most) {
			t.Errorf("state %v and gaps %v, want between %v and %v", g.state, g.gaps, least, most)
		}
		g.gaps = nil
	})
}

func TestHypervisorShowsAPauseAndNothingElse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			g     guest
			far   net.Conn
			boot  lease.BootID = 1
			delay time.Duration
		)
		dial := func() (near net.Conn, _ error) {
			g.locked(func() {
				near, far = net.Pipe()
				go answerGuest(far, boot, func() lease.Time {
					var d time.Duration
					g.locked(func() { d, delay = delay, 0 })
					time.Sleep(d)
					return g.world()
				})
			})
			return near, nil
		}
		ctx, stop := context.WithCancel(t.Context())
		go WatchHypervisor(ctx, dial, g.observer())
		g.expect(t, time.Minute, 0, 0)

		g.pause(3 * time.Second)
		g.expect(t, 2*clockInterval, 2900*time.Millisecond, 3*time.Second)

		for _, slow := range []time.Duration{time.Second, 2 * clockTimeout} {
			g.locked(func() { delay = slow })
			g.expect(t, 10*time.Second, 0, 0)
		}

		// A pause that broke the connection still shows.
		g.locked(func() { _ = far.Close() })
		g.pause(3 * time.Second)
		g.expect(t, 3*clockInterval, 2900*time.Millisecond, 3*time.Second)

		// After a migration, another machine's clock answers.
		g.locked(func() { boot, _ = 2, far.Close() })
		g.pause(time.Hour)
		g.expect(t, time.Second, 0, 0)
		stop()
		time.Sleep(time.Second)
	})
}

func TestRTCHintsAtAPauseAndNotAtItsOwnTicks(t *testing.T) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		var g guest
		o := g.observer()
		now := o.Now
		o.Now = func() lease.Time {
			seconds := 1_800_000_000 + time.Duration(g.world())/time.Second
			if err := os.WriteFile(filepath.Join(dir, "since_epoch"), fmt.Appendf(nil, "%d\n", seconds), 0o600); err != nil {
				t.Error(err)
			}
			return now()
		}
		go WatchRTC(t.Context(), dir, o)
		g.expect(t, 3*time.Second, 0, 0)
		g.pause(10 * time.Second)
		g.expect(t, rtcInterval, 8*time.Second, 10*time.Second)
		g.pause(-time.Hour)
		g.expect(t, time.Second, 0, 0)
	})
}

func TestClockServerKeepsOnlyAGuestsNewestConnections(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	go func() { _ = ServeClock(t.Context(), listener, 0x0102, func() lease.Time { return 0x0304 }) }()
	var conns []net.Conn
	for range guestConnections + 1 {
		conn, err := net.Dial("tcp", listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		// These bytes are version 1, which every later release must still give and read.
		const want = "\x01\x00\x00\x00\x00\x00\x00\x01\x02\x00\x00\x00\x00\x00\x00\x03\x04"
		if answer, err := askClock(conn); err != nil || string(answer[:]) != want {
			t.Fatalf("got %x, %v", answer, err)
		}
		conns = append(conns, conn)
	}
	if _, err := conns[0].Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("the oldest connection gives %v", err)
	}
}
