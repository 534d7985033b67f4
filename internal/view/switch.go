package view

import (
	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lease"
)

// switchWarning names the nodes that keep a new partition mode from being in force.
// Their own reports count too, since no controller may be there to strike them off.
func (v view) switchWarning() []api.Reason {
	behind := filter(v.m.Switch.Behind, func(id lease.NodeID) bool { return v.part(id).Revision < v.m.Switch.Revision })
	if len(behind) == 0 {
		return nil
	}
	former := api.PartitionAvailable
	if v.m.Lease.Available {
		former = api.PartitionStrict
	}
	return []api.Reason{v.reason(api.CodeSettingPending, behind,
		"`partitionMode: %s` is not in force yet: it has not reached %s, which may still run `%s`", v.m.Policy.PartitionMode, v.spell(behind), former)}
}
