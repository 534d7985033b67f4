package server

import (
	"context"
	"strings"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/view"
)

// This file tells a member's caller where to make a call that needs a controller. It sends nobody to a host that is down.

// notController goes by the node's uplink alone, so it costs nothing.
func notController(n Node) *api.Error {
	roster, _ := n.Documents()
	place := func(c cluster.Member) string { return c.Name + " (" + strings.Join(c.Addresses, ", ") + ")" }
	var where []string
	for _, c := range roster.ControllerNodes() {
		where = append(where, place(c))
	}
	refusal := api.Errorf(api.CodeNotController, "this needs a controller: %s", strings.Join(where, " or "))
	leader, known := roster.ByID(n.Leader())
	if _, away := n.Uplink(); away != nil || !known {
		return refusal.WithRemedy("none that leads answers this node; `incumbent doctor` says what is down, and what to do")
	}
	return refusal.WithRemedy("run the command on %s, or give --credentials from `incumbent api-token create`, "+
		"with --socket to go through this node", leader.Name)
}

// explainAbsence adds what is down to a refusal of [notController]. It asks the nodes,
// since an uplink outlives a host that has lost its power by many seconds.
func (s *Server) explainAbsence(ctx context.Context, refusal error) error {
	if api.CodeOf(refusal) != api.CodeNotController {
		return refusal
	}
	snap, n, err := s.snapshot(ctx)
	if err != nil {
		return refusal
	}
	return absenceIn(snap, n, refusal)
}

// absenceIn is [Server.explainAbsence] for a caller that has asked the nodes already.
func absenceIn(snap *view.Snapshot, n Node, refusal error) error {
	_, away := n.Uplink()
	if away == nil && snap.Controllers().Leader != "" {
		return refusal
	}
	why := whyNoLeader(snap, away)
	if why.Code == api.CodeNodeRemoved {
		return why
	}
	return api.Errorf(api.CodeNotController, "%s; %s", asRefusal(refusal).Message, why.Message).WithRemedy("%s", why.Remedy)
}
