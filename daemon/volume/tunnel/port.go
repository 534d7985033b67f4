package tunnel

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/net/bpf"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
)

// This file tests whether one host's datagrams reach another's port. It needs no tunnel,
// and disturbs none: a raw socket gets a copy of what the firewall lets in, whoever has the port.

const (
	knockEvery = 50 * time.Millisecond
	udpHeader  = 8
	// hearFor allows for many lost datagrams.
	hearFor = 1500 * time.Millisecond
)

// Knock sends the nonce to a port at each of the addresses, again and again until ctx ends.
func Knock(ctx context.Context, addresses []string, port int, nonce uint64) error {
	conn, err := net.ListenUDP("udp", nil)
	if err != nil {
		return err
	}
	defer conn.Close()
	for {
		for _, place := range placesOf(addresses, uint16(port)) {
			// An address with no route is one more that does not answer.
			_, _ = conn.WriteToUDPAddrPort(binary.BigEndian.AppendUint64(nil, nonce), place)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(knockEvery):
		}
	}
}

// Hear reports whether a [Knock] with the nonce arrives at a port of this host. It waits a second or two.
func Hear(port int, nonce uint64) (bool, error) {
	four, err := listenRaw("ip4:udp", nonce)
	if err != nil {
		return false, fmt.Errorf("listen for a test of UDP port %d: %w", port, err)
	}
	conns := []net.PacketConn{four}
	// A host may have no IPv6.
	if six, err := listenRaw("ip6:udp", nonce); err == nil {
		conns = append(conns, six)
	}
	heard := make(chan bool, len(conns))
	for _, conn := range conns {
		defer conn.Close()
		go func() { heard <- awaitKnock(conn, uint16(port), nonce) }()
	}
	for range conns {
		if <-heard {
			return true, nil
		}
	}
	return false, nil
}

// listenRaw has the kernel leave out all other datagrams, of which a mirror at work has very many.
func listenRaw(network string, nonce uint64) (net.PacketConn, error) {
	// The filter sees IPv4's header, and not IPv6's.
	var findUDP bpf.Instruction = bpf.LoadMemShift{}
	if network == "ip6:udp" {
		findUDP = bpf.LoadConstant{Dst: bpf.RegX}
	}
	filter, err := bpf.Assemble([]bpf.Instruction{
		findUDP,
		bpf.LoadIndirect{Off: udpHeader, Size: 4},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: uint32(nonce >> 32), SkipFalse: 1},
		bpf.RetConstant{Val: 128},
		bpf.RetConstant{},
	})
	if err != nil {
		return nil, err
	}
	conn, err := net.ListenPacket(network, "")
	if err != nil {
		return nil, err
	}
	if network == "ip6:udp" {
		err = ipv6.NewPacketConn(conn).SetBPF(filter)
	} else {
		err = ipv4.NewPacketConn(conn).SetBPF(filter)
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

func awaitKnock(conn net.PacketConn, port uint16, nonce uint64) bool {
	_ = conn.SetDeadline(time.Now().Add(hearFor))
	for datagram := make([]byte, 128); ; {
		n, _, err := conn.ReadFrom(datagram)
		if err != nil {
			return false
		}
		if n == udpHeader+8 && binary.BigEndian.Uint16(datagram[2:]) == port && binary.BigEndian.Uint64(datagram[udpHeader:]) == nonce {
			return true
		}
	}
}

// CheckPort fails if something other than the tunnel has the port. It does not bind it, which could fail an [Tunnel.Up].
func CheckPort(port int) error {
	proc, err := procfs.NewFS("/proc/self")
	if err != nil {
		return err
	}
	four, _ := proc.NetUDP()
	six, _ := proc.NetUDP6()
	for _, socket := range slices.Concat(four, six) {
		if socket.LocalPort != uint64(port) {
			continue
		}
		if d, err := readDevice(); err != nil || int(d.port) != port {
			return errPortTaken(uint16(port))
		}
		return nil
	}
	return nil
}

func errPortTaken(port uint16) error {
	return fmt.Errorf("another program has UDP port %d; stop it, or set `ports.mirror` in this host's config", port)
}
