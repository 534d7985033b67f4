package ingress

import (
	"encoding/binary"
	"net"
	"net/netip"
)

// The fixed parts of version 2 of the PROXY protocol.
const (
	proxySignature = "\r\n\r\n\x00\r\nQUIT\n"
	proxyLocal     = 0x20 // the connection has no addresses to tell
	proxyRelayed   = 0x21
	proxyIPv4      = 0x10
	proxyIPv6      = 0x20
	proxyStream    = 0x01
	proxyDatagram  = 0x02
)

// proxyHeader tells a copy who its client is. A Unix socket's has no address.
func proxyHeader(client, listener net.Addr) []byte {
	from, ok := client.(*net.TCPAddr)
	if !ok {
		return append([]byte(proxySignature), proxyLocal, 0, 0, 0)
	}
	return proxyHeaderOf(proxyStream, from.AddrPort(), listener.(*net.TCPAddr).AddrPort())
}

func proxyHeaderOf(transport byte, from, to netip.AddrPort) []byte {
	family, source, destination := byte(proxyIPv4), from.Addr().Unmap(), to.Addr().Unmap()
	size := uint16(2*4 + 4)
	if !source.Is4() || !destination.Is4() {
		family, source, destination = proxyIPv6, netip.AddrFrom16(source.As16()), netip.AddrFrom16(destination.As16())
		size = 2*16 + 4
	}
	b := binary.BigEndian.AppendUint16(append([]byte(proxySignature), proxyRelayed, family|transport), size)
	b = append(append(b, source.AsSlice()...), destination.AsSlice()...)
	return binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(b, from.Port()), to.Port())
}
