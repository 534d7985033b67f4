package tunnel

import (
	"encoding/binary"
	"fmt"
	"iter"
	"net/netip"
	"strconv"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// This file speaks WireGuard's generic netlink, as in the kernel's uapi/linux/wireguard.h.

func (d *device) request(command uint8, flags int, attrs ...*nl.RtAttr) ([][]byte, error) {
	family, err := netlink.GenlFamilyGet(unix.WG_GENL_NAME)
	if err != nil {
		return nil, err
	}
	req := nl.NewNetlinkRequest(int(family.ID), flags)
	req.AddRawData([]byte{command, unix.WG_GENL_VERSION, 0, 0})
	req.AddRawData(nl.NewRtAttr(unix.WGDEVICE_A_IFINDEX, nl.Uint32Attr(uint32(d.link.Attrs().Index))).Serialize())
	for _, attr := range attrs {
		req.AddRawData(attr.Serialize())
	}
	return req.Execute(unix.NETLINK_GENERIC, 0)
}

func (d *device) read() error {
	messages, err := d.request(unix.WG_CMD_GET_DEVICE, unix.NLM_F_DUMP)
	if err != nil {
		return err
	}
	d.peers = nil
	for _, message := range messages {
		for kind, value := range attributes(message[nl.SizeofGenlmsg:]) {
			switch kind {
			case unix.WGDEVICE_A_PRIVATE_KEY:
				copy(d.private[:], value)
			case unix.WGDEVICE_A_PUBLIC_KEY:
				copy(d.public[:], value)
			case unix.WGDEVICE_A_LISTEN_PORT:
				d.port = binary.NativeEndian.Uint16(value)
			case unix.WGDEVICE_A_PEERS:
				for _, one := range attributes(value) {
					d.peers = append(d.peers, readPeer(one))
				}
			}
		}
	}
	return nil
}

func readPeer(data []byte) (p devicePeer) {
	for kind, value := range attributes(data) {
		switch kind {
		case unix.WGPEER_A_PUBLIC_KEY:
			copy(p.key[:], value)
		case unix.WGPEER_A_RX_BYTES:
			p.received = binary.NativeEndian.Uint64(value)
		case unix.WGPEER_A_ALLOWEDIPS:
			for _, allowed := range attributes(value) {
				for kind, value := range attributes(allowed) {
					if kind == unix.WGALLOWEDIP_A_IPADDR {
						p.inside, _ = netip.AddrFromSlice(value)
					}
				}
			}
		}
	}
	return p
}

func attributes(data []byte) iter.Seq2[uint16, []byte] {
	return func(yield func(uint16, []byte) bool) {
		attrs, _ := nl.ParseRouteAttr(data) // The kernel wrote them.
		for _, attr := range attrs {
			if !yield(attr.Attr.Type&nl.NLA_TYPE_MASK, attr.Value) {
				return
			}
		}
	}
}

// configure sets the key and the port. Setting the key that the kernel has changes nothing.
func (d *device) configure(port uint16) error {
	_, err := d.request(unix.WG_CMD_SET_DEVICE, unix.NLM_F_ACK,
		nl.NewRtAttr(unix.WGDEVICE_A_PRIVATE_KEY, d.private[:]),
		nl.NewRtAttr(unix.WGDEVICE_A_LISTEN_PORT, nl.Uint16Attr(port)))
	if err != nil {
		return err
	}
	return d.read()
}

// replacePeer leaves one peer with the inside address, and no session with it.
func (d *device) replacePeer(inside netip.Addr, key [32]byte, place netip.AddrPort) error {
	fresh := nl.NewRtAttr(unix.NLA_F_NESTED, nil)
	fresh.AddRtAttr(unix.WGPEER_A_PUBLIC_KEY, key[:])
	if place.IsValid() {
		fresh.AddRtAttr(unix.WGPEER_A_ENDPOINT, sockaddr(place))
	}
	allowed := fresh.AddRtAttr(unix.WGPEER_A_ALLOWEDIPS|unix.NLA_F_NESTED, nil).AddRtAttr(unix.NLA_F_NESTED, nil)
	allowed.AddRtAttr(unix.WGALLOWEDIP_A_FAMILY, nl.Uint16Attr(unix.AF_INET))
	allowed.AddRtAttr(unix.WGALLOWEDIP_A_IPADDR, inside.AsSlice())
	allowed.AddRtAttr(unix.WGALLOWEDIP_A_CIDR_MASK, nl.Uint8Attr(32))
	if known := d.peerAt(inside); known != nil {
		return d.setPeers(removal(known.key), fresh)
	}
	return d.setPeers(fresh)
}

func removal(key [32]byte) *nl.RtAttr {
	attr := nl.NewRtAttr(unix.NLA_F_NESTED, nil)
	attr.AddRtAttr(unix.WGPEER_A_PUBLIC_KEY, key[:])
	attr.AddRtAttr(unix.WGPEER_A_FLAGS, nl.Uint32Attr(unix.WGPEER_F_REMOVE_ME))
	return attr
}

func (d *device) setPeers(changes ...*nl.RtAttr) error {
	peers := nl.NewRtAttr(unix.WGDEVICE_A_PEERS|unix.NLA_F_NESTED, nil)
	for _, change := range changes {
		peers.AddChild(change)
	}
	if _, err := d.request(unix.WG_CMD_SET_DEVICE, unix.NLM_F_ACK, peers); err != nil {
		return fmt.Errorf("change the peers of %s: %w", Interface, err)
	}
	return nil
}

// sockaddr is a struct sockaddr_in or sockaddr_in6.
func sockaddr(place netip.AddrPort) []byte {
	addr := place.Addr()
	if addr.Is4() {
		raw := binary.BigEndian.AppendUint16(nl.Uint16Attr(unix.AF_INET), place.Port())
		return append(append(raw, addr.AsSlice()...), make([]byte, 8)...)
	}
	raw := binary.BigEndian.AppendUint16(nl.Uint16Attr(unix.AF_INET6), place.Port())
	raw = append(append(raw, 0, 0, 0, 0), addr.AsSlice()...)
	return binary.NativeEndian.AppendUint32(raw, scopeOf(addr.Zone()))
}

func scopeOf(zone string) uint32 {
	if zone == "" {
		return 0
	}
	if link, err := netlink.LinkByName(zone); err == nil {
		return uint32(link.Attrs().Index)
	}
	index, _ := strconv.ParseUint(zone, 10, 32)
	return uint32(index)
}
