package sockets

import (
	"encoding/binary"
	"errors"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/incumbent-ha/incumbent/api"
)

// This file has the messages of sock_diag(7). The netlink library reads neither of these two attributes.
const (
	attributeV6Only = 11 // INET_DIAG_SKV6ONLY
	attributeCgroup = 21 // INET_DIAG_CGROUP_ID

	requestSize = unix.NLMSG_HDRLEN + 56 // with an inet_diag_req_v2
	answerSize  = 72                     // an inet_diag_msg

	// These are where the fields of an inet_diag_sockid begin, and where it does in a request and an answer.
	sourcePort, destinationPort, source, destination, device, cookie = 0, 2, 4, 20, 36, 40
	idInRequest, idInAnswer                                          = unix.NLMSG_HDRLEN + 8, 4
	inodeInAnswer                                                    = 68
)

var (
	native     = binary.NativeEndian
	errGarbled = errors.New("the kernel's answer is cut short")
)

func request(protocol string, family uint8, flags uint16) []byte {
	number, state := uint8(unix.IPPROTO_TCP), unix.BPF_TCP_LISTEN
	if protocol == api.ProtocolUDP {
		number, state = unix.IPPROTO_UDP, unix.BPF_TCP_CLOSE
	}
	b := make([]byte, requestSize)
	native.PutUint32(b, requestSize)
	native.PutUint16(b[4:], unix.SOCK_DIAG_BY_FAMILY)
	native.PutUint16(b[6:], unix.NLM_F_REQUEST|flags)
	b[unix.NLMSG_HDRLEN], b[unix.NLMSG_HDRLEN+1] = family, number
	native.PutUint32(b[unix.NLMSG_HDRLEN+4:], 1<<state)
	return b
}

func listRequest(protocol string, family uint8) []byte {
	return request(protocol, family, unix.NLM_F_DUMP)
}

// findRequest gives its client no address, so that it matches no connection.
func findRequest(protocol string, at netip.AddrPort, index int, client uint16) []byte {
	family := uint8(unix.AF_INET6)
	if at.Addr().Is4() {
		family = unix.AF_INET
	}
	b := request(protocol, family, 0)
	port, address, clientPort := sourcePort, source, destinationPort
	if protocol == api.ProtocolUDP { // The kernel takes a UDP socket's two ends the other way round.
		port, address, clientPort = destinationPort, destination, sourcePort
	}
	id := b[idInRequest:]
	binary.BigEndian.PutUint16(id[port:], at.Port())
	binary.BigEndian.PutUint16(id[clientPort:], client)
	copy(id[address:], at.Addr().AsSlice())
	native.PutUint32(id[device:], uint32(index))
	native.PutUint64(id[cookie:], ^uint64(0)) // any socket
	return b
}

func parseStatus(b []byte) error {
	if len(b) < 4 {
		return errGarbled
	}
	if code := int32(native.Uint32(b)); code < 0 {
		return unix.Errno(-code)
	}
	return nil
}

func parseSocket(protocol string, b []byte) (s Socket, err error) {
	if len(b) < answerSize {
		return s, errGarbled
	}
	id := b[idInAnswer:]
	s.Protocol, s.Port = protocol, int(binary.BigEndian.Uint16(id[sourcePort:]))
	s.Device, s.Inode = int(native.Uint32(id[device:])), native.Uint32(b[inodeInAnswer:])
	if s.Address = netip.AddrFrom16([16]byte(id[source:])).Unmap(); b[0] == unix.AF_INET {
		s.Address = netip.AddrFrom4([4]byte(id[source:]))
	}
	v6Only := false
	for rest := b[answerSize:]; len(rest) >= unix.SizeofNlAttr; {
		size := int(native.Uint16(rest))
		if size < unix.SizeofNlAttr || size > len(rest) {
			return s, errGarbled
		}
		switch kind, value := native.Uint16(rest[2:]), rest[unix.SizeofNlAttr:size]; {
		case kind == attributeCgroup && len(value) == 8:
			s.Cgroup = native.Uint64(value)
		case kind == attributeV6Only && len(value) == 1:
			v6Only = value[0] != 0
		}
		rest = rest[min((size+3)&^3, len(rest)):]
	}
	if s.Address == netip.IPv6Unspecified() && !v6Only {
		s.Address = netip.Addr{}
	}
	return s, nil
}
