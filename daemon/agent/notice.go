package agent

import (
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lease"
)

// This file is the holder's side of link windows.

const (
	// noticeInterval is the longest time between notices, whatever the timing.
	// Several fit in silenceLimit, so that a lost one closes nothing.
	noticeInterval = 500 * time.Millisecond
	// The stamps kept reach back over a second, which outlasts a round.
	stampSpacing = 20 * time.Millisecond
	stampsKept   = 64
)

// stamps are a relay's or an ingress's recent clock readings, with the times
// at which they arrived here.
type stamps struct {
	boot  lease.BootID
	count int
	ring  [stampsKept]struct{ clock, heard lease.Time }
}

func (s *stamps) add(now lease.Time, from lease.Peer) {
	if s.boot != from.Boot {
		s.boot, s.count = from.Boot, 0
	}
	if s.count > 0 {
		if last := s.ring[(s.count-1)%stampsKept]; from.Clock <= last.clock || now.Sub(last.heard) < stampSpacing {
			return
		}
	}
	next := &s.ring[s.count%stampsKept]
	next.clock, next.heard = from.Clock, now
	s.count++
}

// before returns the last reading that had arrived by the given time.
func (s *stamps) before(t lease.Time) (lease.Time, bool) {
	for i := s.count - 1; i >= max(0, s.count-stampsKept); i-- {
		if stamp := s.ring[i%stampsKept]; stamp.heard < t {
			return stamp.clock, true
		}
	}
	return 0, false
}

// findProxies lists the relays and ingresses that carry a policy's traffic.
func (a *Agent) findProxies(p *placement) {
	p.proxies = p.proxies[:0]
	if p.manifest == nil || len(p.manifest.Policy.Routes) == 0 {
		return
	}
	for _, member := range a.roster.Members {
		listens := member.Has(api.RoleIngress) && slices.ContainsFunc(p.manifest.Policy.Routes, func(r api.Route) bool { return r.On(member.Name) })
		if listens || member.Has(api.RoleRelay) {
			p.proxies = append(p.proxies, member.ID)
			if a.stamps[member.ID] == nil {
				a.stamps[member.ID] = &stamps{}
			}
		}
	}
}

// notice is what the proxies were last told of a copy.
type notice struct {
	round       lease.Time
	token       lease.Ballot
	open, ready bool
	repeatAt    lease.Time
}

// notify asks the proxies for a window that is measured from a stamp of their
// own, one that they made before the last won round was sent. So no window
// outlasts the lease, however late the notice arrives.
func (a *Agent) notify(now lease.Now, p *placement) {
	c := p.copy
	if c == nil || len(p.proxies) == 0 {
		return
	}
	pace := p.manifest.Lease.Pace()
	next := notice{round: c.round, token: c.lease.Token, open: c.phase < sealing, ready: c.ready && c.phase <= serving, repeatAt: c.told.repeatAt}
	if next == c.told && now.Boot < next.repeatAt {
		a.wakeAt(p, next.repeatAt)
		return
	}
	round, repeat := c.round, noticeInterval
	if c.legacy() {
		round, repeat = now.Boot, min(repeat, pace.Renew)
	}
	next.repeatAt = now.Boot.Add(repeat)
	c.told = next
	a.wakeAt(p, next.repeatAt)

	m := lease.Message{
		Kind: lease.KindNotice, Slot: lease.Slot{Policy: p.name, Index: c.lease.Slot}, Generation: p.manifest.Lease.Generation,
		Holding: lease.Holding{Holder: a.self, Token: c.lease.Token, Began: c.lease.Began}, Ready: next.ready,
	}
	if next.open {
		// The round may have been won under a shorter timing than the manifest's.
		m.Hold = max(0, min(pace.Term, c.lease.Deadline.Sub(max(round, 0))))
	}
	for _, proxy := range p.proxies {
		if proxy == a.self.Node {
			m.Asker, m.Sent = a.self.Boot, round
			a.onNotice(now, lease.Peer{Holder: a.self, Clock: now.Boot}, &m)
			continue
		}
		s := a.stamps[proxy]
		if clock, ok := s.before(round); ok || !next.open {
			m.Asker, m.Sent = s.boot, clock
			a.Sends = append(a.Sends, lease.Envelope{To: proxy, Message: m})
		}
	}
}
