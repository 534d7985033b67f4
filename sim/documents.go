package sim

import (
	"cmp"
	"slices"

	"github.com/incumbent-ha/incumbent/internal/cluster"
)

// documents has a manifest, or nil, for each policy.
type documents []*cluster.Manifest

func (docs documents) digest() (sum uint64) {
	for _, m := range docs {
		if sum *= 1_000_003; m != nil {
			sum += m.Revision
		}
	}
	return sum
}

func newer(m, than *cluster.Manifest) bool {
	return m != nil && (than == nil || m.Revision > than.Revision)
}

// sign publishes a manifest to the nodes that the controller can reach.
func (w *world) sign(m *cluster.Manifest) {
	p := w.policy(m.Policy.Name)
	if m.Lease.Outgoing != nil && (p.signed == nil || p.signed.Lease.Outgoing == nil) {
		w.stats[JointChanges]++
	}
	if m.Data.Halted && !p.signed.Data.Halted {
		w.stats[Halts]++
	}
	w.noteNewMirror(m)
	w.noteStrandedRecord(m)
	p.signed, p.served = m, m
	p.recorded = cmp.Or(p.storage.withUUID(m.Data.Filesystem), p.recorded)
	if w.trace != nil {
		w.logf(nil, "signed %s", describeManifest(m))
	}
	for _, h := range w.hosts {
		h.dialController()
	}
}

// dialController fetches the signed manifests, if the uplink works.
func (h *host) dialController() {
	w, d := h.world, h.daemon
	if d == nil || h.offline > 0 {
		return
	}
	signed := make(documents, len(w.policies))
	for i, p := range w.policies {
		signed[i] = p.served
	}
	d.later(w.between(0, 2*w.layout.latency), func() { d.tell(func() { d.offer(signed) }) })
}

// pull fetches the manifests of a peer whose digest differs. It stands for a
// mesh call, and works when there is a path each way.
func (d *daemon) pull(from *host) {
	w := d.world
	if w.now < d.nextPull[from.index] || d.host.behind > 0 {
		return
	}
	trip := w.between(w.layout.latency, 2*w.layout.latency)
	d.nextPull[from.index] = w.now + 2*trip
	d.later(trip, func() {
		if from.listens() && w.routes(d.host, from) != 0 && w.routes(from, d.host) != 0 && !w.percent(w.network.loss) {
			theirs := slices.Clone(from.daemon.manifests)
			d.tell(func() { d.offer(theirs) })
		}
	})
}

// offer saves each manifest that is new, and only then puts it in force.
func (d *daemon) offer(docs documents) {
	for i, m := range docs {
		if !newer(m, d.manifests[i]) || !newer(m, d.saving[i]) {
			continue
		}
		d.saving[i] = m
		saved := d.host.disk.manifests
		d.write(func() {
			if newer(m, saved[i]) {
				saved[i] = m
			}
		}, func(ok bool) {
			switch {
			case !ok:
				d.saving[i] = nil
				d.later(d.world.layout.timings[0].Renew, d.host.dialController)
			case newer(m, d.manifests[i]):
				d.configure(i, m)
				d.setIntervals()
			}
		})
	}
}

func (d *daemon) configure(i int, m *cluster.Manifest) {
	d.world.logf(d.host, "takes %s revision %d", m.Policy.Name, m.Revision)
	d.manifests[i] = m
	d.digest = d.manifests.digest()
	d.agent.Configure(d.host.now(), m)
}
