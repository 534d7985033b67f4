package enroll

import (
	"net/netip"
	"testing"
)

func TestTheDefaultAddress(t *testing.T) {
	at := func(ip, device string, defaultRoute bool) hostAddress {
		return hostAddress{ip: netip.MustParseAddr(ip), device: device, defaultRoute: defaultRoute}
	}
	useless := []hostAddress{at("127.0.0.1", "lo", false), at("fe80::1", "eth0", true), at("172.17.0.1", "docker0", false)}
	for name, c := range map[string]struct {
		found []hostAddress
		want  string
	}{
		"the default route's":     {[]hostAddress{at("10.0.0.1", "eth1", false), at("192.0.2.1", "eth0", true)}, "192.0.2.1"},
		"no default route":        {[]hostAddress{at("fd00::1", "eth1", false), at("10.0.0.1", "eth1", false), at("10.0.0.2", "eth1", false)}, "10.0.0.1"},
		"IPv6 only":               {[]hostAddress{at("fd00::1", "eth0", false)}, "fd00::1"},
		"a bridge that leads out": {[]hostAddress{at("192.0.2.1", "br-lan", true)}, "192.0.2.1"},
		"nothing":                 {nil, "invalid IP"},
	} {
		if got, _ := bestAddress(append(useless[:3:3], c.found...)); got.String() != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
