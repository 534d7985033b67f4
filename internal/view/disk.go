package view

import (
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// nodeState is empty for a policy with no volume.
func (v view) nodeState(id lease.NodeID) api.NodeState {
	switch p := v.placement(id); {
	case v.m.Policy.Volume == nil:
		return ""
	case p.Copy != nil && p.Copy.Ready:
		return api.NodeRunning
	case p.State == api.PlacementStopping, p.Copy == nil && !v.able(id):
		return api.NodeDown
	case p.State == api.PlacementStandby, p.State == api.PlacementWaitingForDisk:
		return api.NodeWaitingForDisk
	}
	return api.NodeStarting
}

// recovery takes every check of a failing disk or copy to run into its timeout.
func (v view) recovery(held []Holding) *api.Recovery {
	p := &v.m.Policy
	if p.Volume == nil {
		return nil
	}
	r := api.Recovery{NoSuccessor: v.mirror().hasNoSuccessor()}
	for _, h := range held {
		if c := v.placement(h.Node).Copy; c != nil {
			r.Attach = api.Duration(c.Attach.Round(time.Millisecond))
		}
	}
	probe, check, pace := api.DefaultProbe(), p.Volume.Check, v.m.Lease.Pace()
	if p.Ready != nil {
		probe = *p.Ready
	}
	start := r.Attach + probe.Interval*api.Duration(probe.SuccessThreshold)
	r.HostLoss = api.Duration(v.m.Lease.Hold()) + start
	// A disk that hangs is not unmounted within a term, and then the lease runs out.
	r.DiskLoss = (check.Interval+check.Timeout)*api.Duration(check.FailureThreshold) + api.Duration(pace.Term) + r.HostLoss
	r.ProbeFailure = (probe.Interval+probe.Timeout)*api.Duration(probe.FailureThreshold) + p.StopTimeout + start
	return &r
}

func (v view) diskWarning() []api.Reason {
	if disk := v.m.Policy.Volume; disk != nil && disk.Driver == api.DriverShared {
		return []api.Reason{v.reason(api.CodeDiskUnfenced, nil, api.UnfencedWarning)}
	}
	return nil
}

// resting reports whether a node is silent because it is a cold standby.
func (v view) resting(id lease.NodeID) bool {
	return v.Reports[id] == nil && v.m.Policy.ColdStandby.Has(v.name(id))
}

// diskWork says what a holder that waits for its disk is doing.
func (v view) diskWork(c *cluster.CopyReport) string {
	switch in := v.m.Data.Intake; {
	case c != nil && c.Mends:
		return "runs no copy: it cannot, so it only brings the mirror's other node up to date"
	case in == nil || c == nil:
	case c.Filled == in.ID:
		return "waits for the controller to record the volume's first use"
	case c.ToCopy > 0:
		return "is copying the data onto the volume: " + api.Progress(c.Copied, c.ToCopy)
	}
	return "is attaching and checking the disk"
}

func (v view) data() api.DataStatus {
	d := &v.m.Data
	st := v.mirror().describe()
	st.Places, st.NodeIDs, st.Filesystem = list(d.Places), v.names(d.Homes), d.Filesystem
	if d.Intake != nil {
		for _, f := range d.Intake.Fillings {
			st.Pending = append(st.Pending, f.Place.Folder)
		}
	}
	if disk := v.m.Policy.Volume; disk != nil {
		st.Fence = disk.Fence()
	}
	return st
}
