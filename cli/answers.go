package cli

import (
	"fmt"
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/api"
)

// This file is the default status: three answers, and what is wrong.

func toned(a api.Answer) styled {
	return styled{a.Text, map[api.Tone]style{api.ToneGood: green, api.ToneDoubtful: yellow, api.ToneBad: red}[a.Tone]}
}

func (s *screen) answers(all []api.PolicyStatus) {
	t := newTable("POLICY", "SERVING", "SURVIVES LOSING A HOST", "DATA SAFE")
	for _, st := range all {
		t.add(st.Name, toned(st.Answers.Serving), toned(st.Answers.Survives), toned(st.Answers.DataSafe))
	}
	s.table(t)
	s.notes(sharedNotes(all))
}

func (s *screen) answersOf(st api.PolicyStatus) {
	s.printf("%s: %s\n\n", styled{st.Name, bold}, st.Workload)
	facts := &table{}
	facts.add(styled{"Serving", dim}, toned(st.Answers.Serving))
	facts.add(styled{"Survives losing a host", dim}, toned(st.Answers.Survives))
	facts.add(styled{"Data safe", dim}, toned(st.Answers.DataSafe))
	addWaysIn(facts, st)
	s.table(facts)

	hosts := newTable("NODE", "COPY")
	for _, p := range st.Placements {
		hosts.add(p.NodeID, plainCopy(st, p))
	}
	s.printf("\n")
	s.table(hosts)
	if mirrored(st) && st.Data.State != api.DataProtected {
		s.printf("\n")
		s.table(replicaTable(st, ""))
	}
	s.notes(notesOf(st))
}

// plainCopy says what a policy's copy is doing on one node.
func plainCopy(st api.PolicyStatus, p api.Placement) styled {
	holder, holds := holderOn(st, p.NodeID)
	switch {
	case p.State == api.PlacementUnknown && p.Cold:
		return plain("off, a cold standby")
	case p.State == api.PlacementUnknown:
		return styled{"unknown", yellow}
	case holder.Ready && !holder.HolderSince.IsZero():
		return styled{"serving, for " + span(time.Since(holder.HolderSince)), green}
	case holder.Ready:
		return styled{"serving", green}
	case holder.Mends:
		return styled{"none, it only fills its peer", yellow}
	case holds && p.State == api.PlacementWaitingForDisk:
		return styled{"waiting for its disk", yellow}
	case holds:
		return styled{fmt.Sprintf("%s, not serving", p.State), yellow}
	case slices.Contains(st.Failover.Standbys, p.NodeID):
		return plain("ready to take over")
	case p.ImageCopy != nil:
		return styled{"copying " + p.ImageCopy.String(), yellow}
	case p.NotReady != nil && p.NotReady.Code == api.CodeSpare:
		return plain("a spare")
	case p.NotReady != nil && st.Failover.State != api.FailoverNone:
		return styled{fmt.Sprintf("not ready to take over [%s]", p.NotReady.Code), yellow}
	}
	return plain(string(p.State))
}

func holderOn(st api.PolicyStatus, node string) (api.Holder, bool) {
	i := slices.IndexFunc(st.Lease.Holders, func(h api.Holder) bool { return h.HolderNodeID == node })
	if i < 0 {
		return api.Holder{}, false
	}
	return st.Lease.Holders[i], true
}
