package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
)

func TestAnAdminChangesThingsThroughAnyNode(t *testing.T) {
	hosts := standard()
	for i := range hosts {
		if hosts[i].Name == "n2" {
			hosts[i].Config = "api: {listen: 7443}\n"
		}
	}
	c := start(t, hosts...)
	first := c.serve("candidates: [n1, n2, n3]")
	for name, flags := range map[string]string{"admin": "--admin", "reader": ""} {
		c.run("ctl", "sh", "-c", fmt.Sprintf("incumbent api-token create %s %s >/lab/%[1]s.json", name, flags))
	}
	as := func(name, command string) []string {
		return slices.Concat([]string{"incumbent", "--socket", api.DefaultSocket, "--credentials", "/lab/" + name + ".json"}, strings.Fields(command))
	}
	c.refused("n3", "", []string{"incumbent", "move", "web", "--to", "n2"}, "not_controller")
	c.refused("n3", "", as("reader", "move web --to n2"), "read-only")
	c.refused("n3", "", as("admin", "backup /lab/backup"), "passes through no other node")
	c.refused("n3", policy("other", "routes: [{listen: 7444, port: 80}]"), as("admin", "apply -f -"), "edge", "7444", "health.listen")
	c.run("n3", as("admin", "move web --to n2")...)
	if next := c.AwaitSuccessor(first); next.Node != "n2" {
		t.Errorf("the copy went to %s", next.Node)
	}
	for command, says := range map[string]string{"ops": "move", "events": "web"} {
		if out := c.run("n3", "incumbent", command, "web"); !strings.Contains(out, says) {
			t.Errorf("%s with no token printed %s", command, out)
		}
	}

	var admin api.Credentials
	c.must(json.Unmarshal([]byte(c.run("ctl", "cat", "/lab/admin.json")), &admin))
	c.awaitScrape("n2", admin, http.StatusOK, "copy_held") // It has its certificate and knows the token.
	poll(c, "the page on n2 to offer changes", func(o api.Overview) bool { return o.ReadOnly == nil }, c.api("n2").WithToken(admin.Token).Overview)
	c.run("client", "incumbent", "--credentials", "/lab/admin.json", "--server", fmt.Sprintf("https://%s:7443", c.host("n2").Addr()), "drain", "n3")
	c.awaitNode("ctl", "n3", "its drain", func(n api.NodeStatus) bool { return n.Drained })

	c.must(c.host("ctl").Kill())
	c.refused("n3", "", as("admin", "undrain n3"), "controller_unreachable")
	c.refused("n3", "", []string{"incumbent", "events"}, "controller_unreachable", "incumbent why")
}
