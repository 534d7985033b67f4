package sim

import (
	"maps"
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/controller/plan"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

// controller is the real planner, with a database and uplinks around it.
type controller struct {
	*world
	// planner is nil while the controller is down.
	planner  *plan.Planner
	settings plan.Settings
	// records and listed are the database.
	records map[string][]byte
	listed  cluster.Roster
	// backup has the records as they once were, or is nil.
	backup map[string][]byte
	// crashAt picks the point, if any, at which a step that has output dies.
	crashAt func(plan.Output) crashPoint
	// connected has the daemon at the end of each uplink, and arrival the time
	// of its latest report, since a stream keeps them in order.
	connected [maxHosts]*daemon
	arrival   [maxHosts]time.Duration
	// beforeStep gives the operator a turn.
	beforeStep func()
}

type crashPoint int

const (
	noCrash crashPoint = iota
	beforeSaving
	beforePublishing
	afterPublishing
)

func newController(w *world) *controller {
	c := &controller{world: w, records: map[string][]byte{}, listed: *w.roster}
	c.listed.Members = slices.Clone(c.listed.Members)
	c.settings.Settle = w.scale(w.layout.timings[0].Renew, w.layout.timings[0].Hold())
	chance := pick(&w.dice, 0, 5, 30)
	c.crashAt = func(plan.Output) crashPoint {
		if !w.storm.raging || !w.percent(chance) {
			return noCrash
		}
		return pick(&w.dice, beforeSaving, beforePublishing, afterPublishing)
	}
	return c
}

// clock runs 10% fast, which is the unsafe direction for the planner's waits.
func (c *controller) clock() plan.Now {
	return plan.Now{Mono: c.now + c.now/10, Wall: wallClock(c.now)}
}

func wallClock(now time.Duration) time.Time { return time.Unix(1e9, 0).Add(now + now/10) }

func (c *controller) start() {
	if c.planner != nil {
		return
	}
	c.logf(nil, "controller starts with %+v", c.settings)
	planner, err := plan.New(c.settings, maps.Clone(c.records), c.clock())
	if err != nil {
		c.violate("controller", "it cannot read its own records: %v", err)
		return
	}
	c.planner, c.connected = planner, [maxHosts]*daemon{}
	planner.SetRoster(c.clock(), c.listed)
	for _, p := range c.policies {
		p.served = nil
	}
	c.publish(planner.Manifests())
}

func (c *controller) crash() {
	c.logf(nil, "controller dies")
	c.stats[ControllerCrashes]++
	c.planner = nil
	c.lasting(c.scale(ms, c.layout.timings[0].Hold()), c.start)
}

func (c *controller) backUp() {
	c.logf(nil, "controller is backed up")
	c.backup = maps.Clone(c.records)
}

// restore replaces the controller with one from the backup. The roster stands,
// since a restore reads it from the members. A manifest that no node has yet is lost.
func (c *controller) restore() {
	c.logf(nil, "controller is restored")
	c.stats[Restores]++
	c.planner, c.records, c.backup = nil, c.backup, nil
	c.start()
	c.planner.Restored(c.clock())
	c.save(c.planner.Step(c.clock()))
}

// catchUp takes in the newer manifests of the nodes in reach. They come by the
// mesh, and so before their reports or after them.
func (c *controller) catchUp() {
	for _, h := range c.hosts {
		if !h.listens() || h.offline > 0 {
			continue
		}
		for i, m := range h.daemon.manifests {
			if p := c.policies[i]; newer(m, p.served) && c.percent(50) {
				c.planner.Import(c.clock(), *m)
				p.served = m
			}
		}
	}
}

// poll has every connected node report, and then takes a step.
func (c *controller) poll() {
	t := c.layout.timings[0]
	c.after(c.between(t.Renew/2, t.Term/2), c.poll)
	if c.planner == nil {
		return
	}
	for _, h := range c.hosts {
		if d := c.connected[h.index]; d != nil && (!d.alive() || h.offline > 0) && c.percent(50) {
			c.connected[h.index] = nil
			c.planner.Disconnected(c.clock(), h.id)
		}
		if h.listens() && h.offline == 0 {
			c.collect(h.daemon)
		}
	}
	c.after(c.layout.latency, func() {
		if c.planner != nil {
			c.catchUp()
			c.surveyStored()
			c.beforeStep()
			c.step()
		}
	})
}

func (c *controller) collect(d *daemon) {
	h, planner := d.host, c.planner
	if d.turn(); !d.alive() {
		return
	}
	r := d.report()
	r.RosterRevision = c.listed.Revision
	delay := c.between(0, c.layout.latency)
	if c.percent(c.network.delay) {
		delay = c.scale(c.layout.latency, c.network.longest)
	}
	c.arrival[h.index] = max(c.arrival[h.index]+1, c.now+delay)
	c.after(c.arrival[h.index]-c.now, func() {
		if c.planner == planner && !h.scrapped {
			c.connected[h.index] = d
			planner.Observe(c.clock(), r)
		}
	})
}

// step saves all of the planner's output at once, and then publishes it.
func (c *controller) step() {
	out := c.planner.Step(c.clock())
	if out.Empty() {
		return
	}
	point := c.crashAt(out)
	if point != beforeSaving {
		c.save(out)
	}
	if point == noCrash || point == afterPublishing {
		c.publish(out.Manifests)
	}
	if point != noCrash {
		c.crash()
	}
}

func (c *controller) save(out plan.Output) {
	for key, value := range out.Records {
		if c.records[key] = value; value == nil {
			delete(c.records, key)
		}
	}
	for _, change := range out.Members {
		c.listed.Members = slices.Clone(c.listed.Members)
		i := slices.IndexFunc(c.listed.Members, func(m cluster.Member) bool { return m.ID == change.ID })
		if c.listed.Members[i].Drained = change.Drained; change.Removed {
			c.listed.Members = slices.Delete(c.listed.Members, i, i+1)
			c.expel(c.node(change.ID))
		}
		c.planner.SetRoster(c.clock(), c.listed)
	}
}

func (c *controller) publish(manifests []cluster.Manifest) {
	for _, m := range manifests {
		if p := c.policy(m.Policy.Name); newer(&m, p.signed) {
			c.checkManifest(p.signed, &m)
			c.sign(&m)
		} else if newer(&m, p.served) {
			p.served = &m
		}
	}
}
