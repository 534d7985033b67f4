package daemon

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/host"
	"github.com/incumbent-ha/incumbent/gate/deadline"
	"github.com/incumbent-ha/incumbent/internal/config"
	"github.com/incumbent-ha/incumbent/lease"
)

// referenceClocks says which clocks outside the kernel are answering.
type referenceClocks struct {
	rtc, hypervisor atomic.Bool
	// stop ends the watchers.
	stop     context.CancelFunc
	watchers sync.WaitGroup
}

// orderReset passes on a runner's order for the hardware watchdog.
func (n *node) orderReset(r config.Reset) error {
	if n.runner == nil {
		return nil
	}
	order := deadline.Reset{Device: r.Device, Seconds: int(time.Duration(r.Timeout) / time.Second)}
	return wrap("cannot tell the watchdog whether to arm the reset", deadline.WriteReset(n.runner.gate.Paths(), order))
}

// watchFreezes watches the reference clocks of a node that may hold or vote, in place of those that it watched.
func (n *node) watchFreezes() {
	if n.runner == nil && !n.config.Leases {
		return
	}
	r, clocks := &n.references, n.settings().Freeze
	if r.stop != nil {
		r.stop()
		r.watchers.Wait()
		r.rtc.Store(false)
		r.hypervisor.Store(false)
		n.problems.set(api.CodeClockUnreadable, nil)
	}
	var ctx context.Context
	ctx, r.stop = context.WithCancel(n.daemon.life)
	if clocks.RTC != "" {
		r.watchers.Go(func() { n.watchRTC(ctx, clocks.RTC) })
	}
	if clocks.HypervisorPort != 0 {
		r.watchers.Go(func() { n.watchHypervisor(ctx, clocks.HypervisorCID, clocks.HypervisorPort) })
	}
}

func (n *node) watchRTC(ctx context.Context, dir string) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	warned := false
	host.WatchRTC(ctx, dir, host.Observer{
		Now: deadline.Now,
		Gap: func(gap host.Gap) {
			n.loop.ask(func(now lease.Now) { n.loop.agent.Suspect(now, gap.Since, gap.Length) })
			n.log.Warn("the RTC has jumped ahead, so this host may have been paused", "by", gap.Length)
		},
		State: func(err error) {
			n.references.rtc.Store(err == nil)
			switch {
			case dir == config.DefaultRTC && errors.Is(err, fs.ErrNotExist):
				stop() // Many machines have none.
			case err != nil && !warned:
				warned = true
				n.log.Warn("cannot read the RTC", "error", err)
			}
		},
	})
}

func (n *node) watchHypervisor(ctx context.Context, cid, port int) {
	host.WatchHypervisor(ctx, host.Vsock(uint32(cid), uint32(port)), host.Observer{
		Now: deadline.Now,
		Gap: func(gap host.Gap) {
			n.loop.ask(func(now lease.Now) { n.loop.agent.Lost(now, gap.Since, gap.Length) })
			n.log.Warn("this host's clock stood still", "atLeast", gap.Length, "clock", "hypervisor")
		},
		State: func(err error) {
			n.references.hypervisor.Store(err == nil)
			n.problems.set(api.CodeClockUnreadable, unreadableClock(port, err))
		},
	})
}

func unreadableClock(port int, err error) error {
	return wrap(fmt.Sprintf("the hypervisor's clock does not answer on vsock port %d", port), err)
}

// reportFreezes adds a runner's reference clocks and its hardware watchdog to its fences.
func (n *node) reportFreezes(f *api.Fences) {
	f.RTC, f.Hypervisor = n.references.rtc.Load(), n.references.hypervisor.Load()
	reset := n.runner.gate.Watchdog().Reset
	f.Reset = f.Watchdog && reset.Armed
	var unarmed error
	if reset.Why != "" {
		unarmed = errors.New("the hardware watchdog is not armed as the config says: " + reset.Why)
	}
	n.problems.set(api.CodeResetUnarmed, unarmed)
}

// serveClock makes this machine a reference clock for its guests. It need not be in a cluster.
func serveClock(ctx context.Context, l net.Listener, _ endpoint) error {
	boot, err := readBootID()
	if err != nil {
		return err
	}
	return host.ServeClock(ctx, l, boot, deadline.Now)
}
