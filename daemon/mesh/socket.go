package mesh

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// socket is a UDP socket whose sends never wait.
type socket struct {
	conn *net.UDPConn
	raw  syscall.RawConn
	ipv6 bool
}

func listen(address string) (*socket, error) {
	local, err := net.ResolveUDPAddr("udp", address)
	if err != nil {
		return nil, fmt.Errorf("mesh address: %w", err)
	}
	conn, err := net.ListenUDP("udp", local)
	if err != nil {
		return nil, fmt.Errorf("open the mesh port: %w", err)
	}
	s := &socket{conn: conn}
	s.ipv6 = s.address().Addr().Is6()
	if s.raw, err = conn.SyscallConn(); err == nil {
		err = s.raw.Control(growBuffers)
	}
	if err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("set up the mesh port: %w", err)
	}
	return s, nil
}

// growBuffers asks first within the system's limit and then, which only root may, past it.
func growBuffers(fd uintptr) {
	for _, option := range []int{unix.SO_RCVBUF, unix.SO_SNDBUF, unix.SO_RCVBUFFORCE, unix.SO_SNDBUFFORCE} {
		_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, option, socketBuffer)
	}
}

func (s *socket) address() netip.AddrPort {
	return unmapped(s.conn.LocalAddr().(*net.UDPAddr).AddrPort())
}

func unmapped(a netip.AddrPort) netip.AddrPort { return netip.AddrPortFrom(a.Addr().Unmap(), a.Port()) }

// send bypasses the net package, which would wait for room in the buffer. Like
// receive it makes a raw call, which cannot block: any other would wake the
// runtime's monitor thread, at more cost than the datagram's.
func (s *socket) send(to netip.AddrPort, datagram []byte) bool {
	if !s.ipv6 && !to.Addr().Is4() {
		return false
	}
	address, size := encodeAddress(to, s.ipv6)
	var errno syscall.Errno
	err := s.raw.Control(func(fd uintptr) {
		_, _, errno = unix.RawSyscall6(unix.SYS_SENDTO, fd, uintptr(unsafe.Pointer(unsafe.SliceData(datagram))), uintptr(len(datagram)),
			unix.MSG_DONTWAIT, uintptr(unsafe.Pointer(&address)), size)
	})
	return err == nil && errno == 0
}

// receive passes on each datagram, cut to the buffer, until the socket is
// closed. It calls drained before it waits for more.
func (s *socket) receive(buffer []byte, use func([]byte, netip.AddrPort), drained func()) {
	var (
		address sockaddr
		n       uintptr
		errno   syscall.Errno
	)
	read := func(fd uintptr) bool {
		size := uint32(len(address))
		n, _, errno = unix.RawSyscall6(unix.SYS_RECVFROM, fd, uintptr(unsafe.Pointer(&buffer[0])), uintptr(len(buffer)),
			unix.MSG_DONTWAIT, uintptr(unsafe.Pointer(&address)), uintptr(unsafe.Pointer(&size)))
		if errno == unix.EAGAIN {
			drained()
		}
		return errno != unix.EAGAIN
	}
	for {
		if err := s.raw.Read(read); errors.Is(err, net.ErrClosed) {
			return
		} else if err == nil && errno == 0 {
			use(buffer[:n], address.decode())
		}
	}
}

// sockaddr is a struct sockaddr_in or sockaddr_in6.
type sockaddr [unix.SizeofSockaddrInet6]byte

func encodeAddress(a netip.AddrPort, ipv6 bool) (s sockaddr, size uintptr) {
	binary.BigEndian.PutUint16(s[2:], a.Port())
	if ipv6 {
		binary.NativeEndian.PutUint16(s[:], unix.AF_INET6)
		*(*[16]byte)(s[8:]) = a.Addr().As16()
		return s, unix.SizeofSockaddrInet6
	}
	binary.NativeEndian.PutUint16(s[:], unix.AF_INET)
	*(*[4]byte)(s[4:]) = a.Addr().As4()
	return s, unix.SizeofSockaddrInet4
}

func (s *sockaddr) decode() netip.AddrPort {
	ip := netip.AddrFrom4([4]byte(s[4:]))
	if binary.NativeEndian.Uint16(s[:]) == unix.AF_INET6 {
		ip = netip.AddrFrom16([16]byte(s[8:])).Unmap()
	}
	return netip.AddrPortFrom(ip, binary.BigEndian.Uint16(s[2:]))
}
