package sim

import (
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lease"
)

// owner is an operator whose workload has data. Owners try changes that would
// lose it, and count on being refused. Only in `volume.from` do they tell the truth.
type owner struct {
	*operator
	// newcomers have yet to join.
	newcomers []*host
	releases  int
}

// opening is how a policy with data begins.
type opening uint8

const (
	noData opening = iota
	// oneCandidate and onlyHost keep local data. The second names no candidate, and the others join later.
	oneCandidate
	onlyHost
	carryingVolume
	volumeWithPath
	// upgraded has local data and several candidates, as releases before Data allowed.
	upgraded
)

func newOwner(c *controller) *owner {
	o := &owner{operator: newOperator(c)}
	o.release(flawless)
	o.wanted.Mounts = binds[:1:1]
	switch c.layout.opening {
	case oneCandidate:
		o.wanted.Candidates = o.wanted.Candidates[:1]
	case onlyHost:
		o.wanted.Candidates = nil
		o.newcomers, c.listed.Members = slices.Clone(c.hosts[1:]), c.listed.Members[:1:1]
	case carryingVolume, volumeWithPath:
		o.setVolume(c.layout.opening == volumeWithPath)
	default:
		o.wanted.UnmanagedData = []string{"/srv"}
	}
	c.beforeStep = o.pursue
	return o
}

func (o *owner) begin() {
	for _, h := range o.newcomers {
		h.powerOff()
		h.scrapped = true
	}
	o.operator.begin()
	if o.c.layout.opening == upgraded {
		o.upgrade()
	}
}

// release makes a new version of the workload, and wants it.
func (o *owner) release(f flaw) {
	o.releases++
	o.wanted.Image = image(o.releases)
	o.c.policies[0].versions[o.wanted.Image] = version{number: o.releases, flaw: f, overrides: o.releases}
}

func image(number int) string { return fmt.Sprintf("app:%d", number) }

// setVolume puts the first place on a volume, either by its path or with all others.
func (o *owner) setVolume(withPath bool) {
	p := &o.wanted
	p.Volume = &api.Volume{Driver: o.c.layout.driver, Device: "/dev/sdb", Format: true, AttachTimeout: api.Duration(time.Second)}
	if p.Volume.Driver == api.DriverExec {
		p.Volume.Attach = []string{"take"}
	}
	if p.Volume.Driver == api.DriverMirror {
		p.Volume = o.c.mirrorVolume()
	}
	if p.Mounts = binds[:1:1]; withPath {
		p.Volume.Path, p.Mounts = targets[0], nil
	}
}

func (o *owner) join() {
	if len(o.newcomers) == 0 {
		return
	}
	c, h := o.c, o.newcomers[0]
	c.logf(h, "joins")
	c.stats[Joins]++
	o.newcomers, h.scrapped = o.newcomers[1:], false
	c.listed.Members = append(slices.Clip(c.listed.Members), c.roster.Members[h.index])
	if c.planner != nil {
		c.planner.SetRoster(c.clock(), c.listed)
	}
	h.powerOn()
}

func (o *owner) meddle() {
	c := o.c
	if c.percent(30) {
		o.join()
	}
	if c.percent(10) {
		o.litter(pick(&c.dice, c.hosts...))
	}
	if c.planner == nil {
		return
	}
	if c.percent(35) {
		if n := c.below(commands); n != deleteCommand || o.fileFindsData() {
			o.insists = false
			o.command(n, pick(&c.dice, c.hosts...))
		}
		return
	}
	// Where a deleted policy's data is, is for the owner to know. So the same file is applied again.
	m := c.policies[0].signed
	if _, exists := c.planner.Spec(o.wanted.Name); !exists || m == nil || m.Deleted {
		o.insists = true
		return
	}
	before := o.wanted
	o.insists = false
	o.edit()
	if err := o.apply(); err != nil {
		o.wanted = before
	}
}

// fileFindsData reports whether a new policy, made from the owner's file, would be led to the data.
func (o *owner) fileFindsData() bool {
	v := o.wanted.Volume
	// A copy onto a volume's path that the delete cuts short is never served, and this file names no original.
	if m := o.c.policies[0].signed; m != nil && m.Data.Intake != nil && len(m.Data.Intake.Fillings) > 0 && v != nil && v.Path != "" {
		return false
	}
	for _, kept := range o.c.policies[0].kept {
		switch {
		case kept.host == nil:
		case kept.device != nil:
			if v == nil || (v.Path != "") != (kept.folder == root) {
				return false
			}
		case v != nil && v.Path != "", len(o.wanted.Candidates) > 0 && !slices.Contains(o.wanted.Candidates, kept.host.name):
			return false
		}
	}
	return true
}

// litter leaves files from long ago on a host that does not have the data.
func (o *owner) litter(h *host) {
	if kept := &o.c.policies[0].kept[0]; kept.host != nil && kept.host != h {
		h.disk.local[0] = content{writes: 1 << 40}
	}
}

func (o *owner) edit() {
	c, p := o.c, &o.wanted
	switch n := c.below(20); {
	case n < 4:
		o.release(flawless)
	case n < 9:
		o.release(pick(&c.dice, cannotBePulled, cannotStart, cannotStart, crashes, crashes, isNeverReady))
	case n == 9:
		p.Image = image(1 + c.below(o.releases))
	case n < 12:
		o.setCandidates(some(&c.dice, 1+c.below(min(3, len(o.staying()))), o.staying()))
	case n == 12 && p.Volume != nil && p.Volume.Path == "", n == 12 && p.Volume == nil:
		p.Mounts = binds[:]
	case n == 13:
		p.Volume, p.Mounts = nil, binds[:max(1, len(p.Mounts))]
		p.Candidates = p.Candidates[:min(1, len(p.Candidates))]
	case p.Volume == nil:
		mounts := p.Mounts
		if o.setVolume(len(mounts) == 1 && c.percent(25)); p.Volume.Path == "" {
			p.Mounts = mounts
		}
		o.setCandidates(some(&c.dice, min(3, len(o.staying())), o.staying()))
		if c.percent(50) {
			o.release(pick(&c.dice, flawless, cannotStart, crashes))
		}
	default:
		o.setTiming(pick(&c.dice, c.layout.timings...))
	}
}

// apply answers a question for `volume.from`, and notes that the owner has asked for the version.
func (o *owner) apply() error {
	c, p := o.c, o.c.policies[0]
	o.wanted.Candidates = slices.DeleteFunc(slices.Clone(o.wanted.Candidates), func(name string) bool {
		return len(o.wanted.Candidates) > 1 && !slices.ContainsFunc(o.staying(), func(id lease.NodeID) bool { return c.node(id).name == name })
	})
	if v := o.wanted.Volume; v != nil && slices.ContainsFunc(c.hosts, func(h *host) bool { return h.retired && h.name == v.From }) {
		o.wanted.Volume = new(*v)
		o.wanted.Volume.From = ""
	}
	outcome, err := c.apply(o.wanted)
	if api.CodeOf(err) == api.CodeDataAmbiguous {
		named := o.wanted
		named.Volume = new(*named.Volume)
		named.Volume.From = o.source()
		if outcome, err = c.apply(named); err == nil {
			o.wanted = named
		}
	}
	if err == nil {
		v := p.versions[o.wanted.Image]
		v.overrides = o.releases
		p.versions[o.wanted.Image] = v
	}
	if c.trace != nil && outcome != api.OutcomeUnchanged {
		c.logf(nil, "operator: apply %s, flaw %d: %v", describePolicy(&o.wanted), p.versions[o.wanted.Image].flaw, err)
	}
	return err
}

// source is the host that has the local data. With none, it is any candidate
// that has files, since the volume's own data must stand.
func (o *owner) source() string {
	if h := o.c.policies[0].localHost(); h != nil {
		return h.name
	}
	for _, h := range o.c.hosts {
		if h.disk.local != [places]content{} && slices.Contains(o.wanted.Candidates, h.name) {
			return h.name
		}
	}
	return o.home().name
}

// home is the host that has the local data or, if there is none, might have.
func (o *owner) home() *host {
	if h := o.c.policies[0].localHost(); h != nil {
		return h
	}
	if m := o.c.policies[0].signed; m != nil && len(m.Data.Homes) > 0 {
		return o.c.node(m.Data.Homes[0])
	}
	return o.c.node(o.staying()[0])
}

// pursue follows the advice of a refusal, when the policy must be applied.
func (o *owner) pursue() {
	c := o.c
	o.clearUp()
	spec, exists := c.planner.Spec(o.wanted.Name)
	if !o.insists || (exists && !c.healed) {
		return
	}
	switch code := api.CodeOf(o.apply()); {
	case code == api.CodeLocalData:
		o.setCandidates([]lease.NodeID{o.home().id})
	case o.wanted.Volume.Mirrored() && len(o.wanted.Candidates) == 1:
		o.setCandidates(o.staying())
	case code == api.CodeNodeUnreachable && !exists && c.healed:
		for _, h := range c.hosts {
			if h.scrapped && !h.removed {
				o.remove(h)
			}
		}
	case code != api.CodeDataLeftBehind:
	case exists && !reflect.DeepEqual(spec.Policy.Mounts, o.wanted.Mounts), exists && o.wanted.Volume == nil:
		o.wanted.Volume, o.wanted.Mounts = spec.Policy.Volume, spec.Policy.Mounts
	default:
		o.setCandidates(o.staying())
	}
	o.resume()
}

func (o *owner) heal() {
	for len(o.newcomers) > 0 {
		o.join()
	}
	o.operator.heal()
	if o.c.policies[0].versions[o.wanted.Image].flaw != flawless {
		o.release(flawless)
	}
}

// settled is true once the version that the owner wants runs on its data.
func (o *owner) settled() bool {
	c := o.c
	m := c.policies[0].signed
	outdated := func(h *host) bool { return h.placements[0].process != nil && h.placements[0].workload != m.Workload }
	return o.operator.settled() && m.Data.Intake == nil && !m.Data.Halted && !slices.ContainsFunc(c.hosts, outdated) &&
		(m.Policy.Volume == nil) == (o.wanted.Volume == nil) && slices.Equal(m.Policy.Mounts, o.wanted.Mounts)
}
