// Package address puts a policy's floating address on the host that holds its
// slot. It owns that address, the address filter that silences it at the deadline with
// no process alive and keeps clients from a copy that is not ready, and its
// announcements. It follows the host's links, and says when none would do.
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
	"slices"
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

	// moved asks for the announcements to begin again.
	moved chan struct{}

	mu     sync.Mutex
	wanted netip.Prefix
	// at is where the address is, behind its filter. It is zero while the address is off the host.
	at deadline.Address
	// stale is true while conntrack may have flows from before the address led to the copy.
	stale bool
	ready bool
	hush  context.CancelFunc
}

// New touches nothing. The end of life leaves the address as it is, to the next daemon.
func New(life context.Context, paths deadline.Paths, policy string, log *slog.Logger) *Floating {
	return &Floating{life: life, paths: paths, policy: policy, log: log.With("policy", policy), moved: make(chan struct{}, 1), hush: func() {}}
}

// Admit says why Hold would find no place for an address. It changes nothing.
func (f *Floating) Admit(prefix netip.Prefix) error {
	host, err := survey(f.paths)
	if err == nil {
		_, err = host.place(f.policy, prefix)
	}
	return about(prefix, err)
}

// Hold adds the address, behind its filter, to the interface that is on its
// subnet. Call it before the copy starts, which may bind to it. An address that
// an earlier daemon held is taken up whatever has become of its network, and Follow reports that.
func (f *Floating) Hold(prefix netip.Prefix) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.wanted = prefix
	old, _ := deadline.ReadAddress(f.paths, f.policy) // hold reads it again, and reports a failure.
	err := f.hold()
	if old.Prefix.Addr() == prefix.Addr() && !errors.Is(err, ErrNoLease) {
		return nil
	}
	return about(prefix, err)
}

// Follow mends a held address after a change to the host's network, and says why
// clients cannot reach it, if they cannot. Call it with each Look.
func (f *Floating) Follow(look Look) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.wanted.IsValid() {
		return nil
	}
	if look.missed || look.links[f.at.Link] {
		loops.Poke(f.moved)
	}
	// The look may be older than the last change that was made here, so hold makes its own.
	if host, err := look.network(); err == nil && !f.settled(host) {
		if err := f.hold(); err != nil && !errors.Is(err, ErrNoLease) {
			return about(f.wanted, err)
		}
	}
	return look.Check(f.policy, f.wanted)
}

// settled reports whether hold would change nothing.
func (f *Floating) settled(host network) bool {
	want, err := host.place(f.policy, f.wanted)
	if err != nil {
		return f.at.Link == 0 && !slices.ContainsFunc(host.nics, func(n nic) bool { return n.has(f.policy) })
	}
	return want.Link == f.at.Link && host.inPlace(want) && f.hasReadiness() && len(f.unfiltered(want.Filtered)) == 0
}

// liveLease opens the lease. A stop closes it before it calls Drop, so a start that it overtook ends here.
func (f *Floating) liveLease() (*deadline.Map, error) {
	clock, err := deadline.NewClock()
	if err != nil {
		return nil, err
	}
	lease, err := deadline.OpenMap(f.paths, clock, f.policy)
	if err != nil {
		return nil, err
	}
	if l, err := lease.Read(); err != nil || !l.Live(deadline.Now()) {
		lease.Close()
		return nil, errors.Join(ErrNoLease, err)
	}
	return lease, nil
}

// hold puts the address where it belongs now, or takes it off if it has no place or no filter.
//
// The address is never on the host without its filter, and neither is there without
// a record. So the record is written first, then the filter is attached, and the address comes last.
func (f *Floating) hold() error {
	lease, err := f.liveLease()
	if err != nil {
		return err
	}
	defer lease.Close()
	old, err := f.takeUp()
	if err != nil {
		return err
	}
	host, err := survey(f.paths)
	if err != nil {
		return err
	}
	a, err := host.place(f.policy, f.wanted)
	if err != nil {
		return errors.Join(err, f.takeOff(old))
	}
	stays := a.Link == old.Link && a.Prefix == old.Prefix && host.inPlace(a)
	if !stays {
		if err := f.takeOff(old); err != nil {
			return err
		}
	}
	// An interface that has left the subnet may still be on its wire, and keeps the filter.
	for _, index := range old.Filtered {
		if _, exists := host.nic(index); !exists {
			f.unpin(index)
		} else if !slices.Contains(a.Filtered, index) {
			a.Filtered = append(a.Filtered, index)
		}
	}
	if !stays || !slices.Equal(a.Filtered, old.Filtered) {
		err = deadline.WriteAddress(f.paths, f.policy, a)
	}
	if err == nil {
		err = f.filter(a, lease)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("attach its filter: %w", err), f.takeOff(old))
	}
	if !stays {
		if err := netlink.AddrAdd(device(a.Link), kernelAddress(a.Prefix)); err != nil {
			return fmt.Errorf("add it: %w", err)
		}
		f.stale = true
		loops.Poke(f.moved)
	}
	f.at = a
	return nil
}

// takeUp returns the record of the wanted address, or zero. What it cannot build on, it removes.
func (f *Floating) takeUp() (deadline.Address, error) {
	old, err := deadline.ReadAddress(f.paths, f.policy)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		// Pins with no record are from before the runtime directory was emptied.
		err = os.RemoveAll(pinDir(f.paths, f.policy))
	case err == nil && old.Prefix.Addr() == f.wanted.Addr() && f.hasReadiness():
		return old, nil
	case err == nil:
		f.at = deadline.Address{}
		_, err = remove(f.paths, f.policy)
	}
	return deadline.Address{}, err
}

// takeOff takes the address off its interface, and leaves its filter and record.
func (f *Floating) takeOff(a deadline.Address) error {
	err := unassign(a)
	if err == nil {
		f.at = deadline.Address{}
	}
	return err
}

// Keep says whether the copy of a held address is ready. One that is not gets
// no new clients. Call it after Hold and at each change.
//
// Until Drop or the end of ctx it announces the address, once the copy is ready
// or has dialled out from it.
func (f *Floating) Keep(ctx context.Context, ready bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if ctx.Err() != nil || !f.wanted.IsValid() {
		return
	}
	f.hush()
	f.ready, f.stale = ready, true
	_, _ = f.tellFilter() // keep tries again, and logs a failure.
	var held context.Context
	held, f.hush = context.WithCancel(f.life)
	go f.keep(held, ctx, f.wanted.Addr())
}

// keep outlives wanted, so that the filter stays shut while an unhealthy copy stops.
func (f *Floating) keep(held, wanted context.Context, ip netip.Addr) {
	failing, begun := false, false
	for wait := firstRepeat; held.Err() == nil; wait *= 2 {
		a, stale, err := f.tend(held, wanted)
		due := a.Link != 0
		if due {
			err = errors.Join(err, announce(a))
		}
		if err != nil && !failing && !errors.Is(err, ErrNoLease) {
			f.log.Warn("cannot keep the floating address", "address", ip, "error", err)
		}
		failing = err != nil
		if stale {
			f.clearFlows(flows{to: ip, spareTCP: true})
		}
		if due && !begun {
			begun, wait = true, firstRepeat
		}
		if wait = min(wait, refresh); !begun {
			wait = min(wait, dialPoll)
		}
		select {
		case <-held.Done():
		case <-time.After(wait):
		case <-f.moved:
			begun = false
		}
	}
}

// tend brings the filter up to date. It returns the address if that is to be
// announced, and says whether its flows are to be cleared then.
func (f *Floating) tend(held, wanted context.Context) (a deadline.Address, stale bool, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if held.Err() != nil {
		return a, false, nil
	}
	spoke, err := f.tellFilter()
	if wanted.Err() != nil || f.at.Link == 0 || (!f.ready && !spoke) {
		return a, false, err
	}
	lease, leaseErr := f.liveLease()
	if leaseErr != nil {
		return a, false, errors.Join(err, leaseErr)
	}
	lease.Close()
	// A UDP flow that came before the copy's ports were mapped would never reach it.
	// An unhealthy copy needs its entries, to go on sending from the address.
	stale, f.stale = f.stale && f.ready, false
	return f.at, stale, err
}

// Drop takes away the address, whichever daemon added it, and then its filter.
// After an error the address is still filtered.
func (f *Floating) Drop() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.hush()
	f.wanted, f.at, f.ready = netip.Prefix{}, deadline.Address{}, false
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
	if err := unassign(a); err != nil {
		return netip.Addr{}, err
	}
	if err := detach(paths, policy, a); err != nil {
		return netip.Addr{}, fmt.Errorf("detach the filter of %s: %w", a.Prefix, err)
	}
	return a.Prefix.Addr(), os.Remove(paths.AddressFile(policy))
}

// unassign does nothing if the address or its interface is gone.
func unassign(a deadline.Address) error {
	if a.Link == 0 {
		return nil
	}
	err := netlink.AddrDel(device(a.Link), kernelAddress(a.Prefix))
	if err != nil && !errors.Is(err, unix.EADDRNOTAVAIL) && !errors.Is(err, unix.ENODEV) && !errors.Is(err, unix.ENXIO) {
		return fmt.Errorf("remove the floating address %s: %w", a.Prefix, err)
	}
	return nil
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
