package daemon

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"sync/atomic"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/host"
	"github.com/incumbent-ha/incumbent/gate/deadline"
	"github.com/incumbent-ha/incumbent/internal/config"
	"github.com/incumbent-ha/incumbent/lease"
)

// referenceClocks says which clocks outside the kernel are answering.
type referenceClocks struct{ rtc, hypervisor atomic.Bool }

// watchFreezes watches the reference clocks of a node that may hold or vote, and
// passes on a runner's order for the hardware watchdog.
func (n *node) watchFreezes(ctx context.Context) {
	if n.runner != nil {
		order := deadline.Reset{Device: n.config.Reset.Device, Seconds: int(time.Duration(n.config.Reset.Timeout) / time.Second)}
		if err := deadline.WriteReset(n.runner.gate.Paths(), order); err != nil {
			n.log.Error("cannot tell the watchdog whether to arm the reset", "error", err)
		}
	} else if !n.config.Leases {
		return
	}
	if n.config.Freeze.RTC != "" {
		go n.watchRTC(ctx)
	}
	if n.config.Freeze.HypervisorPort != 0 {
		go n.watchHypervisor(ctx)
	}
}

func (n *node) watchRTC(ctx context.Context) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	dir, warned := n.config.Freeze.RTC, false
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

func (n *node) watchHypervisor(ctx context.Context) {
	cid, port := n.config.Freeze.HypervisorCID, n.config.Freeze.HypervisorPort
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
		unarmed = errors.New("the hardware watchdog is not armed: " + reset.Why)
	}
	n.problems.set(api.CodeResetUnarmed, unarmed)
}

// serveClock makes this machine a reference clock for its guests. It need not be in a cluster.
func (d *daemon) serveClock(port int) {
	boot, err := readBootID()
	if err == nil {
		var listener net.Listener
		if listener, err = host.ListenVsock(uint32(port)); err == nil {
			err = host.ServeClock(d.life, listener, boot, deadline.Now)
		}
	}
	if err != nil {
		d.Log.Error("guests cannot read this machine's clock; is vhost_vsock loaded?", "port", port, "error", err)
	}
}
