package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"runtime"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	switchName    = "switch"
	switchProcess = "incumbent-lab-switch"
	bridgeName    = "br0"
	secondBridge  = "br1"
	// Interface is the network card that every host has.
	Interface = "eth0"
	// SecondInterface is a host's card on the second network: 10.78.0.0/24 and
	// fd78::/64, where its addresses end as they do on the first.
	SecondInterface = "eth1"
)

// card is a host's connection to one network.
type card struct {
	// name is the interface in the host. The port and its bridge are in the switch.
	name, port, bridge string
	ipv4, ipv6         netip.Addr
}

func (h *Host) cards() []card {
	cards := []card{{Interface, h.Name, bridgeName, h.IPv4(), h.IPv6()}}
	if h.SecondNetwork {
		cards = append(cards, h.secondCard())
	}
	return cards
}

// secondCard has a dot in its port's name, which no host's name has.
func (h *Host) secondCard() card {
	n := 10 + h.index
	return card{
		SecondInterface, fmt.Sprint("second.", n), secondBridge,
		netip.AddrFrom4([4]byte{10, 78, 0, byte(n)}), netip.MustParseAddr(fmt.Sprint("fd78::", n)),
	}
}

// IPv4 is the host's address in 10.77.0.0/24.
func (h *Host) IPv4() netip.Addr { return netip.AddrFrom4([4]byte{10, 77, 0, byte(10 + h.index)}) }

// IPv6 is the host's address in fd77::/64.
func (h *Host) IPv6() netip.Addr { return netip.MustParseAddr(fmt.Sprintf("fd77::%d", 10+h.index)) }

// Addr is the address that the host's name stands for.
func (h *Host) Addr() netip.Addr {
	if h.lab.spec.IPv6Only {
		return h.IPv6()
	}
	return h.IPv4()
}

// MAC is fixed, or a rebooted host would hide behind its peers' ARP entries. Both of its cards have it.
func (h *Host) MAC() net.HardwareAddr {
	return net.HardwareAddr{0x02, 0x77, 0, 0, 0, byte(10 + h.index)}
}

// startSwitch starts the process whose network namespace holds the bridges.
func (l *Lab) startSwitch() error {
	if err := errors.Join(l.cgroup.make(), l.cgroup.delegate()); err != nil {
		return err
	}
	cmd := selfAs(switchProcess)
	if l.spec.Ephemeral {
		end, tether, err := os.Pipe()
		if err != nil {
			return err
		}
		defer end.Close()
		l.tether, cmd.Stdin, cmd.Args = tether, end, append(cmd.Args, l.name)
	}
	cmd.SysProcAttr.Cloneflags = unix.CLONE_NEWNET
	if err := l.cgroup.child(switchName).start(cmd); err != nil {
		return fmt.Errorf("start the switch: %w", err)
	}
	go func() { _ = cmd.Wait() }()
	return l.inSwitch(func() error {
		var err error
		for _, name := range []string{bridgeName, secondBridge} {
			// Without snooping, neighbour discovery works from the first packet.
			err = errors.Join(err, netlink.LinkAdd(&netlink.Bridge{
				LinkAttrs:         netlink.LinkAttrs{Name: name, Flags: net.FlagUp, TxQLen: -1},
				MulticastSnooping: new(false),
			}))
		}
		return err
	})
}

// runSwitch only keeps its namespace alive. Given its lab's name, it ends the
// lab when the owner's end of standard input closes.
func runSwitch(args []string) error {
	for len(args) == 0 {
		time.Sleep(time.Hour)
	}
	l, err := locate(args[0])
	if err != nil {
		return err
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
	return l.cgroup.write("cgroup.kill", "1")
}

func (l *Lab) inSwitch(f func() error) error {
	pids := l.cgroup.child(switchName).pids()
	if len(pids) == 0 {
		return fmt.Errorf("lab %q has lost its switch: run `incumbent-lab down`, then `up`", l.name)
	}
	return inNetworkOf(pids[0], f)
}

// InNetwork calls f on a thread in the host's network namespace. Sockets that f
// opens belong to the host; goroutines that it starts do not.
func (h *Host) InNetwork(f func() error) error {
	pid := h.initPID()
	if pid == 0 {
		return h.errOff()
	}
	return inNetworkOf(pid, f)
}

func inNetworkOf(pid int, f func() error) error {
	target, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", pid))
	if err != nil {
		return err
	}
	defer target.Close()
	runtime.LockOSThread()
	home, err := os.Open("/proc/thread-self/ns/net")
	if err == nil {
		defer home.Close()
		err = unix.Setns(int(target.Fd()), unix.CLONE_NEWNET)
	}
	if err != nil {
		runtime.UnlockOSThread()
		return err
	}
	defer func() {
		// A thread that cannot go home stays locked, and so ends with its goroutine.
		if unix.Setns(int(home.Fd()), unix.CLONE_NEWNET) == nil {
			runtime.UnlockOSThread()
		}
	}()
	return f()
}

// plugIn cables the network namespace of a new pid 1 to the switch.
func (h *Host) plugIn(pid int) error {
	if err := h.lab.inSwitch(func() error { return h.eachCard(func(c card) error { return h.addPort(c, pid) }) }); err != nil {
		return fmt.Errorf("plug in: %w", err)
	}
	if err := h.lab.restoreFaults(); err != nil {
		return err
	}
	return inNetworkOf(pid, func() error {
		loopback, err := netlink.LinkByName("lo")
		if err != nil {
			return err
		}
		return errors.Join(netlink.LinkSetUp(loopback), h.eachCard(h.configureCard))
	})
}

func (h *Host) eachCard(do func(card) error) (err error) {
	for _, c := range h.cards() {
		err = errors.Join(err, do(c))
	}
	return err
}

func (h *Host) addPort(c card, pid int) error {
	bridge, err := netlink.LinkByName(c.bridge)
	if err != nil {
		return err
	}
	port := netlink.NewVeth(netlink.LinkAttrs{
		Name: c.port, MTU: h.lab.spec.MTU, MasterIndex: bridge.Attrs().Index, Flags: net.FlagUp, TxQLen: -1,
	})
	port.PeerName, port.PeerHardwareAddr, port.PeerNamespace = c.name, h.MAC(), netlink.NsPid(pid)
	return netlink.LinkAdd(port)
}

func (h *Host) configureCard(c card) error {
	link, err := netlink.LinkByName(c.name)
	if err != nil {
		return err
	}
	errs := []error{netlink.LinkSetUp(link)}
	if !h.lab.spec.IPv6Only {
		errs = append(errs, netlink.AddrAdd(link, &netlink.Addr{IPNet: &net.IPNet{IP: c.ipv4.AsSlice(), Mask: net.CIDRMask(24, 32)}}))
	}
	err = netlink.AddrAdd(link, &netlink.Addr{IPNet: &net.IPNet{IP: c.ipv6.AsSlice(), Mask: net.CIDRMask(64, 128)}, Flags: unix.IFA_F_NODAD})
	if h.lab.spec.IPv6Only { // otherwise a machine without IPv6 will do
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// unplugged calls f with the host's ports down, and then removes the ports.
func (h *Host) unplugged(f func() error) error {
	return h.lab.inSwitch(func() error {
		if err := h.eachCard(func(c card) error { return withPort(c.port, netlink.LinkSetDown) }); err != nil {
			return err
		}
		if err := f(); err != nil {
			return err
		}
		return h.eachCard(func(c card) error { return withPort(c.port, netlink.LinkDel) })
	})
}

// withPort is called in the switch's namespace. It does nothing to a port that has gone with its host's namespace.
func withPort(name string, do func(netlink.Link) error) error {
	port, err := netlink.LinkByName(name)
	if err == nil {
		err = do(port)
	}
	if errors.As(err, new(netlink.LinkNotFoundError)) || errors.Is(err, unix.ENODEV) {
		return nil
	}
	return err
}

// Dial connects from the host to an address or another host's name, with a port.
func (h *Host) Dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	name, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	if _, err := netip.ParseAddr(name); err != nil {
		peer, err := h.lab.Host(name)
		if err != nil {
			return nil, err
		}
		address = net.JoinHostPort(peer.Addr().String(), port)
	}
	err = h.InNetwork(func() error {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// Listen opens a TCP port of the host.
func (h *Host) Listen(port int) (listener net.Listener, err error) {
	err = h.InNetwork(func() error {
		listener, err = net.ListenTCP("tcp", &net.TCPAddr{Port: port})
		return err
	})
	return listener, err
}

// Serve answers HTTP at a port of the host until ctx ends.
func (h *Host) Serve(ctx context.Context, port int, handler http.Handler) error {
	listener, err := h.Listen(port)
	if err != nil {
		return err
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	go func() { _ = server.Serve(listener) }() // It ends with the context.
	return nil
}

// HTTPClient makes requests from the host, each on a new connection.
func (h *Host) HTTPClient(timeout time.Duration) *http.Client {
	return &http.Client{Timeout: timeout, Transport: &http.Transport{DialContext: h.Dial, DisableKeepAlives: true}}
}

// natRules make a host look as it would from outside a NAT router.
const natRules = `table inet lab {
	chain in {
		type filter hook prerouting priority -150;
		meta l4proto ipv6-icmp accept
		iifname "` + Interface + `" ct state != { established, related } drop
	}
	chain out {
		type nat hook postrouting priority srcnat;
		oifname "` + Interface + `" meta l4proto { tcp, udp } masquerade fully-random
	}
}`

// RebindNAT makes a host behind NAT forget its mappings, as a router does that restarts.
func (h *Host) RebindNAT() error {
	return h.InNetwork(func() error { return netlink.ConntrackTableFlush(netlink.ConntrackTable) })
}

// hasPort is asked in the switch's namespace.
func (h *Host) hasPort() bool {
	_, err := netlink.LinkByName(h.Name)
	return err == nil
}
