package plan

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"slices"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// Spec is a policy with its images and secrets fixed.
type Spec struct {
	Policy         api.Policy             `json:"policy"`
	Pins           map[string]cluster.Pin `json:"pins,omitempty"`
	SecretVersions map[string]uint64      `json:"secretVersions,omitempty"`
	// Meant is by image, as Pins is.
	Meant map[string]cluster.Meanings `json:"meant,omitempty"`
	// Salt is the planner's to choose.
	Salt string `json:"salt,omitempty"`
	// Adopted is heeded only for a policy that does not exist yet.
	Adopted *cluster.Adoption `json:"adopted,omitempty"`

	// Survey is given to [Planner.Apply], which works out Data and From.
	Survey Survey       `json:"-"`
	Data   cluster.Data `json:"data,omitzero"`
	// From is the node whose data is to be brought onto the volume, or 0.
	From lease.NodeID `json:"from,string,omitempty"`
	// RunsOn is the survey's Running. Written is true if units were serving from the folder that the volume is to cover.
	RunsOn  []lease.NodeID `json:"runsOn,omitempty"`
	Written bool           `json:"written,omitempty"`
	// Unfit are the candidates that cannot keep the mirror. Data.Mirror is set if some keep it already.
	Unfit []lease.NodeID `json:"unfit,omitempty"`
}

// Workload is a digest of all that shapes the containers. It names the fields
// that do not, so that one added later counts unless someone decides otherwise.
// The address counts: it is added before a copy starts, which may bind to it.
func (s Spec) Workload() string {
	p := &s.Policy
	p.Compose, p.Adopt = "", "" // only where Project came from
	p.Mode, p.Replicas, p.Candidates, p.Witness = "", 0, nil, ""
	p.PartitionMode, p.LegacyFailover, p.Timing = "", "", api.Timing{}
	p.FailbackAfter, p.StopTimeout, p.AllowUnfenced = 0, 0, false
	p.Ready, p.Check, p.Routes = nil, nil, nil
	p.ColdStandby, p.Instances = nil, nil
	if len(p.AddressCommand) > 0 {
		p.AddressCommand = []string{""} // That there is one decides where the address may be put.
	}
	if p.Volume != nil {
		p.Volume = new(*p.Volume)
		p.Volume.From, p.Volume.Size, p.Volume.RebuildAfter, p.Volume.SyncRate = "", 0, 0, 0
	}
	editMounts(p, func(m *api.Mount) { m.Name, m.Derived, m.MustExist = "", false, false })
	// Of unmanagedData, only what it keeps off the volume counts.
	var folders []api.Place
	for _, place := range s.Data.Carried() {
		folders = append(folders, api.Place{Key: place.Key, Folder: place.Folder})
	}
	p.UnmanagedData, s.Data, s.From, s.Unfit, s.Adopted = nil, cluster.Data{Places: folders}, 0, nil, nil
	s.RunsOn, s.Written, s.Meant = nil, false, nil
	sum := sha256.Sum256(encode(s))
	return hex.EncodeToString(sum[:16])
}

func (s Spec) equal(other Spec) bool {
	applied := func(s Spec) []byte {
		return encode(Spec{Policy: s.Policy, Pins: s.Pins, SecretVersions: s.SecretVersions, Data: cluster.Data{Places: s.Data.Places, Homes: s.Data.Homes}})
	}
	return bytes.Equal(applied(s), applied(other))
}

// inForce is the spec in the manifest.
func (pol *policy) inForce() Spec {
	m := &pol.Manifest
	spec := Spec{Policy: m.Policy, Pins: m.Pins, Meant: m.Meant, SecretVersions: m.SecretVersions, Salt: m.Salt, Adopted: m.Adopted, Data: m.Data}
	if in := m.Data.Intake; in != nil {
		spec.From = in.From
	}
	return spec
}

func (pol *policy) applied() Spec {
	if pol.Waiting != nil {
		return *pol.Waiting
	}
	return pol.inForce()
}

// specs are all that are in force or may come to be.
func (pol *policy) specs() []Spec {
	var all []Spec
	if !pol.Manifest.Deleted {
		all = append(all, pol.inForce())
	}
	for _, spec := range []*Spec{pol.Waiting, pol.Fallback} {
		if spec != nil {
			all = append(all, *spec)
		}
	}
	return all
}

// Spec returns a policy as it was last applied.
func (p *Planner) Spec(name string) (Spec, bool) {
	if pol := p.policies.get(name); pol != nil && pol.exists() {
		return pol.applied(), true
	}
	return Spec{}, false
}

// setSpec puts a spec into the manifest, and brings the policy's facts up to date.
// Voters and timing follow by their own rules.
func setSpec(f *facts, spec Spec) {
	m, workload, wasAvailable := f.m, spec.Workload(), f.cfg.Available
	if workload != m.Workload {
		m.Adopted = nil
	}
	setData(f, &spec, workload != m.Workload)
	setMirror(f, &spec)
	m.Policy, m.Pins, m.Meant, m.SecretVersions = spec.Policy, spec.Pins, spec.Meant, spec.SecretVersions
	m.Workload, m.Salt = workload, spec.Salt
	m.Lease.Slots, m.Lease.Available = spec.Policy.Slots(), spec.Policy.PartitionMode == api.PartitionAvailable
	f.mode.Widest = max(f.mode.Widest, m.Lease.Slots)
	f.look()
	if m.Lease.Available != wasAvailable {
		beginSwitch(f)
	}
}

// SecretUse is a version of a secret that a policy needs, or would after a rollback.
type SecretUse struct {
	Policy, Name string
	Version      uint64
}

// SecretsInUse lists the versions that must be kept, once for each spec that names them.
func (p *Planner) SecretsInUse() []SecretUse {
	var uses []SecretUse
	for _, pol := range p.policies {
		for _, spec := range pol.specs() {
			for _, name := range slices.Sorted(maps.Keys(spec.SecretVersions)) {
				uses = append(uses, SecretUse{pol.name(), name, spec.SecretVersions[name]})
			}
		}
	}
	return uses
}

// SecretChanged queues a rollout of every policy that names the secret.
func (p *Planner) SecretChanged(now Now, name string, version uint64) {
	p.now = now
	for _, pol := range p.policies {
		spec := pol.applied()
		if old, named := spec.SecretVersions[name]; !pol.exists() || !named || old == version {
			continue
		}
		spec.SecretVersions = maps.Clone(spec.SecretVersions)
		spec.SecretVersions[name] = version
		p.queue(pol, p.salted(pol, spec), api.OperationRollout)
		p.reconcile(pol)
	}
}

// salted gives a spec the salt of its digest. A workload that the policy has
// already keeps its own, even if that is none, or its copies would restart.
func (p *Planner) salted(pol *policy, spec Spec) Spec {
	for _, known := range pol.specs() {
		if spec.Salt = known.Salt; spec.Workload() == known.Workload() {
			return spec
		}
	}
	if spec.Salt = ""; p.fleet.settings.Seed != "" {
		// Who knows one workload's salt learns nothing of another's.
		mac := hmac.New(sha256.New, []byte(p.fleet.settings.Seed))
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
		if n := p.fleet.node(id); n.onRoster && n.Reported && !slices.Contains(n.Features, cluster.FeatureSettings) {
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
	pol := p.policies.get(name)
	if pol == nil || p.recovery.check(pol) != nil || !p.begin(pol).informed() {
		return
	}
	if pol.Manifest.Deleted {
		pol.dropSettings()
	}
	pol.Manifest.Revision = p.journal.counters.Revision + 1
	p.journal.commit(pol)
}
