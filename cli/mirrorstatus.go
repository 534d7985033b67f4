package cli

import (
	"fmt"
	"slices"

	"github.com/incumbent-ha/incumbent/api"
)

// This file is how status, why and doctor show a mirror.

// dataOf is empty for a policy with no mirror.
func dataOf(d api.DataStatus) styled {
	out := styled{string(d.State), yellow}
	if tone, ok := map[api.DataState]style{api.DataProtected: green, api.DataWaiting: red}[d.State]; ok {
		out.style = tone
	}
	if d.SyncPercent != nil {
		out.text += fmt.Sprintf(" %d%%", *d.SyncPercent)
	}
	return out
}

func mirrored(st api.PolicyStatus) bool { return st.Data.State != "" }

func mirrorFact(d api.DataStatus) styled {
	out := dataOf(d)
	if len(d.InSync) > 0 {
		out.text += fmt.Sprintf(": %v, in sync on %s", d.Size, commas(d.InSync))
	}
	return out
}

// replicaTable says of each candidate whether it could serve the data.
func replicaTable(st api.PolicyStatus, indent string) *table {
	t := newTable(indent+"NODE", "DISK", "COULD SERVE THE DATA")
	for _, p := range st.Placements {
		switch r := p.Replica; {
		case p.State == api.PlacementUnknown && r == nil:
			t.add(indent+p.NodeID, "unknown", styled{"it does not answer", yellow})
		case r == nil:
		case r.Promotable && r.Problem != nil:
			t.add(indent+p.NodeID, r.State, styled{"yes, but " + r.Problem.Message, yellow})
		case r.Promotable:
			t.add(indent+p.NodeID, r.State, "yes")
		case r.Problem == nil && st.Data.State == api.DataProtected:
			t.add(indent+p.NodeID, r.State, "no: "+r.Why) // It is a spare.
		default:
			t.add(indent+p.NodeID, r.State, styled{"no: " + r.Why, yellow})
		}
	}
	return t
}

func (s *screen) explainMirror(st api.PolicyStatus) {
	s.printf("\n%s %s\n", styled{"The data is", bold}, mirrorFact(st.Data))
	if r := st.Data.Reason; r != nil && (st.Lease.Reason == nil || st.Lease.Reason.Code != r.Code) {
		s.reason(plain("  "), "", *r)
	}
	s.table(replicaTable(st, "  "))
}

// examineMirrors has one check, or none if no policy has a mirror.
func examineMirrors(policies []api.PolicyStatus) []check {
	if !slices.ContainsFunc(policies, mirrored) {
		return nil
	}
	c := check{Name: "mirrored data", Findings: []string{}}
	for _, st := range policies {
		if st.State == api.StateDeleting {
			continue
		}
		if r := st.Data.Reason; r != nil {
			c.Failed, c.Findings = true, append(c.Findings, fmt.Sprintf("%s is %s: %s", st.Name, dataOf(st.Data).text, r.Message))
		}
		for _, w := range st.Warnings {
			if w.Code == api.CodeMirrorUnfit || w.Code == api.CodeMirrorFailed || w.Code == api.CodeDataGrowing {
				c.Findings = append(c.Findings, st.Name+": "+w.Message)
			}
		}
	}
	if c.Failed {
		c.Remedy = "`incumbent status POLICY` shows each candidate's disk"
	}
	return []check{c}
}
