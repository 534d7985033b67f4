package daemon

import (
	"fmt"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// permit decides, on the node self that is to answer a call, whether from may
// make it. The manifest is that of the policy which the call names, or nil.
func permit(roster *cluster.Roster, manifest *cluster.Manifest, self, from lease.NodeID, kind callKind) error {
	caller, member := roster.ByID(from)
	logs := kind == callLogs || kind == callOutput
	switch {
	case from == self && (kind == callReport || logs):
		// Root can read these on its own host anyway.
		return nil
	case !member:
		return cluster.ErrNotMember
	case kind == callReport || kind == callLinks || kind == callCheckMirrors || kind == callCheckHost || kind == callHearKnock:
		// Every node answers for the status and for doctor, and checks its paths.
		return nil
	case kind == callDocuments || kind == callCertificate:
		// These answers are made for the caller: its secrets, its names.
		return nil
	case kind == callOfferImage:
		// The answer waits for the caller's manifest, and imagecopy.Permit then decides.
		return nil
	case kind == callHabit && cluster.ReadsLogs(caller, manifest):
		// A candidate asks where the copy listens.
		return nil
	case logs && cluster.ReadsLogs(caller, manifest):
		return nil
	case logs:
		return fmt.Errorf("logs go only to the controller and to the policy's candidates, and %s is neither", caller.Name)
	case caller.Has(api.RoleController):
		return nil
	}
	return fmt.Errorf("a call of kind %d is taken only from the controller", kind)
}
