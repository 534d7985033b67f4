package view

import (
	"fmt"
	"slices"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// peer is what one node says of its paths to another.
func (s *Snapshot) peer(observer, id lease.NodeID) (cluster.PeerReport, bool) {
	if r := s.Reports[observer]; r != nil {
		if i := slices.IndexFunc(r.Peers, func(p cluster.PeerReport) bool { return p.Node == id }); i >= 0 {
			return r.Peers[i], true
		}
	}
	return cluster.PeerReport{}, false
}

func (s *Snapshot) paths() []api.Path {
	all := []api.Path{}
	for _, a := range s.Roster.Members {
		for _, b := range s.Roster.Members {
			if a.Name >= b.Name {
				continue
			}
			if p, known := s.path(a.ID, b.ID); known {
				all = append(all, p)
			}
		}
	}
	return all
}

// path is known if either node keeps in touch with the other.
func (s *Snapshot) path(a, b lease.NodeID) (_ api.Path, known bool) {
	out, known := s.direct(a, b)
	if !known {
		return api.Path{}, false
	}
	back, _ := s.direct(b, a)
	ab, _ := s.peer(a, b)
	ba, _ := s.peer(b, a)
	return api.Path{
		A: s.name(a), B: s.name(b), AToB: out, BToA: back, Heard: ab.HearsUs || ba.HearsUs,
		Relays:           list(slices.Compact(slices.Sorted(slices.Values(s.names(slices.Concat(ab.Relays, ba.Relays)))))),
		RoundTripSeconds: max(ab.RoundTrip, ba.RoundTrip).Seconds(),
	}, true
}

// direct says whether datagrams get from one node to another with no relay.
// The receiver knows best; the sender knows only what is echoed to it.
func (s *Snapshot) direct(from, to lease.NodeID) (works, known bool) {
	if p, ok := s.peer(to, from); ok {
		return p.DirectIn, true
	}
	p, ok := s.peer(from, to)
	return p.DirectOut, ok
}

func (s *Snapshot) linkWarning(a, b lease.NodeID) []api.Reason {
	p, known := s.path(a, b)
	if !known || (p.AToB && p.BToA) {
		return nil
	}
	if p.AToB {
		a, b = b, a
	}
	from, to := s.member(a), s.member(b)

	var w api.Reason
	switch about := []lease.NodeID{a, b}; {
	case p.AToB || p.BToA:
		w = s.reason(api.CodeLinkOneWay, about, "%s does not reach %s directly, though %[2]s reaches %[1]s", s.name(a), s.name(b))
	case s.Reports[a] == nil || s.Reports[b] == nil:
		return nil // the silent node has a warning of its own
	case p.Heard && len(from.Addresses)+len(to.Addresses) == 0:
		return nil // hosts that only dial out are meant to meet at a relay
	default:
		w = s.reason(api.CodeLinkLost, about, "%s do not reach each other directly", s.spell(about))
	}
	if p.Heard {
		w.Message += "; a relay carries their frames"
		w.RelayIDs = p.Relays
	}
	check := fmt.Sprintf("check that UDP port %d is open", to.MeshPort)
	if silent := filter([]lease.NodeID{a, b}, s.silent); len(silent) > 0 {
		// The two directions to a host that has just died do not lapse at the same moment.
		check = fmt.Sprintf("%s may have just gone down; if it is up, %s", s.spell(silent), check)
	}
	w.Message += "; " + check
	return []api.Reason{w}
}
