package mesh

import (
	"net/netip"
	"testing"
)

func TestASocketNamesTheSenderInEitherFamily(t *testing.T) {
	for _, c := range []struct{ listen, loopback string }{{"127.0.0.1:0", "127.0.0.1"}, {":0", "127.0.0.1"}, {":0", "::1"}} {
		s, err := listen(c.listen)
		if err != nil {
			t.Fatal(err)
		}
		self := netip.AddrPortFrom(netip.MustParseAddr(c.loopback), s.address().Port())
		if !s.send(self, []byte("too long")) {
			t.Fatalf("cannot send to %v from %s", self, c.listen)
		}
		s.receive(make([]byte, 3), func(datagram []byte, source netip.AddrPort) {
			if string(datagram) != "too" || source != self {
				t.Errorf("%q came from %v, want it cut to 3 bytes and from %v", datagram, source, self)
			}
			s.conn.Close()
		}, func() {})
	}
}
