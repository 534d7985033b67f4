package sim

import (
	"encoding/json"
	"slices"
)

// upgrade has the policy serve, perhaps on its second choice or perhaps only for
// a while, and then leaves the controller the record that a release before Data
// would have. It returns once every node knows of the pin, since nothing holds them until then.
func (o *owner) upgrade() {
	c, p, name := o.c, o.c.policies[0], o.wanted.Name
	await := func(what string, condition func() bool) {
		if !c.runUntil(o.patience(), condition) {
			c.violate("service", "waited in vain until %s", what)
		}
	}
	first := c.node(c.layout.policies[0].config.Candidates[0])
	if c.percent(50) {
		first.powerOff()
	}
	await("the policy serves", func() bool { return p.kept[0].writes > 0 })
	first.powerOn()
	c.runFor(c.layout.longestHold())
	if o.insists = false; c.percent(30) {
		o.order("stop", c.planner.Stop, name)
		c.runFor(2 * c.layout.longestHold())
	}

	c.logf(nil, "controller is upgraded")
	o.wanted.UnmanagedData = nil
	c.planner, c.records["policy/"+name] = nil, withoutData(c.records["policy/"+name])
	c.start()
	await("every node has the pin", func() bool {
		return !slices.ContainsFunc(c.hosts, func(h *host) bool {
			return h.disk.manifests[0] == nil || len(h.disk.manifests[0].Data.Homes) == 0 || len(h.disk.manifests[0].Lease.Candidates) > 1
		})
	})
}

// withoutData takes all that is about data out of a policy's record.
func withoutData(record []byte) []byte {
	return editJSON(record, func(fields map[string]json.RawMessage) {
		fields["manifest"] = editJSON(fields["manifest"], func(manifest map[string]json.RawMessage) {
			delete(manifest, "data")
			manifest["policy"] = editJSON(manifest["policy"], func(policy map[string]json.RawMessage) { delete(policy, "unmanagedData") })
		})
	})
}

func editJSON(object []byte, edit func(map[string]json.RawMessage)) []byte {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(object, &fields); err != nil {
		panic(err)
	}
	edit(fields)
	edited, err := json.Marshal(fields)
	if err != nil {
		panic(err)
	}
	return edited
}
