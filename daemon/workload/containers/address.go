package containers

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

func (r *run) Address(service string) (netip.Addr, error) {
	service = cmp.Or(service, r.record.Services[0].Name)
	latest := r.processes[service]
	if latest == nil {
		return netip.Addr{}, fmt.Errorf("%s has no service %s", r.Policy, service)
	}
	proc := latest.Load()
	switch {
	case proc == nil || proc.gone():
		return netip.Addr{}, fmt.Errorf("%s is not running", service)
	case !proc.address.IsValid():
		return netip.Addr{}, fmt.Errorf("%s is on no network", service)
	}
	return proc.address, nil
}

// bridgeAddress reads a bridged container's address from its network
// namespace, which works with the runtime hung. On several networks, any will do.
func bridgeAddress(pid int) (netip.Addr, error) {
	ns, err := netns.GetFromPid(pid)
	if err != nil {
		return netip.Addr{}, err
	}
	defer ns.Close()
	inside, err := netlink.NewHandleAt(ns, unix.NETLINK_ROUTE)
	if err != nil {
		return netip.Addr{}, err
	}
	defer inside.Close()
	addresses, err := inside.AddrList(nil, netlink.FAMILY_ALL)
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return netip.Addr{}, err
	}
	var first netip.Addr
	for _, a := range addresses {
		if !a.IP.IsGlobalUnicast() {
			continue
		}
		if link, err := inside.LinkByIndex(a.LinkIndex); err == nil {
			announce(a.IP, link.Attrs().HardwareAddr)
		}
		if ip, _ := netip.AddrFromSlice(a.IP); !first.IsValid() {
			first = ip.Unmap()
		}
	}
	return first, nil
}

// announce tells the host a container's hardware address. If a client came to
// a published port while Docker was still wiring the container, the host's one
// ARP request went unanswered, and every packet would wait a second for the
// next. Failing here costs only that second.
func announce(ip net.IP, mac net.HardwareAddr) {
	if routes, err := netlink.RouteGet(ip); err == nil && len(routes) > 0 && routes[0].Gw == nil {
		_ = netlink.NeighSet(&netlink.Neigh{LinkIndex: routes[0].LinkIndex, IP: ip, HardwareAddr: mac, State: netlink.NUD_REACHABLE})
	}
}
