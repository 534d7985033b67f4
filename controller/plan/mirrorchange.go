package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

// This file judges, as a policy is applied, which volume its mirror is and whether the candidates can keep it.

// mirrorChange is one apply, as it bears on one policy's mirror.
type mirrorChange struct {
	fleet *fleet
	spec  *Spec
	// old has the manifest in force, which may be a tombstone. Known is false if the name is new to the cluster.
	old        *facts
	known      bool
	candidates []*node
	notes      []string
}

func (p *Planner) newMirrorChange(spec *Spec) *mirrorChange {
	pol := p.policies.get(spec.Policy.Name)
	old := factsOf(cmp.Or(pol, unusedName(spec.Policy.Name)), p.fleet, &p.journal.counters)
	return &mirrorChange{fleet: p.fleet, spec: spec, old: old, known: pol != nil, candidates: p.fleet.wantedBy(&spec.Policy)}
}

func (c *mirrorChange) name() string { return c.spec.Policy.Name }

// live reports whether the policy has a mirror in force.
func (c *mirrorChange) live() bool { return c.old.m.Mirrored() && !c.old.m.Deleted }

func (c *mirrorChange) silent(n *node) bool {
	_, answered := c.spec.Survey.Mirrors[n.ID]
	return !answered
}

// keeps is the id of the volume that the node has, or 0 if no copy can have written to that.
func (c *mirrorChange) keeps(n *node) uint64 {
	id := c.spec.Survey.Mirrors[n.ID].Volume
	if slices.Contains(unusedIDs(c.old.m.Data.Mirror), id) {
		return 0
	}
	return id
}

// keepers are the members that have the spec's volume.
func (c *mirrorChange) keepers() []*node {
	m := c.spec.Data.Mirror
	return only(c.fleet.members, func(n *node) bool { return m != nil && c.keeps(n) == m.ID })
}

func (c *mirrorChange) names(nodes []*node) string { return c.fleet.list(idsOf(nodes, nil)) }

func (c *mirrorChange) notef(format string, args ...any) {
	c.notes = append(c.notes, fmt.Sprintf(format, args...))
}

// chooseVolume sets the spec's Data.Mirror, unless a volume is to be made.
func (c *mirrorChange) chooseVolume() error {
	if err := c.checkDriver(); err != nil || !c.spec.Policy.Volume.Mirrored() {
		return err
	}
	outdated := func(n *node) bool { return n.Reported && !slices.Contains(n.Features, cluster.FeatureMirror) }
	if n, found := find(c.candidates, outdated); found {
		return misreads(c.name(), "a mirror", n) // It could not be asked either.
	}
	if c.live() {
		if usesMirror(c.old.m) {
			c.spec.Data.Mirror = c.old.m.Data.Mirror
		}
		return c.checkAsMade()
	}
	var recorded uint64
	if m := c.old.m.Data.Mirror; m != nil && m.Creator == 0 {
		recorded = m.ID
	}
	having := only(c.fleet.members, func(n *node) bool { return c.keeps(n) != 0 })
	inReach := only(c.candidates, func(n *node) bool { return c.keeps(n) != 0 })
	var id uint64
	if len(having) > 0 {
		id = c.keeps(having[0])
	}
	silent := only(c.fleet.members, func(n *node) bool {
		// One that is confirmed down keeps its disk, and may have left the candidates since.
		former := recorded != 0 && n.has(api.RoleRunner) && !outdated(n)
		return c.silent(n) && (former || slices.Contains(c.candidates, n))
	})
	bereft, lost := find(c.fleet.members, func(n *node) bool {
		missing := c.spec.Survey.Mirrors[n.ID].Missing
		return missing != 0 && missing != id && !slices.Contains(unusedIDs(c.old.m.Data.Mirror), missing)
	})
	neverWas := c.known && recorded == 0
	switch other, conflict := find(having, func(n *node) bool { return c.keeps(n) != id }); {
	case conflict:
		return api.Errorf(api.CodeDataAmbiguous, "policy %s: %s and %s keep two different mirrors under this name", c.name(), having[0].Name, other.Name).
			WithRemedy("see `incumbent volume ls %s`, and remove the one that you do not want with `incumbent volume rm %[1]s --node NODE`", c.name())
	case lost:
		return api.Errorf(api.CodeDataLeftBehind, "policy %s had its data on %s, and would start without it: %s", c.name(), bereft.Name, c.spec.Survey.Mirrors[bereft.ID].Unfit).
			WithRemedy("mend that or, to do without it, run `incumbent volume rm %s --node %s`", c.name(), bereft.Name)
	case len(having) > 0 && len(inReach) == 0:
		return api.Errorf(api.CodeDataLeftBehind, "policy %s has its data on %s, and would start without it", c.name(), c.names(having)).
			WithRemedy("list %s in `candidates` or, to start empty, run `incumbent volume rm %s` first", c.names(having), c.name())
	case len(silent) > 0 && ((id == 0 && !neverWas) || (recorded != 0 && id != recorded)):
		remedy := fmt.Sprintf("bring that back first; a host that is gone for good goes with `incumbent node rm %s`", silent[0].Name)
		if recorded == 0 {
			remedy += ", and one that never had the data can be left out of `candidates`"
		}
		return api.Errorf(api.CodeNodeUnreachable, "policy %s: %s did not answer, and may keep its data", c.name(), c.names(silent)).WithRemedy("%s", remedy)
	case id != 0:
		c.spec.Data.Mirror = &cluster.Mirror{ID: id}
		c.notef("it takes up the mirror that is kept on %s", c.names(inReach))
		if away := without(having, func(n *node) bool { return slices.Contains(inReach, n) }); len(away) > 0 {
			c.notef("%s keeps it too, and is no candidate; if that was one of the last two, no copy starts without it", c.names(away))
		}
	case recorded != 0:
		c.notef("no node keeps its earlier mirror, so it starts with a new one")
	}
	return c.checkAsMade()
}

// checkDriver refuses to change between a mirror and another disk. Nothing would carry the data over.
func (c *mirrorChange) checkDriver() error {
	old := c.old.m
	was, now := old.Policy.Volume, c.spec.Policy.Volume
	used := usesMirror(old) || old.Data.Filesystem != ""
	switch {
	case was == nil || now == nil || was.Mirrored() == now.Mirrored() || !used:
	case old.Deleted:
		c.notef("the deleted policy of this name kept its data with `driver: %s`, and this one does not have it", was.Driver)
	default:
		return api.Errorf(api.CodeDataLeftBehind, "policy %s has its data with `driver: %s`, and with `driver: %s` would start without it", c.name(), was.Driver, now.Driver).
			WithRemedy("keep the driver. Or copy the data to a folder on one candidate, delete the policy, and apply it with that folder mounted; the new volume brings it in")
	}
	return nil
}

// checkAsMade refuses what a volume that exists cannot become.
func (c *mirrorChange) checkAsMade() error {
	kept, now := c.spec.Data.Mirror, c.spec.Policy.Volume
	if kept == nil {
		return nil
	}
	var size api.Bytes
	if old := c.old.m; old.Mirrored() && old.Data.Mirror.ID == kept.ID {
		was := old.Policy.Volume
		if size = was.Size; !sameDisks(was, now) {
			return api.Errorf(api.CodeDataLeftBehind, "policy %s: its mirror has %s in %s, and neither can be changed with the data on it",
				c.name(), was.Filesystem, cmp.Or(was.Device, "a file")).
				WithRemedy("keep `filesystem` and `device` as they were, or copy the data to a policy of another name")
		}
	}
	for _, n := range c.keepers() {
		if !c.live() { // The policy in force stays acceptable, whatever a node has.
			size = max(size, api.Bytes(c.spec.Survey.Mirrors[n.ID].Size))
		}
	}
	if now.Size < size {
		return api.Errorf(api.CodeInvalid, "policy %s: its mirror has %s, and cannot shrink to %s", c.name(), size, now.Size).
			WithRemedy("keep `size: %s`, or copy the data to a policy of another name", size)
	}
	return nil
}

// checkHosts follows the choice of the node whose data is brought in. A mirror in force
// is held only to what the apply changes, so that a fault of one host blocks no other change.
func (c *mirrorChange) checkHosts() error {
	if !c.spec.Policy.Volume.Mirrored() {
		return nil
	}
	c.spec.Unfit = idsOf(c.candidates, func(n *node) bool { return c.obstacle(n) != nil })
	leaves := func(n *node) bool { return !slices.Contains(c.candidates, n) }
	if err := cmp.Or(checkKeepsData(c.old, leaves, "these candidates"), c.checkGrowth(), c.checkSource()); err != nil {
		return err
	}
	if c.live() && slices.Equal(c.old.m.Policy.Candidates, c.spec.Policy.Candidates) && c.spec.Data.Mirror != nil {
		return nil
	}
	return c.checkPair()
}

// unfit says why a candidate cannot keep the mirror, whichever the other is.
func (c *mirrorChange) unfit(n *node) *api.Error {
	found, size, kept := c.spec.Survey.Mirrors[n.ID], c.spec.Policy.Volume.Size, c.spec.Data.Mirror
	switch {
	case c.silent(n) && (kept != nil || c.live()):
		return nil // The data must not wait for it.
	case c.silent(n):
		return api.Errorf(api.CodeNodeUnreachable, "%s did not answer", n.Name).WithRemedy("bring %s back", n.Name)
	case found.Unfit != "":
		return api.Errorf(api.CodeMirrorUnfit, "%s: %s", n.Name, found.Unfit).WithRemedy("%s", cmp.Or(found.Remedy, "mend that on "+n.Name))
	case c.keeps(n) != 0 && (kept == nil || c.keeps(n) != kept.ID):
		return api.Errorf(api.CodeMirrorUnfit, "%s keeps another mirror under this name", n.Name).
			WithRemedy("if that is not needed, run `incumbent volume rm %s --node %s`", c.name(), n.Name)
	}
	return roomOn(n, found, size)
}

func roomOn(n *node, found cluster.MirrorFinding, size api.Bytes) *api.Error {
	if found.Capacity >= int64(size) {
		return nil
	}
	return api.Errorf(api.CodeMirrorUnfit, "%s has room for %d MiB, and the mirror needs %s", n.Name, found.Capacity>>20, size).
		WithRemedy("make room on %s, or give a smaller `size`", n.Name)
}

// apart says why two fit candidates cannot be the pair.
func (c *mirrorChange) apart(a, b *node) *api.Error {
	if a.member.FaultDomain != "" && a.member.FaultDomain == b.member.FaultDomain {
		return api.Errorf(api.CodeMirrorUnfit, "%s and %s are in one fault domain", min(a.Name, b.Name), max(a.Name, b.Name)).
			WithRemedy("add a candidate in another fault domain")
	}
	for _, way := range [][2]*node{{a, b}, {b, a}} {
		from, to := way[0], way[1]
		closed, found := find(c.spec.Survey.Mirrors[from.ID].Unreached, func(p cluster.ClosedPort) bool { return p.Node == to.ID })
		if found && !c.silent(to) {
			return api.Errorf(api.CodeMirrorUnfit, "UDP port %d of %s does not answer %s", closed.Port, to.Name, from.Name).
				WithRemedy("open UDP port %d on %s to the other candidates", closed.Port, to.Name)
		}
	}
	return nil
}

// obstacle says why a candidate can be in no pair. It is nil for one that lacks only a fit partner.
func (c *mirrorChange) obstacle(n *node) *api.Error {
	why := c.unfit(n)
	if why != nil {
		return why
	}
	for _, other := range c.candidates {
		if other != n && c.unfit(other) == nil {
			if why = c.apart(n, other); why == nil {
				return nil
			}
		}
	}
	return why
}

// checkPair refuses candidates of which no two could keep the mirror, and notes those that could not.
func (c *mirrorChange) checkPair() error {
	var causes, remedies []string
	code := api.CodeMirrorUnfit
	for _, id := range c.spec.Unfit {
		why := c.obstacle(c.fleet.node(id))
		if !slices.Contains(causes, why.Message) {
			causes, code = append(causes, why.Message), why.Code
			c.notef("%s; until that changes, the mirror is not kept there", why.Message)
		}
		if !slices.Contains(remedies, why.Remedy) {
			remedies = append(remedies, why.Remedy)
		}
	}
	switch {
	case len(c.candidates)-len(c.spec.Unfit) >= 2:
		return nil
	case len(c.candidates) < 2:
		return api.Errorf(api.CodeTooFewCandidates, "policy %s: a mirror keeps the data on two runners, and there are not two", c.name()).
			WithRemedy("run `incumbent token` here, and `incumbent join TOKEN` on another host")
	}
	return api.Errorf(code, "policy %s: a mirror needs two candidates that can keep it:\n  %s", c.name(), strings.Join(causes, "\n  ")).
		WithRemedy("%s", strings.Join(remedies, "; "))
}

// checkGrowth sees that the two nodes that have the mirror have room for more of it.
func (c *mirrorChange) checkGrowth() error {
	size := c.spec.Policy.Volume.Size
	if !c.live() || size <= c.old.m.Policy.Volume.Size {
		return nil
	}
	ids := pair(c.old)
	if len(ids) == 0 {
		ids = idsOf(c.keepers(), nil)
	}
	for _, id := range ids {
		if n := c.fleet.node(id); c.silent(n) {
			c.notef("%s did not answer, and needs room for %s to be in sync again", n.Name, size)
		} else if why := roomOn(n, c.spec.Survey.Mirrors[id], size); why != nil && slices.Contains(c.candidates, n) {
			return api.Errorf(why.Code, "policy %s cannot grow: %s", c.name(), why.Message).WithRemedy("%s", why.Remedy)
		}
	}
	if c.old.m.Stopped {
		c.notef("the mirror grows at the next start")
	}
	return nil
}

// checkSource refuses to bring data in from a node that could not mount the volume.
func (c *mirrorChange) checkSource() error {
	if c.spec.From == 0 {
		return nil
	}
	n, having := c.fleet.node(c.spec.From), idsOf(c.keepers(), nil)
	if c.live() && len(c.old.mirror.InSync) > 0 {
		having = c.old.mirror.InSync
	}
	if why := c.obstacle(n); why != nil {
		return api.Errorf(why.Code, "policy %s: its data is to be brought in on %s, but %s", c.name(), n.Name, why.Message).WithRemedy("%s", why.Remedy)
	}
	if c.spec.Data.Mirror != nil && len(having) > 0 && !slices.Contains(having, n.ID) {
		return api.Errorf(api.CodeDataAmbiguous, "policy %s has data to bring in on %s, while its mirror is on %s", c.name(), n.Name, c.fleet.list(having)).
			WithRemedy("move that data to %s first, or away if the mirror has it already; or, if the mirror's is not needed, "+
				"delete the policy and run `incumbent volume rm %s`", c.fleet.node(having[0]).Name, c.name())
	}
	return nil
}

// checkVotes refuses a mirror that could not be in lease mode, and so would never have a second copy that counts.
func (a *admission) checkVotes(spec Spec) error {
	pol := a.policies.get(spec.Policy.Name)
	asBefore := pol != nil && !pol.Manifest.Deleted && pol.Manifest.Mirrored() && slices.Equal(pol.Manifest.Policy.Candidates, spec.Policy.Candidates)
	if !spec.Policy.Volume.Mirrored() || asBefore {
		return nil
	}
	f := a.preview(spec)
	e := wantedVoters(f)
	if e.enough() {
		return nil
	}
	if n, found := find(witnessOrder(f, nil), func(n *node) bool { return !keepsRecords(f, n) }); found {
		return misreads(spec.Policy.Name, "a mirror", n)
	}
	return api.Errorf(api.CodeInsufficientVoters, "policy %s: a mirror needs %d hosts that vote, to say which copy is the latest, and has %d (%s)",
		spec.Policy.Name, minVoters, len(e.voters), a.fleet.list(e.voters)).WithRemedy("add a witness: %s", addWitness)
}
