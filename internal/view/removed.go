package view

import (
	"fmt"
	"strings"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lease"
)

// This file keeps advice true for nodes that were removed: they cannot be brought back, and know nothing new themselves.

func (s *Snapshot) removed(id lease.NodeID) bool {
	_, member := s.Roster.ByID(id)
	return !member
}

// whyAbsent is said of a node that has no report.
func (s *Snapshot) whyAbsent(id lease.NodeID) string {
	if s.removed(id) {
		return "was removed from the cluster"
	}
	return "does not answer"
}

// ownRemoval is nil unless the node that was asked has been removed. No other node answers it then, whatever their health.
func (s *Snapshot) ownRemoval() *advice {
	if s.Reports[s.Self].Problem(api.CodeNodeRemoved) == "" {
		return nil
	}
	return &advice{
		s.reason(api.CodeNodeRemoved, []lease.NodeID{s.Self}, "%s was removed from the cluster, and knows nothing of it since", s.name(s.Self)),
		"ask on a member; to add this host again, run `incumbent reset`, and join it",
	}
}

// confirmDown is the command that gives the operator's word for a node. It takes a removed node's old name.
func (s *Snapshot) confirmDown(id lease.NodeID) string {
	command := fmt.Sprintf("`incumbent confirm-down %s --it-is-off`", s.Roster.NameOf(id))
	if s.council().leader == 0 {
		return command + " once a controller leads"
	}
	return command
}

// regainVotes says what to do about voters that do not count.
func (v view) regainVotes(missing []lease.NodeID) string {
	gone := filter(missing, v.removed)
	silent := filter(missing, func(id lease.NodeID) bool { return !v.removed(id) && v.silent(id) })
	var steps []string
	if len(silent) > 0 {
		steps = append(steps, "bring back "+v.spell(silent))
	}
	if unwell := filter(missing, func(id lease.NodeID) bool { return !v.silent(id) }); len(unwell) > 0 {
		steps = append(steps, "`incumbent doctor` says why "+v.spell(unwell)+" cannot vote")
	}
	switch were := v.spell(gone) + agree(gone, " was removed", " were removed"); {
	case len(gone) > 0 && !v.hasMajority():
		steps = append(steps, were+", so make sure that "+agree(gone, "it is", "each is")+" off, and run "+v.confirmDown(gone[0])+agree(gone, "", ", and so on"))
	case len(gone) > 0:
		steps = append(steps, were+", so join another host if none is free to vote")
	case len(missing) == 0:
		steps = append(steps, "join another host; `--roles relay` is enough")
	}
	return strings.Join(steps, "; ")
}
