package tunnel

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	// overhead is what WireGuard adds to a packet over IPv6. Over IPv4 it is less.
	overhead = 80
	// largestMTU fits Ethernet's 1500. Jumbo frames on this host say nothing of the path.
	largestMTU = 1500 - overhead
)

var errNoDevice = errors.New("the interface " + Interface + " does not exist")

// A device is one reading of the interface.
type device struct {
	link            netlink.Link
	private, public [32]byte
	port            uint16
	peers           []devicePeer
}

type devicePeer struct {
	key      [32]byte
	inside   netip.Addr
	received uint64
}

func (d *device) peerAt(inside netip.Addr) *devicePeer {
	if i := slices.IndexFunc(d.peers, func(p devicePeer) bool { return p.inside == inside }); i >= 0 {
		return &d.peers[i]
	}
	return nil
}

func findLink() (netlink.Link, error) {
	// Asked for an unknown name by ioctl, the kernel looks for a module. By netlink it does not.
	link, err := netlink.LinkByName(Interface)
	if _, missing := errors.AsType[netlink.LinkNotFoundError](err); missing {
		return nil, errNoDevice
	} else if err != nil {
		return nil, err
	}
	if link.Type() != "wireguard" {
		return nil, fmt.Errorf("the interface %s is not WireGuard's; rename it, since mirrors need that name", Interface)
	}
	return link, nil
}

func readDevice() (*device, error) {
	link, err := findLink()
	if err != nil {
		return nil, err
	}
	d := &device{link: link}
	if err := d.read(); err != nil {
		return nil, fmt.Errorf("read the interface %s: %w", Interface, err)
	}
	return d, nil
}

// ensureDevice checks each part, since an earlier daemon may have died between two.
func ensureDevice(local netip.Addr, port uint16) (*device, error) {
	d, err := readDevice()
	if errors.Is(err, errNoDevice) {
		d, err = createDevice()
	}
	if err != nil {
		return nil, err
	}
	err = d.complete(local, port)
	if errors.Is(err, unix.EADDRINUSE) {
		return nil, errPortTaken(port)
	} else if err != nil {
		return nil, fmt.Errorf("set up the interface %s: %w", Interface, err)
	}
	return d, nil
}

func createDevice() (*device, error) {
	// Asking for the interface would make the kernel load the module.
	if _, err := os.Stat("/sys/module/wireguard"); err != nil {
		return nil, errors.New("the wireguard module is not loaded")
	}
	if err := netlink.LinkAdd(&netlink.Wireguard{LinkAttrs: netlink.LinkAttrs{Name: Interface, MTU: largestMTU, TxQLen: -1}}); err != nil {
		return nil, fmt.Errorf("create the interface %s: %w", Interface, err)
	}
	return readDevice()
}

func (d *device) complete(local netip.Addr, port uint16) error {
	if d.private == [32]byte{} {
		_, _ = rand.Read(d.private[:])
		d.port = 0
	}
	if d.port != port {
		if err := d.configure(port); err != nil {
			return err
		}
	}
	if err := d.keepOnly(local); err != nil {
		return err
	}
	if d.link.Attrs().Flags&net.FlagUp != 0 {
		return nil
	}
	if err := d.admitOnlyMirrors(); err != nil {
		return fmt.Errorf("filter what comes in, which needs the modules sch_ingress and cls_bpf: %w", err)
	}
	return netlink.LinkSetUp(d.link)
}

// keepOnly also removes the address of a node that this host was before.
func (d *device) keepOnly(local netip.Addr) error {
	addrs, err := netlink.AddrList(d.link, netlink.FAMILY_V4)
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return err
	}
	found := false
	for _, addr := range addrs {
		if addr.IP.Equal(local.AsSlice()) {
			found = true
		} else if err := netlink.AddrDel(d.link, &addr); err != nil {
			return err
		}
	}
	if found {
		return nil
	}
	// With the scope of a link, the kernel never picks it as the source of other traffic.
	return netlink.AddrReplace(d.link, &netlink.Addr{IPNet: single(local), Scope: unix.RT_SCOPE_LINK})
}

func (d *device) route(local, remote netip.Addr, mtu int) error {
	err := netlink.RouteReplace(&netlink.Route{
		LinkIndex: d.link.Attrs().Index, Dst: single(remote), Src: local.AsSlice(), Scope: netlink.SCOPE_LINK, MTU: mtu,
	})
	if err != nil {
		return fmt.Errorf("route %s through %s: %w", remote, Interface, err)
	}
	return nil
}

func (d *device) removePeer(inside netip.Addr) error {
	if known := d.peerAt(inside); known != nil {
		if err := d.setPeers(removal(known.key)); err != nil {
			return err
		}
	}
	err := netlink.RouteDel(&netlink.Route{LinkIndex: d.link.Attrs().Index, Dst: single(inside), Scope: netlink.SCOPE_LINK})
	if errors.Is(err, unix.ESRCH) {
		return nil
	}
	return err
}

// Remove deletes the interface, if there is one. It is for a program that has no [Tunnel].
func Remove() error {
	link, err := findLink()
	if errors.Is(err, errNoDevice) {
		return nil
	} else if err != nil {
		return err
	}
	return netlink.LinkDel(link)
}

// innerMTU fits the narrowest of the ways to a peer, since either end may change to another.
func innerMTU(places []netip.AddrPort) int {
	mtu := largestMTU
	for _, place := range places {
		routes, _ := netlink.RouteGet(place.Addr().AsSlice()) // One with no route is not used.
		for _, route := range routes {
			if route.MTU > 0 {
				mtu = min(mtu, route.MTU-overhead)
			}
			if link, err := netlink.LinkByIndex(route.LinkIndex); err == nil {
				mtu = min(mtu, link.Attrs().MTU-overhead)
			}
		}
	}
	return mtu
}

func single(addr netip.Addr) *net.IPNet {
	return &net.IPNet{IP: addr.AsSlice(), Mask: net.CIDRMask(32, 32)}
}

// bindToInterface keeps a socket from leaving by the default route when the tunnel's is gone.
func bindToInterface(_, _ string, conn syscall.RawConn) error {
	var bound error
	err := conn.Control(func(fd uintptr) { bound = unix.BindToDevice(int(fd), Interface) })
	return errors.Join(err, bound)
}
