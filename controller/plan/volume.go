package plan

import (
	"regexp"
	"slices"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lease"
)

// worldWide matches the names that mean the same disk on every host.
var worldWide = regexp.MustCompile(`^/dev/disk/by-id/(wwn-|scsi-[23]|dm-uuid-mpath-[23]|nvme-eui\.|nvme-uuid\.)`)

// diskConflict refuses two policies that could fence each other from one disk.
func diskConflict(a, b *api.Policy) error {
	x, y := a.Volume, b.Volume
	if x == nil || y == nil {
		return nil
	}
	meet := worldWide.MatchString(x.Device) || len(a.Candidates) == 0 || len(b.Candidates) == 0 ||
		slices.ContainsFunc(a.Candidates, func(name string) bool { return slices.Contains(b.Candidates, name) })
	if meet && x.Device == y.Device || x.Disk != "" && x.Disk == y.Disk || x.UUID != "" && x.UUID == y.UUID {
		return api.Errorf(api.CodeConflict, "policy %s cannot have the disk %s: policy %s does", a.Name, x.Device, b.Name).
			WithRemedy("give each its own disk, or run both as one Compose project")
	}
	return nil
}

// checkColdStandby refuses a policy that would lose its lease when its standbys are off.
func (p *Planner) checkColdStandby(spec Spec) error {
	cold := spec.Policy.ColdStandby
	if cold == nil {
		return nil
	}
	e := p.trial(spec).wantedVoters()
	running := without(e.voters, func(id lease.NodeID) bool { return cold.Has(p.node(id).Name) })
	if needed := lease.Majority(max(len(e.voters), minVoters)); len(running) < needed {
		return api.Errorf(api.CodeInvalid, "policy %s: coldStandby: %d voters stay running (%s), and a majority is %d",
			spec.Policy.Name, len(running), p.list(running), needed).WithRemedy("keep fewer hosts off, or add a witness: %s", addWitness)
	}
	return nil
}
