package lease

// Outlook is when a slot comes free unless its holder renews, by this node's
// own vote. It is a forecast, and lets nothing run.
type Outlook struct {
	// Free is on the Boot clock. With no hold running, it is the earliest end
	// of one that has yet to begin.
	Free Time
	// Next is true if a hold ends then, and this node is the first in turn for its slot.
	Next bool
}

// Outlook returns the forecast for the first slot to come free, or false if
// the node is not looking for one.
func (n *Node) Outlook(now Now, name string) (Outlook, bool) {
	p := n.byName[name]
	if p.lease != nil || !n.searching(p) {
		return Outlook{}, false
	}
	var first *vote
	for _, v := range p.votes[:min(len(p.votes), len(p.search.slots))] {
		if v.held(now) && v.grant.Holding.Node != n.self.Node && (first == nil || v.until < first.until) {
			first = v
		}
	}
	if first == nil {
		return Outlook{Free: now.Boot.Add(p.pace.Hold())}, true
	}
	var room [MaxSlots]NodeID
	queue := n.queue(now, p, []int{first.grant.Slot.Index}, room[:0])
	if queue[0] == first.grant.Holding.Node {
		queue = queue[1:]
	}
	return Outlook{Free: now.Boot.Add(first.until.Sub(now.Raw)), Next: queue[0] == n.self.Node}, true
}
