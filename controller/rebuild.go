package controller

import (
	"context"
	"slices"
	"strings"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// Rebuild is [Restore] for a controller whose backup is its own records. The user's word that the
// silent controllers are off stands in for their rosters. The signing key is replaced once the
// nodes have been heard, so that nothing counts which those controllers sign if they come back.
func Rebuild(ctx context.Context, r cluster.Revival, theyAreOff bool) (cluster.Bundle, api.RestoreResponse, error) {
	return revive(ctx, r, func(g *gathering) error { return checkSurvivor(ctx, r, g, theyAreOff) })
}

func seatReports(ctx context.Context, r cluster.Revival, seated []cluster.Member) []answer[*cluster.Report] {
	ctx, cancel := context.WithTimeout(ctx, chaseTimeout)
	defer cancel()
	return askAll(ctx, seated, func(ctx context.Context, id lease.NodeID) (*cluster.Report, error) { return r.Report(ctx, id) })
}

// checkSurvivor refuses a rebuild that is not needed, or that another node could do with less loss.
func checkSurvivor(ctx context.Context, r cluster.Revival, g *gathering, theyAreOff bool) error {
	answers := seatReports(ctx, r, g.roster.Seated())
	answers = slices.DeleteFunc(answers, func(a answer[*cluster.Report]) bool {
		if a.err != nil && a.node.Has(api.RoleController) {
			g.off = append(g.off, a.node.Name)
		}
		return a.err != nil || a.value.Seat == nil
	})
	var own uint64
	for _, a := range answers {
		if a.node.ID == r.Self.ID {
			own = a.value.Seat.Applied
		}
	}
	for _, a := range answers {
		switch seat := a.value.Seat; {
		case seat.Leads:
			return api.Errorf(api.CodeConflict, "%s leads the controllers, so there is nothing to rebuild", a.node.Name).WithRemedy("see `incumbent nodes`")
		case seat.Readable && seat.Applied > own:
			return api.Errorf(api.CodeConflict, "%s has newer records than this host", a.node.Name).WithRemedy("run the command on %s", a.node.Name)
		}
	}
	if len(g.off) > 0 && !theyAreOff {
		return api.Errorf(api.CodeConflict, "a rebuild takes the role from %s, and loses any change that only they have; if they are only cut off from this host, there would be two controllers", strings.Join(g.off, ", ")).
			WithRemedy("bring them back if you can; if not, make sure that they are off, and give --they-are-off")
	}
	return nil
}
