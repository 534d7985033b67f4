package sockets

import (
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/gate/cgroup"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func listen(t testing.TB, protocol, host string) (netip.AddrPort, io.Closer) {
	t.Helper()
	if protocol == api.ProtocolUDP {
		c, err := net.ListenPacket("udp", host+":0")
		must(t, err)
		return netip.MustParseAddrPort(c.LocalAddr().String()), c
	}
	l, err := net.Listen("tcp", host+":0")
	must(t, err)
	return netip.MustParseAddrPort(l.Addr().String()), l
}

func TestASocketIsFoundUntilItCloses(t *testing.T) {
	mount, err := cgroup.Mount()
	must(t, err)
	path, err := cgroup.Of(os.Getpid())
	must(t, err)
	own := mount.Join(path)
	for _, protocol := range []string{api.ProtocolTCP, api.ProtocolUDP} {
		for _, host := range []string{"127.0.0.1", "[::1]"} {
			at, closer := listen(t, protocol, host)
			s, found, err := Find(protocol, at, 1)
			if want := (api.HostPort{Protocol: protocol, Port: int(at.Port()), Address: at.Addr()}); !found || s.HostPort != want {
				t.Fatalf("at %s %s: found %+v, %v", protocol, at, s, err)
			}
			if all, err := List(protocol); !slices.Contains(all, s) {
				t.Errorf("%+v is not listed: %v", s, err)
			}
			if dir, err := s.CgroupBelow(own); dir != own {
				t.Errorf("%+v is in %q, %v", s, dir, err)
			}
			// Go listens by multipath TCP, and some kernels list its inner socket, which no process has.
			if program := s.Program(own); protocol == api.ProtocolUDP && !strings.HasPrefix(program, "sockets") {
				t.Errorf("%+v belongs to %q", s, program)
			}
			must(t, closer.Close())
			_, found, err = Find(protocol, at, 1)
			must(t, err)
			if open, err := s.Open(); found || open || err != nil {
				t.Errorf("once closed, %+v is found: %v, open: %v, %v", s, found, open, err)
			}
		}
	}
}

func FuzzParseSocket(f *testing.F) {
	f.Add(make([]byte, answerSize))
	f.Add(append(make([]byte, answerSize), 12, 0, attributeCgroup, 0, 1, 2, 3, 4, 5, 6, 7, 8, 5, 0, attributeV6Only, 0, 1))
	f.Fuzz(func(t *testing.T, b []byte) {
		if s, err := parseSocket(api.ProtocolTCP, b); err == nil && (len(b) < answerSize || s.Address.Is4In6()) {
			t.Errorf("read %+v", s)
		}
	})
}

func BenchmarkFind(b *testing.B) {
	at, closer := listen(b, api.ProtocolTCP, "127.0.0.1")
	defer closer.Close()
	for b.Loop() {
		if _, found, err := Find(api.ProtocolTCP, at, 1); !found {
			b.Fatal(err)
		}
	}
}

func BenchmarkList(b *testing.B) {
	for b.Loop() {
		_, err := List(api.ProtocolTCP)
		must(b, err)
	}
}
