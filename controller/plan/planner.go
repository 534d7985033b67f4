// Package plan makes the controller's decisions: voters, modes, standbys and
// operations.
//
// A [Planner] takes in the roster, reports, commands and the time, and gives
// out records to save and manifests to sign. It does no I/O, reads no clock,
// starts no goroutine and never depends on the order of a map, so the simulator
// can run it and crash it at any step. Reports and timers are not saved: every
// wait starts again after a restart, which can only make it longer.
package plan

import (
	"cmp"
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/controller/audit"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

const (
	// DefaultSettle is how long a change in a node's capability must last
	// before it changes a policy's voters or mode.
	DefaultSettle = 2 * time.Minute
	// offlineAfter is how long an absent node is given to connect before
	// anything is concluded from its absence.
	offlineAfter = 15 * time.Second
	// repairEvery is the pause before automatic work is tried again.
	repairEvery = 15 * time.Second
	// heavyAtOnce bounds the operations that make nodes pull images.
	heavyAtOnce = 4
	// keptOperations is how many finished operations stay listed.
	keptOperations = 200
)

// Now is one moment. Mono times every wait. Wall only dates what people read.
type Now = audit.Now

// Settings come from the controller's config.
type Settings struct {
	// Settle is DefaultSettle if zero.
	Settle time.Duration
	// NoLeases takes every policy out of lease mode.
	NoLeases bool
	// Seed is random and secret. The salts of new workloads come from it.
	Seed string
}

// Output is what has changed since the last step. It must be saved in one
// transaction before any of it is published. If that fails, the Planner must be
// made anew from what is on disk.
type Output struct {
	// Records are opaque. A nil value deletes its key.
	Records   map[string][]byte
	Manifests []cluster.Manifest
	// Members are to be changed in the roster.
	Members []MemberChange
	Events  []api.Event
	// Amended replace the events with the same TakeoverID.
	Amended []api.Event
}

// Empty reports whether there is nothing to save.
func (o Output) Empty() bool {
	return len(o.Records)+len(o.Manifests)+len(o.Members)+len(o.Events)+len(o.Amended) == 0
}

// MemberChange is a member's new state.
type MemberChange struct {
	ID      lease.NodeID
	Drained bool
	Removed bool
}

// Planner is the controller's state. It is not safe for concurrent use. It
// keeps what it is given and shares what it returns, so neither may be changed.
type Planner struct {
	settings   Settings
	keyPending bool
	now        Now
	started    time.Duration

	counters counters
	saved    counters
	policies []*policy // by name
	nodes    map[lease.NodeID]*node
	members  []*node // by name
	former   []*node // off the roster, but still named by a policy
	finished []api.Operation
	log      *audit.Log

	out Output
}

// New resumes from all the records that earlier steps gave out.
func New(settings Settings, records map[string][]byte, now Now) (*Planner, error) {
	settings.Settle = cmp.Or(settings.Settle, DefaultSettle)
	p := &Planner{settings: settings, now: now, started: now.Mono, nodes: map[lease.NodeID]*node{}}
	if err := p.load(records); err != nil {
		return nil, err
	}
	return p, nil
}

// SetKeyPending says whether a new signing key has yet to reach the nodes.
func (p *Planner) SetKeyPending(pending bool) { p.keyPending = pending }

// Step decides what is due, and returns all that has changed since the last step.
func (p *Planner) Step(now Now) Output {
	p.now = now
	p.recover()
	p.audit()
	for _, pol := range p.policies {
		p.reconcile(pol)
	}
	p.advanceRemovals()
	p.audit()
	if p.counters != p.saved {
		p.saved = p.counters
		p.save(countersKey, p.counters)
	}
	out := p.out
	p.out = Output{}
	return out
}

func (p *Planner) audit() {
	out := p.log.Step(p.now, names{p})
	for _, r := range out.Records {
		p.save(auditKey(r.Slot), r)
	}
	p.out.Events = append(p.out.Events, out.Events...)
	p.out.Amended = append(p.out.Amended, out.Amended...)
}

// names answers the audit log's questions.
type names struct{ p *Planner }

func (n names) NodeName(id lease.NodeID) string { return n.p.node(id).Name }

func (n names) Period(name string) uint64 {
	if pol := n.p.policy(name); pol != nil {
		return pol.Period
	}
	return 0
}

// Manifests returns every policy's manifest, tombstones included.
func (p *Planner) Manifests() []cluster.Manifest {
	all := make([]cluster.Manifest, len(p.policies))
	for i, pol := range p.policies {
		all[i] = pol.Manifest
	}
	return all
}

func (p *Planner) findPolicy(name string) (int, bool) {
	return slices.BinarySearchFunc(p.policies, name, func(pol *policy, name string) int { return cmp.Compare(pol.name(), name) })
}

func (p *Planner) policy(name string) *policy {
	if i, ok := p.findPolicy(name); ok {
		return p.policies[i]
	}
	return nil
}

func (p *Planner) addPolicy(pol *policy) {
	i, _ := p.findPolicy(pol.name())
	p.policies = slices.Insert(p.policies, i, pol)
}

func (p *Planner) event(e api.Event) {
	e.At = p.wall()
	p.out.Events = append(p.out.Events, e)
}

// wall is the time in the form that it has after a trip to the disk.
func (p *Planner) wall() time.Time { return p.now.Wall.UTC().Round(0) }

func (p *Planner) since(mono time.Duration) time.Duration { return p.now.Mono - mono }
