package address

import (
	"errors"
	"net"
	"net/netip"
	"time"

	"github.com/mdlayher/arp"
	"github.com/mdlayher/ndp"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/incumbent-ha/incumbent/gate/deadline"
)

// sendTimeout keeps a full transmit queue from ending the announcements.
const sendTimeout = time.Second

// announce makes neighbours replace the former holder in their caches. The
// frames pass the filter, so a late one is dropped. A link that is down gets none.
func announce(a deadline.Address) error {
	ifi, err := net.InterfaceByIndex(a.Link)
	if err != nil || ifi.Flags&net.FlagRunning == 0 {
		return err
	}
	if a.Prefix.Addr().Is4() {
		return announce4(ifi, a.Prefix.Addr())
	}
	return announce6(ifi, a.Prefix.Addr())
}

func announce4(ifi *net.Interface, ip netip.Addr) error {
	client, err := arp.Dial(ifi)
	if err != nil {
		return err
	}
	defer client.Close()
	if err := client.SetWriteDeadline(time.Now().Add(sendTimeout)); err != nil {
		return err
	}
	everyone := net.HardwareAddr{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
	// Some devices heed only a request, and others only a reply.
	for operation, target := range map[arp.Operation]net.HardwareAddr{arp.OperationRequest: make(net.HardwareAddr, 6), arp.OperationReply: ifi.HardwareAddr} {
		packet, err := arp.NewPacket(operation, ifi.HardwareAddr, ip, target, ip)
		if err == nil {
			err = client.WriteTo(packet, everyone)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func announce6(ifi *net.Interface, ip netip.Addr) error {
	conn, _, err := ndp.Listen(ifi, ndp.Addr(ip.String()))
	if err != nil {
		return err
	}
	defer conn.Close()
	advertisement := &ndp.NeighborAdvertisement{
		Override: true, TargetAddress: ip,
		Options: []ndp.Option{&ndp.LinkLayerAddress{Direction: ndp.Target, Addr: ifi.HardwareAddr}},
	}
	return errors.Join(conn.SetWriteDeadline(time.Now().Add(sendTimeout)), conn.WriteTo(advertisement, nil, netip.IPv6LinkLocalAllNodes()))
}

// flows picks the tracked connections to an address. An entry keeps the
// destination that its first packet was given, for as long as packets come.
type flows struct {
	to       netip.Addr
	spareTCP bool
}

func (f flows) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool {
	return flow.Forward.DstIP.Equal(f.to.AsSlice()) && (!f.spareTCP || flow.Forward.Protocol != unix.IPPROTO_TCP)
}

func (f *Floating) clearFlows(stale flows) {
	family := netlink.InetFamily(unix.AF_INET6)
	if stale.to.Is4() {
		family = unix.AF_INET
	}
	if _, err := netlink.ConntrackDeleteFilters(netlink.ConntrackTable, family, stale); err != nil {
		f.log.Warn("cannot clear stale conntrack entries", "address", stale.to, "error", err)
	}
}
