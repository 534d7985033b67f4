// Package address puts a policy's floating address on the host that holds its
// slot. It owns that address, the address filter that silences it at the deadline with
// no process alive and keeps clients from a copy that is not ready, and its
// announcements.
//
// It reads the placement's lease and never writes it, and it never removes an
// address that it did not add.
package address

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"math"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/incumbent-ha/incumbent/gate/deadline"
	"github.com/incumbent-ha/incumbent/internal/loops"
)

const (
	// firstRepeat is the wait before an announcement is repeated. It doubles.
	firstRepeat = 100 * time.Millisecond
	// refresh is the wait at which the doubling ends. Announcements go on, since
	// a former holder that wakes from a pause may answer before it learns of it.
	refresh = 5 * time.Second
	// dialPoll is the longest wait to learn that a copy has dialled out from the
	// address. The announcement then comes before its SYN is sent again.
	dialPoll = 400 * time.Millisecond
)

// ErrNoLease refuses an address that no live lease covers.
var ErrNoLease = errors.New("a floating address needs a live lease")

// Floating is one placement's address. Its methods may be called concurrently.
type Floating struct {
	life   context.Context
	paths  deadline.Paths
	policy string
	log    *slog.Logger
	// noTCX acts like a kernel before 6.6.
	noTCX bool

	mu     sync.Mutex
	wanted netip.Prefix
	ready  bool
	hush   context.CancelFunc
}

// New touches nothing. The end of life leaves the address as it is, to the next daemon.
func New(life context.Context, paths deadline.Paths, policy string, log *slog.Logger) *Floating {
	return &Floating{life: life, paths: paths, policy: policy, log: log.With("policy", policy), hush: func() {}}
}

// Hold adds the address, behind its filter, to the interface that is on its
// subnet. Call it before the copy starts, which may bind to it. An address that
// an earlier daemon added is kept as it is.
func (f *Floating) Hold(prefix netip.Prefix) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.wanted = prefix
	if _, err := f.hold(); err != nil {
		return fmt.Errorf("floating address %s: %w", prefix, err)
	}
	return nil
}

func (f *Floating) hold() (deadline.Address, error) {
	clock, err := deadline.NewClock()
	if err != nil {
		return deadline.Address{}, err
	}
	lease, err := deadline.OpenMap(f.paths, clock, f.policy)
	if err != nil {
		return deadline.Address{}, err
	}
	defer lease.Close()
	// A stop closes the lease before it calls Drop, so a start that it overtook ends here.
	if l, err := lease.Read(); err != nil || !l.Live(deadline.Now()) {
		return deadline.Address{}, errors.Join(ErrNoLease, err)
	}
	host, err := survey()
	if err != nil {
		return deadline.Address{}, err
	}
	if old, err := deadline.ReadAddress(f.paths, f.policy); err == nil {
		// The address is added last, so if it is there, so is its filter.
		if old.Prefix.Addr() == f.wanted.Addr() && host.has(old.Link, old.Prefix) {
			return old, nil
		}
		if _, err := remove(f.paths, f.policy); err != nil {
			return old, err
		}
		if host, err = survey(); err != nil {
			return old, err
		}
	} else if !errors.Is(err, fs.ErrNotExist) {
		return old, err
	}
	a, err := host.place(f.wanted)
	if err != nil {
		return a, err
	}
	if err := deadline.WriteAddress(f.paths, f.policy, a); err != nil {
		return a, err
	}
	if err := f.attach(a, lease); err != nil {
		return a, fmt.Errorf("attach its filter: %w", err)
	}
	return a, netlink.AddrAdd(device(a.Link), kernelAddress(a.Prefix))
}

// Keep says whether the copy of a held address is ready. One that is not gets
// no new clients. Call it after Hold and at each change.
//
// Until Drop or the end of ctx it adds the address again if it vanishes, and
// announces it once the copy is ready or has dialled out from it.
func (f *Floating) Keep(ctx context.Context, ready bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if ctx.Err() != nil || !f.wanted.IsValid() {
		return
	}
	f.hush()
	f.ready = ready
	_, _ = f.tellFilter() // keep tries again, and logs a failure.
	var held context.Context
	held, f.hush = context.WithCancel(f.life)
	go f.keep(held, ctx, f.wanted.Addr(), ready)
}

// keep outlives wanted, so that the filter stays shut while an unhealthy copy stops.
func (f *Floating) keep(held, wanted context.Context, ip netip.Addr, ready bool) {
	failing, begun := false, false
	for wait := firstRepeat; held.Err() == nil; wait *= 2 {
		a, due, err := f.tend(held, wanted)
		if due {
			err = errors.Join(err, announce(a))
		}
		if err != nil && !failing && !errors.Is(err, ErrNoLease) {
			f.log.Warn("cannot keep the floating address", "address", ip, "error", err)
		}
		failing = err != nil
		if due && !begun {
			begun, wait = true, firstRepeat
			// A UDP flow that came before the copy's ports were mapped would never reach it.
			// An unhealthy copy needs its entries, to go on sending from the address.
			if ready {
				f.clearFlows(flows{to: ip, spareTCP: true})
			}
		}
		if wait = min(wait, refresh); !begun {
			wait = min(wait, dialPoll)
		}
		loops.Sleep(held, wait)
	}
}

// tend brings the address and its filter up to date, and says whether to announce it.
func (f *Floating) tend(held, wanted context.Context) (a deadline.Address, due bool, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if held.Err() != nil {
		return a, false, nil
	}
	spoke, filterErr := f.tellFilter()
	if wanted.Err() != nil {
		return a, false, filterErr
	}
	a, err = f.hold()
	return a, err == nil && (f.ready || spoke), errors.Join(filterErr, err)
}

// Drop takes away the address, whichever daemon added it, and then its filter.
// After an error the address is still filtered.
func (f *Floating) Drop() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.hush()
	f.wanted, f.ready = netip.Prefix{}, false
	ip, err := remove(f.paths, f.policy)
	if ip.IsValid() {
		// This reads the whole table, and a release need not wait for it.
		go f.clearFlows(flows{to: ip})
	}
	return err
}

// Remove is Drop for a caller that has no Floating.
func Remove(paths deadline.Paths, policy string) error {
	_, err := remove(paths, policy)
	return err
}

func remove(paths deadline.Paths, policy string) (netip.Addr, error) {
	a, err := deadline.ReadAddress(paths, policy)
	if errors.Is(err, fs.ErrNotExist) {
		return netip.Addr{}, nil
	} else if err != nil {
		return netip.Addr{}, err
	}
	err = netlink.AddrDel(device(a.Link), kernelAddress(a.Prefix))
	if err != nil && !errors.Is(err, unix.EADDRNOTAVAIL) && !errors.Is(err, unix.ENODEV) && !errors.Is(err, unix.ENXIO) {
		return netip.Addr{}, fmt.Errorf("remove the floating address %s: %w", a.Prefix, err)
	}
	if err := detach(paths, policy, a); err != nil {
		return netip.Addr{}, fmt.Errorf("detach the filter of %s: %w", a.Prefix, err)
	}
	return a.Prefix.Addr(), os.Remove(paths.AddressFile(policy))
}

func device(index int) netlink.Link {
	return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: index}}
}

// kernelAddress changes no route, and is never chosen as the source of the
// host's own connections, which would break when it moves.
func kernelAddress(p netip.Prefix) *netlink.Addr {
	a := &netlink.Addr{
		IPNet: &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())},
		Flags: unix.IFA_F_NOPREFIXROUTE,
	}
	if p.Addr().Is6() {
		// The lease rules out a duplicate, so detecting one would only cost a
		// second. With no preferred lifetime the address is deprecated as a source.
		a.Flags |= unix.IFA_F_NODAD
		a.ValidLft = math.MaxUint32
	}
	return a
}
