package e2e

import (
	"encoding/base64"
	"os"
	"strings"

	"github.com/incumbent-ha/incumbent/lab/trace"
)

// secondDay takes the site, whose page went from "one" to "two", through get, diff, rollback and
// delete. It does so with API tokens, on a host that has none of its files. It leaves the page at "two".
func (c *cluster) secondDay(run trace.Run, key string, serves func(node, page string)) trace.Run {
	c.t.Helper()
	c.run("ctl", "sh", "-ec", "incumbent api-token create admin --admin >/lab/admin.json; incumbent api-token create reader >/lab/reader.json")
	as := func(token string, status int, command string, words ...string) {
		c.t.Helper()
		out, got := c.try("n3", "", "sh", "-c", "cd /srv; incumbent --socket /run/incumbent/api.sock --credentials /lab/"+token+".json "+command)
		if c.t.Logf("%s\n%s", command, out); got != status {
			c.t.Fatalf("it exited with %d, want %d", got, status)
		}
		c.saysAll(out, words...)
	}
	as("admin", 0, "get site >site.yaml")
	as("reader", 0, "get site >public.yaml")
	text, err := os.ReadFile(c.host("n3").Path("/srv/site.yaml"))
	c.must(err)
	if strings.Contains(string(text), key) || strings.Contains(string(text), base64.StdEncoding.EncodeToString([]byte(key))) {
		c.t.Error("get printed the secret's file")
	}
	as("admin", 1, "apply -f public.yaml", "admin rights")
	as("admin", 0, "apply -f site.yaml", "site: unchanged")
	c.run("n3", "sh", "-ec", `sed 's/text: "two"/text: three/' /srv/site.yaml >/srv/edited.yaml`)
	as("admin", 1, "diff -f edited.yaml", "services.front.files./site/pages/first: two -> three", "restart: the copy on "+run.Node)
	c.Keeps(run, 0)

	as("reader", 1, "rollback site", "read-only")
	as("admin", 0, "rollback site", "back to version 1", "two -> one")
	run = c.AwaitSuccessor(run)
	serves(run.Node, "one")
	as("admin", 1, "rollback site", "already")
	as("reader", 0, "history site", "1 replaced", "2 rolled back", "3 in force", "API token admin")

	as("admin", 0, "delete site")
	as("admin", 0, "apply -f site.yaml --wait", "site: created")
	run = c.awaitCopy("site", 0)
	serves(run.Node, "two")
	return run
}
