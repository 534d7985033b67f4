package cli

import (
	"slices"
	"strings"

	"github.com/incumbent-ha/incumbent/api"
)

// note is a reason or a warning, and the policies that have it.
type note struct {
	api.Reason
	label    styled
	policies []string
}

func notesOf(st api.PolicyStatus) []note {
	var notes []note
	// A risk or a reason quotes its cause, such as a standby's failed check, which is a warning too.
	told := func(r api.Reason) bool {
		return slices.ContainsFunc(notes, func(n note) bool { return strings.Contains(n.Message+";", r.Message+";") })
	}
	if r := st.Lease.Reason; r != nil {
		notes = append(notes, note{Reason: *r, label: styled{" reason: ", bold}})
	}
	r := st.Failover.Reason
	if r == nil && st.Answers != nil {
		r = st.Answers.Survives.Reason
	}
	// While nothing serves, what another loss would do only hides the reason.
	servesNone := st.Answers != nil && st.Answers.Survives.Text == "" && st.Lease.Reason != nil
	if r != nil && !told(*r) && !servesNone {
		notes = slices.Insert(notes, 0, note{Reason: *r, label: styled{"at risk: ", yellow}})
	}
	for _, w := range st.Warnings {
		if !told(w) {
			notes = append(notes, note{Reason: w, label: styled{"warning: ", yellow}})
		}
	}
	return notes
}

// somePolicies names a few policies, and counts more.
func somePolicies(names []string) string {
	if len(names) > 3 {
		return plural(len(names), "policy", "policies")
	}
	return commas(names)
}

func (s *screen) notes(notes []note) {
	if len(notes) > 0 {
		s.printf("\n")
	}
	for _, n := range notes {
		s.reason(n.label, somePolicies(n.policies), n.Reason)
	}
}

// sharedNotes has each note once, since one dead host troubles every policy in the same words.
func sharedNotes(all []api.PolicyStatus) (notes []note) {
	for _, st := range all {
		for _, n := range notesOf(st) {
			i := slices.IndexFunc(notes, func(other note) bool { return other.Message == n.Message })
			if i < 0 {
				i, notes = len(notes), append(notes, n)
			}
			notes[i].policies = append(notes[i].policies, st.Name)
		}
	}
	return notes
}
