package link

import (
	"fmt"
	"net/netip"
	"testing"
)

// fill takes for each party in turn until all are refused, and returns the sum.
func fill(s *Shares, parties ...Party) (got int) {
	for before := -1; got > before; {
		before = got
		for _, p := range parties {
			if s.Take(p, 1) == nil {
				got++
			}
		}
	}
	return got
}

func many(party func(name string) Party) (parties []Party) {
	for i := range 100 {
		parties = append(parties, party(fmt.Sprint(i)))
	}
	return parties
}

func TestWhoeverFillsALimitGetsMostOfItAndLeavesRoom(t *testing.T) {
	const limit = 8208
	for name, c := range map[string]struct {
		greedy []Party
		named  Party
		others []Party
	}{
		"one client":             {[]Party{{"a", "x"}}, Party{"a", "x"}, []Party{{"a", "y"}, {"b", "x"}, {"b", "y"}}},
		"a route of many":        {many(func(c string) Party { return Party{"a", c} }), Party{Route: "a"}, []Party{{"b", "1"}}},
		"a client on all routes": {many(func(r string) Party { return Party{r, "x"} }), Party{}, []Party{{"1", "y"}}},
	} {
		for _, other := range c.others {
			s := NewShares(0, "", limit)
			if got := fill(s, c.greedy...); got < limit*3/4 {
				t.Errorf("%s got only %d", name, got)
			}
			if got := s.Greedy(); got != c.named {
				t.Errorf("with %s, %v is named", name, got)
			}
			if got := fill(s, other); got < limit/20 || s.Used() > limit {
				t.Errorf("after %s, %v got %d, and %d are taken", name, other, got, s.Used())
			}
		}
	}
}

func TestSharesForgetAPartyThatHasNothing(t *testing.T) {
	s, p := NewShares(0, "", 100), Party{"a", "x"}
	s.Give(p, fill(s, p))
	if s.Take(p, 101) == nil || s.used+len(s.parties)+len(s.routes)+len(s.clients) != 0 {
		t.Fatalf("left are %d: %v, %v, %v", s.used, s.parties, s.routes, s.clients)
	}
}

func TestAnIPv6ClientIsItsNetwork(t *testing.T) {
	for addr, want := range map[string]string{
		"192.0.2.1": "192.0.2.1", "::ffff:192.0.2.1": "192.0.2.1", "2001:db8:0:1:2:3:4:5": "2001:db8:0:1::/64", "fe80::1%eth0": "fe80::/64",
	} {
		if got := ClientOf(netip.MustParseAddr(addr)); got != want {
			t.Errorf("%s is %s, not %s", addr, got, want)
		}
	}
}
