package address

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/incumbent-ha/incumbent/gate/deadline"
)

// nic is a network interface.
type nic struct {
	index    int
	name     string
	ethernet bool
	// bare is a physical port that is in no bond or bridge.
	bare      bool
	addresses []netip.Prefix
}

// network is a host's interfaces.
type network []nic

// Check says why this host has no interface for an address.
func Check(prefix netip.Prefix) error {
	host, err := survey()
	if err == nil {
		_, err = host.nearest(prefix)
	}
	if err != nil {
		return fmt.Errorf("floating address %s: %w", prefix, err)
	}
	return nil
}

func survey() (network, error) {
	links, err := whole(netlink.LinkList)
	if err != nil {
		return nil, err
	}
	addresses, err := whole(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, netlink.FAMILY_ALL) })
	if err != nil {
		return nil, err
	}
	var host network
	for _, l := range links {
		attrs := l.Attrs()
		n := nic{index: attrs.Index, name: attrs.Name, ethernet: attrs.EncapType == "ether", bare: l.Type() == "device" && attrs.MasterIndex == 0}
		for _, a := range addresses {
			if ip, ok := netip.AddrFromSlice(a.IP); ok && a.LinkIndex == n.index {
				bits, _ := a.Mask.Size()
				n.addresses = append(n.addresses, netip.PrefixFrom(ip.Unmap(), bits))
			}
		}
		host = append(host, n)
	}
	return host, nil
}

// whole repeats a listing that a change cut across, as containers that start do.
func whole[T any](list func() ([]T, error)) (all []T, err error) {
	for range 20 {
		if all, err = list(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return all, err
}

func (host network) has(index int, prefix netip.Prefix) bool {
	return slices.ContainsFunc(host, func(n nic) bool { return n.index == index && slices.Contains(n.addresses, prefix) })
}

// closeness is the length of the subnet that the interface shares with a
// floating address, or -1. An interface that has only a host address, as from
// DHCPv6, is matched by the floating address's own prefix.
func (n nic) closeness(floating netip.Prefix) int {
	best := -1
	for _, own := range n.addresses {
		switch {
		case !n.ethernet || own.Addr() == floating.Addr():
		case own.Contains(floating.Addr()):
			best = max(best, own.Bits())
		case floating.Contains(own.Addr()):
			best = max(best, 0)
		}
	}
	return best
}

func (host network) nearest(floating netip.Prefix) (nic, error) {
	var best nic
	for _, n := range host {
		if n.closeness(floating) > best.closeness(floating) {
			best = n
		}
	}
	if best.index == 0 {
		return best, errors.New("no Ethernet interface of this host is on its subnet; choose an address on a network that all candidates share")
	}
	return best, nil
}

// place decides where an address goes that the host does not have yet.
func (host network) place(floating netip.Prefix) (deadline.Address, error) {
	ip := floating.Addr()
	for _, n := range host {
		if slices.ContainsFunc(n.addresses, func(p netip.Prefix) bool { return p.Addr() == ip }) {
			return deadline.Address{}, fmt.Errorf("%s has it already, and not for this policy; choose a free address, or remove it there", n.name)
		}
	}
	home, err := host.nearest(floating)
	if err != nil {
		return deadline.Address{}, err
	}
	a := deadline.Address{Prefix: floating, Link: home.index}
	// The first IPv4 address of a subnet takes all later ones with it when it goes.
	if ip.Is4() && !slices.ContainsFunc(home.addresses, func(p netip.Prefix) bool { return p.Masked() == floating.Masked() }) {
		a.Prefix = netip.PrefixFrom(ip, 32)
	}
	// Linux answers ARP for an address on every interface, so each that may be
	// on the same wire gets the filter.
	for _, n := range host {
		mayHear := n.closeness(floating) >= 0 || // It is on the subnet.
			(n.ethernet && n.bare) // A physical port may be on the same wire, whatever its addresses.
		if mayHear {
			a.Filtered = append(a.Filtered, n.index)
		}
	}
	return a, nil
}
