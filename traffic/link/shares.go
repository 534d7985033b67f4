package link

import (
	"errors"
	"net/netip"
	"strings"
	"sync"

	"github.com/incumbent-ha/incumbent/lease"
)

// Party is one client on one route. Both names are for people, and an ingress
// passes them on, so that a relay or a holder knows a client behind any ingress.
type Party struct {
	Route string
	// Client is empty where there is no address to tell clients apart by.
	Client string
}

// ClientOf names the client at an address. An IPv6 host can pick any address of
// its /64, so that is its name.
func ClientOf(addr netip.Addr) string {
	if addr = addr.Unmap(); addr.Is4() {
		return addr.String()
	}
	network, _ := addr.Prefix(64)
	return network.String()
}

// orPolicy stands in for the party that an ingress of an older release does not name.
func (p Party) orPolicy(policy string) Party {
	if p.Route == "" {
		return Party{Route: "policy " + policy}
	}
	return p
}

func (p Party) encode() []byte { return []byte(p.Client + " " + p.Route) }

func parseParty(s string) (Party, error) {
	client, route, ok := strings.Cut(s, " ")
	if !ok || len(s) > maxParty {
		return Party{}, errFrame
	}
	return Party{Route: route, Client: client}, nil
}

// Refusal is the error of a party that a limit has no room for.
type Refusal struct {
	// Node has the limit, and Key is its name in that node's config.
	Node lease.NodeID
	Key  string
	// Shares is what this node knows of who uses the limit.
	Shares *Shares
}

func (r *Refusal) Error() string { return r.Key + " is nearly used up" }

func isRefusal(err error) bool {
	_, ok := errors.AsType[*Refusal](err)
	return ok
}

// Shares divides a limit among parties. Nothing is ever taken back. Instead, the
// more a party has, the more it must leave free, for those that have less.
type Shares struct {
	refusal *Refusal

	mu      sync.Mutex
	limit   int
	used    int
	refused uint64
	// Each of these sums to used, and has no entry of zero.
	parties map[Party]int
	routes  map[string]int
	clients map[string]int
}

// NewShares returns the shares of the limit that a node's config has at key.
func NewShares(node lease.NodeID, key string, limit int) *Shares {
	s := &Shares{limit: limit, parties: map[Party]int{}, routes: map[string]int{}, clients: map[string]int{}}
	s.refusal = &Refusal{Node: node, Key: key, Shares: s}
	return s
}

// SetLimit takes nothing back from parties that have more than a lower limit allows.
func (s *Shares) SetLimit(limit int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.limit = limit
}

// reserve is how much a party must leave free. Alone, a route of many clients
// gets 12/13 of the limit, and a single client 3/4.
func (s *Shares) reserve(p Party) int {
	weight := s.routes[p.Route]       // Many clients together leave room for other routes.
	weight += 2 * s.clients[p.Client] // One client on many routes leaves more than its busiest route must, so others can use that too.
	weight += s.parties[p]            // A front proxy's busy route leaves room for its other routes.
	return weight / 12
}

// Take takes n for a party, or returns a *Refusal.
func (s *Shares) Take(p Party, n int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.used+n+s.reserve(p) > s.limit {
		s.refused++
		return s.refusal
	}
	s.add(p, n)
	return nil
}

// Give gives back what a party took.
func (s *Shares) Give(p Party, n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.add(p, -n)
}

func (s *Shares) add(p Party, n int) {
	s.used += n
	tally(s.parties, p, n)
	tally(s.routes, p.Route, n)
	tally(s.clients, p.Client, n)
}

func tally[K comparable](counts map[K]int, key K, n int) {
	if counts[key] += n; counts[key] == 0 {
		delete(counts, key)
	}
}

// Greedy returns the route that has the most, with the client that has the most
// of that route. Either is empty unless it has a quarter of all that is taken.
func (s *Shares) Greedy() (greedy Party) {
	s.mu.Lock()
	defer s.mu.Unlock()
	most := s.used / 4
	for route, n := range s.routes {
		if n > most {
			greedy.Route, most = route, n
		}
	}
	most = s.used / 4
	for p, n := range s.parties {
		if p.Route == greedy.Route && n > most {
			greedy.Client, most = p.Client, n
		}
	}
	return greedy
}

// Used is how much is taken.
func (s *Shares) Used() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return uint64(s.used)
}

// Refused is how often Take has failed.
func (s *Shares) Refused() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.refused
}
