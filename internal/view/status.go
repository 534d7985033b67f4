// Package view is the one answer to "what serves, who could take over, and what
// would the loss of each host do?". It works that out from the signed documents
// and the members' reports. Status, why, doctor, the page and the metrics show
// it, and the planner takes its holdings from it.
//
// It is pure: it fetches nothing and reads no clock. No lease depends on it.
package view

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// Snapshot is the cluster as one node sees it.
type Snapshot struct {
	Self      lease.NodeID
	Now       time.Time
	Roster    *cluster.Roster
	Manifests []*cluster.Manifest
	// Reports has those of the members that answered.
	Reports map[lease.NodeID]*cluster.Report
	// Remembered has the last reports of members that no longer answer,
	// SilentSince when each was first asked in vain, and Ages how long ago each
	// report of either kind came. Only an overview has them.
	Remembered  map[lease.NodeID]*cluster.Report
	SilentSince map[lease.NodeID]time.Time
	Ages        map[lease.NodeID]time.Duration
}

// Policies returns the status of every policy, by name.
func (s *Snapshot) Policies() []api.PolicyStatus {
	all := []api.PolicyStatus{}
	for _, m := range s.Manifests {
		if v := (view{s, m}); v.exists() {
			all = append(all, v.status())
		}
	}
	slices.SortFunc(all, func(a, b api.PolicyStatus) int { return cmp.Compare(a.Name, b.Name) })
	return all
}

// Policy returns the status of one policy with its forecasts, or an error that suggests the name that was meant.
func (s *Snapshot) Policy(name string) (api.PolicyStatus, error) {
	var names []string
	for _, m := range s.Manifests {
		if v := (view{s, m}); v.exists() {
			if m.Policy.Name == name {
				st := v.status()
				st.IfLost = v.forecasts(v.holdings())
				return st, nil
			}
			names = append(names, m.Policy.Name)
		}
	}
	return api.PolicyStatus{}, api.NoSuchPolicy(name, names)
}

// view is the snapshot as it bears on one policy.
type view struct {
	*Snapshot
	m *cluster.Manifest
}

// exists is false for a deleted policy once nothing is seen to be left of it.
func (v view) exists() bool {
	return !v.m.Deleted || len(v.holdings()) > 0 ||
		slices.ContainsFunc(v.Roster.Members, func(m cluster.Member) bool { return v.placed(m.ID) })
}

func (v view) status() api.PolicyStatus {
	p, held := &v.m.Policy, v.holdings()
	st := api.PolicyStatus{
		Name: p.Name, Replicas: v.m.Lease.Slots, Revision: v.m.Revision, Settled: v.settled(),
		Workload: cmp.Or(p.Image, p.Compose, p.Adopt, string(p.Unit), "only an address"), Routes: list(p.Routes), Address: string(p.Address),
		Ready: v.readySlots(held), Failover: v.mirror().failover(held),
		Placements: v.placements(held), History: v.history(), Recovery: v.recovery(held), Data: v.data(), Warnings: []api.Reason{},
		Lease: api.LeaseStatus{
			Mode: string(v.m.Lease.Mode), Holders: []api.Holder{}, Witness: v.witness(),
			ExcludedNodes: v.excluded(), RetainedHolders: v.retained(),
			Voters: v.names(v.m.Lease.AllVoters()), VoterMargin: v.margin(),
			PartitionMode: p.PartitionMode, LegacyFailover: p.LegacyFailover, Timing: p.Timing,
			RideOut: api.Duration(v.rideOut(held)), Takeover: api.Duration(v.m.Lease.Hold()),
		},
	}
	for _, h := range held {
		st.Lease.Holders = append(st.Lease.Holders, api.Holder{
			Slot: h.Slot, HolderNodeID: v.name(h.Node), PlacementID: v.placementID(h.Node),
			HolderSince: v.since(h), Token: uint64(h.Token), Ready: v.serves(h), Mends: h.Mends,
		})
	}

	var why *api.Reason
	st.State, why = v.state(held, st.Ready)
	st.Lease.Reason = why
	// That it has one candidate explains no outage.
	if noted := v.m.Notes.Reason; noted != nil && (why == nil || noted.Code != api.CodeSingleCandidate) {
		st.Lease.Reason = new(complete(*noted))
		if why != nil {
			st.Warnings = append(st.Warnings, *why)
		}
	}
	for _, w := range v.warnings(held) {
		same := func(r api.Reason) bool { return r.Code == w.Code && r.Message == w.Message }
		// A fault that every candidate has is told once, as the reason.
		if !slices.ContainsFunc(st.Warnings, same) && (why == nil || why.Code != w.Code || st.Ready >= st.Replicas) {
			st.Warnings = append(st.Warnings, w)
		}
	}
	return st
}

func (v view) serves(h Holding) bool { return v.started(h) && !v.leadsNowhere(h) }

// started reports whether a copy has become ready, whatever is wrong with its host.
func (v view) started(h Holding) bool { return h.Ready && v.placement(h.Node).Serves() }

// leadsNowhere reports whether a holding is only an address, on a host that fails its checks.
func (v view) leadsNowhere(h Holding) bool {
	return v.m.Policy.AddressOnly() && v.placement(h.Node).Lacks.Worst().Severity == cluster.Harmful
}

// readySlots counts the slots that have a copy that serves.
func (v view) readySlots(held []Holding) int {
	ready := filter(held, func(h Holding) bool { return v.serves(h) && h.Slot < v.m.Lease.Slots })
	return len(slices.CompactFunc(ready, func(a, b Holding) bool { return a.Slot == b.Slot }))
}

// part is a node's report on the policy. It is empty if the node did not answer.
func (v view) part(id lease.NodeID) cluster.PolicyReport {
	if r := v.Reports[id]; r != nil {
		return r.Policies[v.m.Policy.Name]
	}
	return cluster.PolicyReport{}
}

func (v view) placement(id lease.NodeID) cluster.PlacementReport {
	if p := v.part(id).Placement; p != nil {
		return *p
	}
	return cluster.PlacementReport{State: api.PlacementAbsent}
}

func (v view) placed(id lease.NodeID) bool { return v.placement(id).State != api.PlacementAbsent }

func (v view) placementID(id lease.NodeID) string { return v.m.Policy.Name + "@" + v.name(id) }

func (v view) placements(held []Holding) []api.Placement {
	ids := slices.Clone(v.m.Lease.Candidates)
	for _, m := range v.Roster.Members {
		if v.placed(m.ID) && !slices.Contains(ids, m.ID) {
			ids = append(ids, m.ID)
		}
	}
	all, mirror := []api.Placement{}, v.mirror()
	for _, id := range ids {
		out := api.Placement{PlacementID: v.placementID(id), NodeID: v.name(id), State: api.PlacementUnknown, NodeState: v.nodeState(id)}
		out.Cold, out.Replica = v.m.Policy.ColdStandby.Has(out.NodeID), mirror.replica(id)
		if slices.Contains(v.m.Lease.Candidates, id) && !holds(held, id) {
			out.NotReady = mirror.notReady(id)
		}
		if r := v.Reports[id]; r != nil {
			p := v.placement(id)
			out.State, out.Fences, out.Failures = p.State, r.Fences, p.Failures
			out.Outdated = p.Workload != "" && p.Workload != v.m.Workload
			out.BackOff = api.Duration(p.BackOff.Round(time.Millisecond))
			out.ImageCopy = v.imageCopy(id)
			if p.Fault != nil {
				out.Fault, out.Exit = new(complete(*p.Fault)), p.Exit
			}
		}
		all = append(all, out)
	}
	return all
}

func (v view) imageCopy(id lease.NodeID) *api.ImageCopy {
	c := v.placement(id).Image
	if c == nil {
		return nil
	}
	return &api.ImageCopy{Image: c.Image, FromNodeID: v.name(c.From), Copied: c.Copied, Size: c.Size}
}

func (v view) settled() bool {
	// A change of mode that waits for no node is over in a moment, and decides who could take over.
	noted := v.m.Notes.Reason
	entering := noted != nil && noted.Code == api.CodeParticipantsSettling && len(noted.NodeIDs)+len(noted.RelayIDs) == 0
	if entering || v.m.Lease.Mode == lease.ModeBootstrapping || v.m.Lease.Mode == lease.ModeClosing {
		return false
	}
	for _, id := range v.participants() {
		r, p := v.Reports[id], v.placement(id)
		if r == nil {
			continue
		}
		prepared := p.Workload == v.m.Workload && p.State != api.PlacementPreparing && p.State != api.PlacementAbsent
		troubled := slices.ContainsFunc(r.Problems, func(problem api.Reason) bool { return !v.beside(problem) })
		hopeless := p.Fault != nil || len(p.Lacks) > 0 || troubled || len(v.part(id).Problems) > 0
		if v.part(id).Revision < v.m.Revision || p.Lacks.CheckPending() || p.Image != nil || (slices.Contains(v.m.Standbys, id) && !prepared && !hopeless) {
			return false
		}
	}
	return !v.mirror().growing()
}

// participants are the candidates, the voters, and the ingresses that carry the policy's routes.
func (v view) participants() []lease.NodeID {
	var ids []lease.NodeID
	for _, id := range slices.Concat(v.m.Lease.Candidates, v.m.Lease.AllVoters(), v.ingresses()) {
		if !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	return ids
}

func (s *Snapshot) member(id lease.NodeID) cluster.Member {
	m, _ := s.Roster.ByID(id)
	return m
}

// name keeps a node that was removed apart from a member that has taken its name.
func (s *Snapshot) name(id lease.NodeID) string {
	name := s.Roster.NameOf(id)
	if m, taken := s.Roster.ByName(name); taken && m.ID != id {
		return name + " (removed)"
	}
	return name
}

func (s *Snapshot) names(ids []lease.NodeID) []string {
	names := []string{}
	for _, id := range ids {
		names = append(names, s.name(id))
	}
	return names
}

// spell lists nodes for a message: "n1, n2 and n3".
func (s *Snapshot) spell(ids []lease.NodeID) string { return joined(s.names(ids), "and") }

func joined(names []string, and string) string {
	if len(names) < 2 {
		return strings.Join(names, "")
	}
	return strings.Join(names[:len(names)-1], ", ") + " " + and + " " + names[len(names)-1]
}

func (s *Snapshot) reason(code api.Code, about []lease.NodeID, format string, args ...any) api.Reason {
	return api.Reason{Code: code, Message: fmt.Sprintf(format, args...), NodeIDs: s.names(about), RelayIDs: []string{}}
}

// from says whose report a reason came in.
func (s *Snapshot) from(id lease.NodeID, r api.Reason) api.Reason {
	if len(r.NodeIDs) == 0 {
		r.NodeIDs = []string{s.name(id)}
	}
	r.Message = s.name(id) + ": " + cmp.Or(r.Message, string(r.Code))
	return complete(r)
}

func complete(r api.Reason) api.Reason {
	r.NodeIDs, r.RelayIDs = list(r.NodeIDs), list(r.RelayIDs)
	return r
}

// list returns a copy that is never null in JSON.
func list[T any](in []T) []T { return append([]T{}, in...) }

func filter[T any](in []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(in), func(v T) bool { return !keep(v) })
}
