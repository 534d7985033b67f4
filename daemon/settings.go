package daemon

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/host/enroll"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/config"
)

// This file says which config is in force, and how a file differs from it.

// fixedConfig is the part of a config that no reload changes.
type fixedConfig struct {
	Name    string
	Roles   []api.Role
	Runtime string
	Leases  bool
	socket  string
}

func fixedIn(c config.Config) fixedConfig {
	return fixedConfig{Name: c.Name, Roles: c.Roles, Runtime: c.Runtime, Leases: c.Leases, socket: c.Socket()}
}

func (c *fixedConfig) Has(role api.Role) bool { return slices.Contains(c.Roles, role) }
func (c *fixedConfig) Socket() string         { return c.socket }

// settings is the config in force.
func (n *node) settings() config.Config { return n.enrolled.Load().Config }

func (n *node) listed() cluster.Member {
	self, _ := n.docs.Roster().ByID(n.ID())
	return self
}

// runningNode is all that decides what a config file would change.
type runningNode struct {
	config config.Config
	listed cluster.Member
	// usesRuntime is false for a node that starts again before it runs a copy.
	usesRuntime bool
	// mirrored are the policies with a mirror of which the node is a candidate.
	mirrored []string
	// cutOff is true if a reload has waited in vain for a leader.
	cutOff bool
}

func (n *node) running() runningNode {
	r := runningNode{config: n.settings(), listed: n.listed(), usesRuntime: n.runner != nil}
	for name, m := range n.docs.Snapshot().Manifests {
		if m.Mirrored() && n.isCandidate(m) {
			r.mirrored = append(r.mirrored, name)
		}
	}
	slices.Sort(r.mirrored)
	return r
}

// changedBy lists the keys to which a reload of the file would give new values.
func (r runningNode) changedBy(file config.Config) []string {
	was := r.config
	file.Name, file.Roles = was.Name, was.Roles // These are the roster's.
	// `node set` writes its addresses to the file, and they are in force through the roster.
	fromRoster := len(file.Advertise) == 0 || slices.Equal(file.Advertise, r.listed.Addresses)
	if fromRoster && slices.Equal(was.Advertise, r.listed.ConfiguredAddresses()) {
		file.Advertise = was.Advertise
	}
	return config.Changed(was, file)
}

// obstacles are the file's keys that a running daemon cannot take, each with the step that does it.
func (r runningNode) obstacles(file config.Config) (bad api.Invalid) {
	const restart = "run `systemctl restart incumbentd`"
	was, name := r.config, r.config.Name
	if file.Name != "" && file.Name != name {
		bad.Add("name", "a node keeps the name that it joined with; put %s back, or remove the node, run `incumbent reset` and join again", name)
	}
	if enroll.AsksOtherRoles(file, r.listed) {
		bad.Add("roles", "only the controllers give roles; run `incumbent node set %s --roles %s` on one, or put %s back",
			name, api.JoinRoles(file.Roles), api.JoinRoles(r.listed.Roles))
	}
	switch {
	case !r.usesRuntime:
	case file.Runtime != was.Runtime:
		bad.Add("runtime", "containers cannot change their runtime; run `incumbent drain %s` if it has any, and then %s", name, restart)
	case file.Socket() != was.Socket():
		bad.Add("runtimeSocket", "containers cannot change their runtime; run `incumbent drain %s` if it has any, and then %s", name, restart)
	}
	if file.Leases != was.Leases {
		bad.Add("leases", "a node takes up or lays down its votes only as its daemon starts; %s", restart)
	}
	if file.Ports.Mirror != was.Ports.Mirror && len(r.mirrored) > 0 {
		bad.Add("ports.mirror", "the mirror of %s uses the old port; %s", strings.Join(r.mirrored, " and "), restart)
	}
	// Two nodes that both moved would each send to the other's old port, until their leases ran out.
	if r.cutOff && (file.Ports.Mesh != was.Ports.Mesh || file.Ports.Link != was.Ports.Link) {
		bad.Add("ports", "the other nodes learn of a new port from the controllers, which are out of reach; reload when they are back, or %s", restart)
	}
	return bad
}

// checkConfig is doctor's look at the file. A read-only token may see it, so it repeats no text of a file that it cannot read.
func (n *node) checkConfig() []api.HostFinding {
	path, reload := n.daemon.ConfigPath, []string{"incumbent reload"}
	file, err := n.daemon.host.Config().Reload()
	if errors.Is(err, config.ErrBlank) {
		return []api.HostFinding{{Message: fmt.Sprintf("%s %v, so the daemon keeps an earlier config and would start again with the defaults", path, config.ErrBlank)}}
	} else if err != nil {
		return []api.HostFinding{{Failed: true, Commands: reload, Message: fmt.Sprintf(
			"%s %s, so the daemon keeps an earlier config and would not start again; a reload says what is wrong", path, whereWrong(err))}}
	}
	running := n.running()
	var found []api.HostFinding
	for _, p := range running.obstacles(file) {
		found = append(found, api.HostFinding{Message: fmt.Sprintf("%s is not in force, and no reload takes its %v", path, p)})
	}
	if changed := running.changedBy(file); len(found) == 0 && len(changed) > 0 {
		found = append(found, api.HostFinding{Commands: reload, Message: fmt.Sprintf("%s is not in force: it differs in %s", path, strings.Join(changed, ", "))})
	}
	return found
}

func whereWrong(err error) string {
	bad, _ := errors.AsType[api.Invalid](err)
	if len(bad) == 0 {
		return "cannot be read"
	}
	where := "has a mistake"
	if config.IsKey(bad[0].Path) {
		where += " in " + bad[0].Path
	}
	if bad[0].Line > 0 {
		where += fmt.Sprintf(" on line %d", bad[0].Line)
	}
	return where
}
