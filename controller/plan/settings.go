package plan

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"slices"

	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// salted gives a spec the salt of its digest. A workload that the policy has
// already keeps its own, even if that is none, or its copies would restart.
func (p *Planner) salted(pol *policy, spec Spec) Spec {
	for _, known := range pol.specs() {
		if spec.Salt = known.Salt; spec.Workload() == known.Workload() {
			return spec
		}
	}
	if spec.Salt = ""; p.settings.Seed != "" {
		// Who knows one workload's salt learns nothing of another's.
		mac := hmac.New(sha256.New, []byte(p.settings.Seed))
		mac.Write([]byte(spec.Workload()))
		spec.Salt = hex.EncodeToString(mac.Sum(nil)[:16])
	}
	return spec
}

// dropSettings is for a tombstone. Its digest may have no salt, and goes too once no copy is left.
func (pol *policy) dropSettings() {
	m := &pol.Manifest
	m.Policy, m.Salt = m.Policy.Public(), ""
	if pol.Finalized {
		m.Workload = ""
	}
}

// CannotDecrypt names those of the nodes whose release is known not to read encrypted settings.
func (p *Planner) CannotDecrypt(ids []lease.NodeID) (names []string) {
	for _, id := range ids {
		if n := p.node(id); n.onRoster && n.Reported && !slices.Contains(n.Features, cluster.FeatureSettings) {
			names = append(names, n.Name)
		}
	}
	slices.Sort(names)
	return names
}

// Republish gives out a manifest again under a new revision, so that nodes replace
// the one that they have. It does nothing while some node may have a newer one.
func (p *Planner) Republish(now Now, name string) {
	p.now = now
	pol := p.policy(name)
	if pol == nil || p.checkRecovered(pol) != nil || !p.begin(pol).informed() {
		return
	}
	if pol.Manifest.Deleted {
		pol.dropSettings()
	}
	pol.Manifest.Revision = p.counters.Revision + 1
	p.commit(pol)
}
