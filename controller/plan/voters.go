package plan

import (
	"cmp"
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

const (
	minVoters = 3
	maxVoters = 7
	// nearWitness is a round trip so short that the witness probably shares a
	// candidate's rack, and so its fate.
	nearWitness = 2 * time.Millisecond
	// otherSite is a round trip that no load explains within one site.
	otherSite = 2 * nearWitness
)

// electorate is the voters that a policy should have.
type electorate struct {
	voters    []lease.NodeID
	witnesses []*node
	// short is set when a witness is needed and there is none.
	short bool
}

func (e electorate) enough() bool { return len(e.voters) >= minVoters }

// elect picks one voter for each host from the nodes that may vote.
func elect(f *facts, seated []lease.NodeID, able func(*node) bool) electorate {
	may := func(n *node) bool { return able(n) && keepsRecords(f, n) }
	var e electorate
	var hosts []string
	for _, n := range f.wanted {
		if may(n) && !slices.Contains(hosts, n.member.FaultDomain) && len(e.voters) < maxVoters {
			e.voters, hosts = append(e.voters, n.ID), append(hosts, n.member.FaultDomain)
		}
	}
	if len(e.voters) >= minVoters && len(e.voters)%2 == 1 {
		return e
	}
	for _, n := range f.wanted {
		hosts = append(hosts, n.member.FaultDomain)
	}
	for _, n := range witnessOrder(f, seated) {
		if may(n) && !slices.Contains(hosts, n.member.FaultDomain) {
			e.voters, e.witnesses, hosts = append(e.voters, n.ID), append(e.witnesses, n), append(hosts, n.member.FaultDomain)
			if len(e.voters) >= minVoters {
				return e
			}
		}
	}
	e.short = true
	if e.enough() {
		// An even vote tolerates no more losses than one fewer.
		e.voters = e.voters[:len(e.voters)-1]
	}
	return e
}

// witnessOrder lists the relays and runners that are not candidates, best first.
// Those already seated keep their order, since round trips waver and every
// change of the voters costs a generation.
func witnessOrder(f *facts, seated []lease.NodeID) []*node {
	last := func(yes bool) time.Duration {
		if yes {
			return 1
		}
		return 0
	}
	order := only(f.fleet.members, func(n *node) bool {
		return (n.has(api.RoleRelay) || n.has(api.RoleRunner)) && !slices.Contains(f.wanted, n)
	})
	keys := map[*node][]time.Duration{}
	for _, n := range order {
		sitting := f.cfg.Mode != lease.ModeLegacy && slices.Contains(f.cfg.Voters, n.ID)
		keys[n] = []time.Duration{
			last(f.fleet.lost(n) || (!sitting && !n.online && !f.fleet.expected(n))),
			last(n.Name != f.m.Policy.Witness),
			last(f.fleet.isOnlyController(n)),
			last(!slices.Contains(seated, n.ID)),
			time.Duration(slices.Index(seated, n.ID)),
			last(n.member.Drained),
			-distance(f, n),
		}
	}
	slices.SortStableFunc(order, func(a, b *node) int { return slices.Compare(keys[a], keys[b]) })
	return order
}

// roundTrips has the round trip between the node and each candidate, where one has been measured.
func roundTrips(f *facts, witness *node) (trips []time.Duration) {
	measure := func(from, to *node) time.Duration {
		if from.report == nil {
			return 0
		}
		peer, _ := find(from.report.Peers, func(p cluster.PeerReport) bool { return p.Node == to.ID })
		return peer.RoundTrip
	}
	for _, c := range f.wanted {
		if there, back := measure(witness, c), measure(c, witness); there > 0 || back > 0 {
			trips = append(trips, min(cmp.Or(there, back), cmp.Or(back, there)))
		}
	}
	return trips
}

// distance is the shortest of those, or 0.
func distance(f *facts, witness *node) time.Duration {
	if trips := roundTrips(f, witness); len(trips) > 0 {
		return slices.Min(trips)
	}
	return 0
}

// ableVoters are those that can be had right now.
func ableVoters(f *facts) electorate {
	seated := f.cfg.Voters
	if f.cfg.Mode == lease.ModeLegacy {
		seated = nil
	}
	return elect(f, seated, func(n *node) bool { return f.fleet.capable(n) && n.staying() && !n.Down })
}

// wantedVoters leaves a voter its seat until it has lapsed, so that a rolling
// downgrade and upgrade changes nothing.
func wantedVoters(f *facts) electorate {
	return elect(f, f.cfg.Voters, func(n *node) bool {
		sitting := slices.Contains(f.cfg.Voters, n.ID) && f.cfg.Mode != lease.ModeLegacy
		return n.staying() && !n.Down && (f.fleet.capable(n) || (sitting && !f.fleet.lapsed(n)))
	})
}

// nearness is the last measurement of a witness, and when it was taken.
type nearness struct {
	witness lease.NodeID
	at      time.Duration
	yes     bool
}

// of reports whether the witness shares one candidate's site, while another candidate is elsewhere.
// Candidates that are all at one site are lost with it, wherever their witness is.
//
// It measures only now and then: a round trip that hovers at the limit
// would otherwise have a manifest signed for every report.
func (near *nearness) of(f *facts, witness *node) bool {
	if near.witness != witness.ID || f.fleet.since(near.at) >= repairEvery {
		trips := roundTrips(f, witness)
		if len(trips) == 0 {
			return false
		}
		*near = nearness{witness.ID, f.fleet.now.Mono, slices.Min(trips) < nearWitness && slices.Max(trips) >= otherSite}
	}
	return near.yes
}

// witness describes the first witness, or the lack of one. Four candidates lack none:
// three of them vote, which rides out a loss as well as four would.
func witness(f *facts, near *nearness) *api.Witness {
	e := wantedVoters(f)
	configured := f.m.Policy.Witness
	if len(e.witnesses) == 0 && e.enough() && (!e.short || configured == api.WitnessAuto) {
		return nil
	}
	w := &api.Witness{}
	if len(e.witnesses) > 0 {
		w.NodeID = e.witnesses[0].Name
	}
	switch {
	case !e.enough():
		w.Warning = api.CodeNoEligibleWitness
	case configured != api.WitnessAuto && configured != w.NodeID:
		w.Warning = api.CodeConfiguredWitnessUnavailable
	case near.of(f, e.witnesses[0]):
		w.Warning = api.CodeWitnessNearCandidate
	}
	return w
}

func sameSet(a, b []lease.NodeID) bool {
	return len(a) == len(b) && !slices.ContainsFunc(a, func(id lease.NodeID) bool { return !slices.Contains(b, id) })
}
