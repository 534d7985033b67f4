package daemon

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"time"
	"unicode"

	sd "github.com/coreos/go-systemd/v22/daemon"

	"github.com/incumbent-ha/incumbent/daemon/agent"
	"github.com/incumbent-ha/incumbent/internal/loops"
	"github.com/incumbent-ha/incumbent/lease"
)

// exitWait bounds a clean exit. The next daemon must renew within the term, so
// a task that is stuck on a disk or a runtime is left behind.
const exitWait = 200 * time.Millisecond

// supervisor talks to systemd, which may stop reading, from a goroutine of its own.
type supervisor struct {
	beats chan string
	// refusal follows the status until a reload succeeds.
	refusal atomic.Value
}

func newSupervisor(ctx context.Context) *supervisor {
	s := &supervisor{beats: make(chan string, 1)}
	go func() {
		for told := ""; ; {
			select {
			case <-ctx.Done():
				return
			case status := <-s.beats:
				if refusal, _ := s.refusal.Load().(string); refusal != "" {
					status += "; " + refusal
				}
				// systemd passes each READY on to the whole bus.
				beat := sd.SdNotifyWatchdog
				if status != told {
					beat += "\n" + sd.SdNotifyReady + "\nSTATUS=" + status
				}
				// A lost beat is made up for by the next.
				if _, err := sd.SdNotify(false, beat); err == nil {
					told = status
				}
			}
		}
	}()
	return s
}

// beat says that the daemon is ready and alive. It never blocks.
func (s *supervisor) beat(status string) {
	select {
	case s.beats <- status:
	default:
	}
}

// reloaded has `systemctl status` show why a reload failed, or stop showing that.
func (s *supervisor) reloaded(err error) {
	var refusal string
	if err != nil {
		// A new line would begin another message to systemd, which also drops one that is long or is not UTF-8.
		words := strings.FieldsFunc(err.Error(), func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) })
		refusal = fmt.Sprintf("the last reload failed: %.500s", strings.ToValidUTF8(strings.Join(words, " "), "?"))
	}
	s.refusal.Store(refusal)
}

// idle beats until the lease loop takes that over.
func (d *daemon) idle() {
	for d.node.Load() == nil && d.life.Err() == nil {
		d.supervisor.beat("not joined to a cluster")
		<-loops.Next(agent.HostInterval)
	}
}

// awaitHandover waits, if the host is shutting down, until its slots are released.
func (d *daemon) awaitHandover() {
	select {
	case <-d.Leave:
	default:
		return
	}
	n := d.node.Load()
	for left := n == nil; !left; {
		left = n.loop.holds(context.Background(), func(lease.Now) bool { return n.loop.agent.Left() })
		// After the last look, this lets the releases be repeated.
		time.Sleep(agent.HostInterval)
	}
}

func (d *daemon) awaitTasks() {
	done := make(chan struct{})
	go func() {
		d.tasks.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(exitWait):
	}
}
