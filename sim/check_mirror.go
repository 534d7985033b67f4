package sim

import (
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

const second = time.Second

func (w *world) mirrored() bool { return w.layout.driver == api.DriverMirror }

// mirrorBound allows for the longest waits of a replica between its tries.
const mirrorBound = 70 * second

// protected reports whether a primary and its peer are in step, and a majority has saved that.
func (w *world) protected() bool {
	m := w.policies[0].signed
	for _, h := range w.hosts {
		k := h.drbd
		if k == nil || !k.primary || !k.flows() || k.state != cluster.ReplicaUpToDate || k.other().state != cluster.ReplicaUpToDate {
			continue
		}
		return !slices.ContainsFunc(m.Lease.Voters, func(id lease.NodeID) bool {
			g := w.node(id).disk.grant(lease.Slot{Policy: m.Policy.Name})
			return w.node(id).boot != 0 && (g == nil || g.Record.Period != m.Lease.RecordsFrom || g.Record.Token != h.placements[0].lease.Token ||
				!g.Record.Has(k.other().host.id) || g.Written.Generation != m.Lease.Generation)
		})
	}
	return false
}

// checkMirror sees that a healed mirror gets its second copy back, and that this one would really serve.
func (w *world) checkMirror() {
	m := w.policies[0].signed
	if w.violation != nil || w.dataGone || m == nil || !m.Mirrored() {
		return
	}
	w.runFor(m.Lease.Hold()) // A voter that has only just booted is yet to be written to.
	if !w.runUntil(mirrorBound, func() bool { return w.protected() && w.unserved() == nil }) {
		w.violate("service", "%v after it serves again, the mirror still has one copy%s", mirrorBound, w.describeReplicas())
		return
	}
	for _, h := range w.hosts {
		if k := h.drbd; k != nil && k.primary && k.wire != nil {
			lost, survivor := h, k.other().host
			if w.percent(30) {
				lost, survivor = survivor, lost
			}
			w.checkLoss(lost, survivor)
			return
		}
	}
}

func (w *world) checkLoss(lost, survivor *host) {
	p := w.policies[0]
	c := &p.signed.Lease
	left := func(id lease.NodeID) bool { return id != lost.id && w.node(id).boot != 0 }
	if !c.HasMajority(left) || slices.Contains(c.Barred, survivor.id) {
		return
	}
	w.logf(lost, "is lost for good")
	lost.powerOff()
	before := p.kept[0].writes
	limit := w.serviceBound()
	if !w.runUntil(limit, func() bool { return p.kept[0].writes > before }) {
		w.violate("service", "%v after the loss of %s, whose mirror was protected, no write is acknowledged%s", limit, lost.name, w.describeReplicas())
	}
}

// checkReplica sees that a copy is not given a disk that a resync has left with old blocks.
func (w *world) checkReplica(p *placement) {
	if k := p.host.drbd; k != nil && k.primary && k.content().torn {
		w.violate("data", "%s uses a disk that a resync has left with old blocks", p.host.name)
	}
}

// checkAbort sees that a copy is fenced before its frozen writes are failed, since one of them may yet succeed.
func (w *world) checkAbort(p *placement) {
	if p.process != nil && !p.process.killed && p.gateOpen() && !p.unwritten && p.made.Mirrored() {
		w.violate("writes", "%s fails its frozen writes under a copy that could acknowledge one", p.host.name)
	}
}

// forfeits reports whether the promise lets a copy start with writes missing. The
// user has forced it, or a disk was swapped and the record that would show it is void.
func (p *policy) forfeits() bool {
	return p.forfeit || p.stranded || (p.swappedIn != 0 && (p.swappedIn != p.signed.Lease.RecordsFrom || p.signed.Lease.Mode != lease.ModeLease))
}

func (w *world) noteStrandedRecord(m *cluster.Manifest) {
	p := w.policy(m.Policy.Name)
	if p.swappedIn == 0 || p.signed.Lease.Outgoing == nil || m.Lease.Outgoing != nil {
		return
	}
	p.stranded = p.stranded || !m.Lease.HasMajority(func(id lease.NodeID) bool {
		g := w.node(id).disk.grant(lease.Slot{Policy: p.name})
		return g != nil && g.Written.Generation >= m.Lease.Since
	})
}
