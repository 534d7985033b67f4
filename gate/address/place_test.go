package address

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
)

func TestPlace(t *testing.T) {
	ethernet := func(index int, bare bool, addresses ...string) nic {
		n := nic{index: index, name: fmt.Sprint("eth", index), ethernet: true, bare: bare}
		for _, a := range addresses {
			n.addresses = append(n.addresses, netip.MustParsePrefix(a))
		}
		return n
	}
	host := network{
		{index: 1, name: "wg0", bare: true, addresses: []netip.Prefix{netip.MustParsePrefix("172.16.0.1/24")}},
		ethernet(2, false, "10.0.0.1/8"),
		ethernet(3, false, "10.1.0.1/24", "2001:db8::1/128"),
		ethernet(4, true),
		ethernet(5, false, "192.0.2.1/24"),
	}
	for floating, want := range map[string]string{
		"10.1.0.9/24":    "10.1.0.9/24 on 3, filtered on [2 3 4]",
		"10.1.0.9/16":    "10.1.0.9/32 on 3, filtered on [2 3 4]",
		"10.2.0.9/8":     "10.2.0.9/8 on 2, filtered on [2 3 4]",
		"192.0.2.9/32":   "192.0.2.9/32 on 5, filtered on [4 5]",
		"2001:db8::9/64": "2001:db8::9/64 on 3, filtered on [3 4]",
		"172.16.0.9/24":  "no Ethernet interface",
		"fd00::9/64":     "no Ethernet interface",
		"192.0.2.1/25":   "eth5 has it already",
	} {
		a, err := host.place(netip.MustParsePrefix(floating))
		got := fmt.Sprintf("%s on %d, filtered on %v", a.Prefix, a.Link, a.Filtered)
		if err != nil {
			got = err.Error()
		}
		if !strings.HasPrefix(got, want) {
			t.Errorf("%s: got %q, want %q", floating, got, want)
		}
	}
}
