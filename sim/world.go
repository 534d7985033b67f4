package sim

import (
	"fmt"
	"io"
	"net/netip"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/mesh/paths"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// world is one cluster and all that happens to it.
type world struct {
	dice
	layout layout
	// now is true time, which no node can read.
	now   time.Duration
	queue queue

	hosts    []*host
	policies []*policy
	roster   *cluster.Roster
	members  []paths.Member
	network  network
	signer   signer
	storm    storm
	health   health
	boots    lease.BootID
	healed   bool
	// dataGone is true once no whole copy of a mirror is left, and unattended once nobody would force one.
	dataGone, unattended bool
	// daemons counts the starts of a daemon.
	daemons int

	signedSinceHealing int

	trace     io.Writer
	violation *Violation
	stats     Stats
}

// policy is the whole cluster's view of one policy.
type policy struct {
	index int
	name  string
	// signed is the latest manifest. The controller serves an older one if it has
	// been restored since.
	signed, served *cluster.Manifest
	slots          []holding
	// history has the holdings as their holders told of them.
	history []account

	storage *storage
	// recorded is the disk whose file system a manifest has last named.
	recorded *device
	// kept is the truth about each place, and versions about each image.
	kept     [places]acknowledged
	versions map[string]version
	// swappedIn is the period of records in which a mirror's disk was swapped for an old
	// or a new one, or 0. Forfeit is true from a force until a copy has started.
	// Stranded is true once the voters have changed after that swap, and no holder gave the new ones the record.
	swappedIn         uint64
	forfeit, stranded bool
}

// signer is whoever makes the manifests: the script or the real planner.
type signer interface {
	begin()
	// meddle starts some change of its choice.
	meddle()
	// heal is called once the faults have ended.
	heal()
	// settled reports whether it has finished what it began. Once the world has
	// healed it must get there, with every policy meant to serve.
	settled() bool
	// patience is how long that may take.
	patience() time.Duration
	// force has a host's disk of the mirror taken as it is, and reports whether that was accepted.
	force(*host) bool
}

func newWorld(d dice, l layout, trace io.Writer) *world {
	w := &world{dice: d, layout: l, trace: trace, roster: &cluster.Roster{Revision: 1}, queue: make(queue, 0, 64)}
	for i, p := range l.policies {
		w.policies = append(w.policies, &policy{index: i, name: p.config.Policy, storage: newStorage(i == 0 && w.mirrored()), versions: map[string]version{}})
	}
	for i, hl := range l.hosts {
		h := w.addHost(lease.NodeID(i+1), hl)
		member := cluster.Member{Name: h.name, ID: h.id, Roles: []api.Role{api.RoleRunner}, FaultDomain: h.name}
		if hl.relay {
			member.Roles = append(member.Roles, api.RoleRelay)
		}
		if hl.ingress {
			member.Roles = append(member.Roles, api.RoleIngress)
		}
		listed := paths.Member{ID: h.id, Relay: hl.relay}
		if !hl.behindNAT {
			listed.Addresses = []netip.AddrPort{h.port.address()}
		}
		w.roster.Members, w.members = append(w.roster.Members, member), append(w.members, listed)
	}
	switch {
	case l.opening != noData:
		w.signer = newOwner(newController(w))
	case l.planned:
		w.signer = newOperator(newController(w))
	default:
		w.signer = &script{world: w}
	}
	return w
}

func (w *world) begin() {
	w.logf(nil, "layout %+v", w.layout)
	for _, h := range w.hosts {
		h.powerOn()
	}
	w.signer.begin()
}

func (w *world) after(d time.Duration, action func()) {
	w.queue.push(event{at: w.now + d, action: action})
}

// runFor lets time pass, unless a rule has been broken.
func (w *world) runFor(d time.Duration) {
	for end := w.now + d; w.violation == nil; {
		next := end
		var sleeper *host
		for _, h := range w.hosts {
			if h.wake < next {
				next, sleeper = h.wake, h
			}
		}
		switch {
		case len(w.queue) > 0 && w.queue[0].at <= next:
			e := w.queue.pop()
			if w.now = e.at; e.action != nil {
				e.action()
			} else {
				w.arrive(e.datagram)
			}
		case sleeper != nil:
			w.now = next
			sleeper.daemon.turn()
		default:
			w.now = end
			return
		}
	}
}

// runUntil lets time pass until a condition holds, and reports whether it did.
func (w *world) runUntil(limit time.Duration, condition func() bool) bool {
	for end := w.now + limit; !condition(); w.runFor(w.layout.timings[0].Renew / 2) {
		if w.now >= end || w.violation != nil {
			return false
		}
	}
	return true
}

func (w *world) violate(checker, format string, args ...any) {
	if w.violation == nil {
		w.violation = &Violation{Checker: checker, At: w.now, Detail: fmt.Sprintf(format, args...)}
		w.logf(nil, "VIOLATION %v", w.violation)
	}
}

func (w *world) node(id lease.NodeID) *host { return w.hosts[id-1] }

func (w *world) policy(name string) *policy {
	for _, p := range w.policies {
		if p.name == name {
			return p
		}
	}
	panic("no policy " + name)
}
