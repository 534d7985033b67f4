package daemon

import (
	"slices"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/config"
)

func TestWhatAFileWouldChange(t *testing.T) {
	inForce := config.Default()
	inForce.Name, inForce.Roles, inForce.Advertise = "n1", []api.Role{api.RoleRunner}, []string{"192.0.2.1"}
	type (
		file = *config.Config
		node = *runningNode
	)
	for name, c := range map[string]struct {
		edit func(file, node)
		// changed are the keys of a reload that is taken. refused is the key of one that is not, and step is in its message.
		changed, refused, step string
	}{
		"nothing":              {edit: func(file, node) {}},
		"what join wrote, cut": {edit: func(f file, _ node) { f.Name, f.Roles, f.Advertise = "", nil, nil }},
		"what node set wrote": {edit: func(f file, n node) {
			f.Roles, f.Advertise = []api.Role{api.RoleRelay}, []string{"192.0.2.2"}
			n.listed.Roles, n.listed.Addresses, n.listed.Configured = f.Roles, f.Advertise, inForce.Advertise
		}},
		"an address":                 {edit: func(f file, _ node) { f.Advertise = []string{"192.0.2.2"} }, changed: "advertise"},
		"two keys":                   {edit: func(f file, _ node) { f.Zone, f.Limits.Handshakes = "east", 9 }, changed: "zone limits.handshakes"},
		"the usual socket, by name":  {edit: func(f file, _ node) { f.RuntimeSocket = f.Socket() }, changed: "runtimeSocket"},
		"a runtime that is not used": {edit: func(f file, n node) { f.Runtime, n.usesRuntime = "docker", false }, changed: "runtime"},
		"a port that no mirror uses": {edit: func(f file, _ node) { f.Ports.Mirror = 1 }, changed: "ports.mirror"},

		"a mirror's port":        {edit: func(f file, n node) { f.Ports.Mirror, n.mirrored = 1, []string{"db"} }, refused: "ports.mirror", step: "systemctl restart"},
		"a port, with no leader": {edit: func(f file, n node) { f.Ports.Mesh, n.cutOff = 1, true }, refused: "ports", step: "when they are back"},
		"the name":               {edit: func(f file, _ node) { f.Name = "n2" }, refused: "name", step: "incumbent reset"},
		"the roles":              {edit: func(f file, _ node) { f.Roles = []api.Role{api.RoleRelay} }, refused: "roles", step: "incumbent node set n1 --roles relay"},
		"the runtime":            {edit: func(f file, _ node) { f.Runtime = "docker" }, refused: "runtime", step: "incumbent drain n1"},
		"its socket":             {edit: func(f file, _ node) { f.RuntimeSocket = "/run/other.sock" }, refused: "runtimeSocket", step: "incumbent drain n1"},
		"leases":                 {edit: func(f file, _ node) { f.Leases = false }, refused: "leases", step: "systemctl restart"},
	} {
		next := inForce
		n := runningNode{config: inForce, usesRuntime: true, listed: cluster.Member{Name: "n1", Roles: inForce.Roles, Addresses: inForce.Advertise}}
		c.edit(&next, &n)
		bad := n.obstacles(next)
		if c.refused != "" {
			if len(bad) != 1 || bad[0].Path != c.refused || !strings.Contains(bad[0].Message, c.step) {
				t.Errorf("%s: the obstacles are %v", name, bad)
			}
		} else if changed := n.changedBy(next); len(bad) > 0 || !slices.Equal(changed, strings.Fields(c.changed)) {
			t.Errorf("%s: it changes %v, with the obstacles %v", name, changed, bad)
		}
	}
}
