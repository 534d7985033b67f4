package e2e

import (
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/lab/testapp"
)

// crashesAtStart has each copy that starts on a host exit at once.
func (c *cluster) crashesAtStart(host string) (heal func()) {
	c.t.Helper()
	c.order(host, testapp.CrashAtStart)
	return func() { c.withdraw(host, testapp.CrashAtStart) }
}

// fails runs the command line, which must end with status 1 and the given words.
func (c *cluster) fails(stdin string, args []string, words ...string) {
	c.t.Helper()
	out, status := c.try("ctl", stdin, append([]string{"incumbent"}, args...)...)
	if status != 1 {
		c.t.Fatalf("%v exited with %d: %s", args, status, out)
	}
	c.saysAll(out, words...)
}

// No policy here has a probe, so each copy is ready for the moment that it runs.
func TestCommandsSucceedOnlyIfTheCopyLasts(t *testing.T) {
	c := start(t)
	exits := policy("brief", `command: [/workload, exit, "0"]`)
	c.applyFails(exits, "must keep running")
	c.applyFails(exits, "unchanged", "must keep running")
	c.incumbent("delete", "brief", "--no-wait")

	// The secret is the copy's port, so one that is no number makes it exit.
	const good, bad = "8080", "a-value-that-is-no-port"
	c.setSecret("port", good)
	c.run("ctl", "sh", "-c", `echo "$0" >/srv/compose.yaml`,
		`services: {web: {image: "`+labtest.Image+`", network_mode: host, volumes: ["/lab:/lab"], command: [/workload, "--port=${PORT}"]}}`)
	c.apply("name: web\ncompose: /srv/compose.yaml\nunmanagedData: [/lab]\ncandidates: [n1, n2]\nsecrets: {PORT: port}\n")
	c.awaitSettled("web")
	first := c.awaitCopy("web", 0)
	other := c.runners(first.Node, "n3")[0]
	heal := c.crashesAtStart(other)
	c.fails("", []string{"move", "web", "--to", other}, other+" did not keep the copy", "status 42", first.Node+" serves it")
	heal()

	c.fails(bad, []string{"secret", "set", "port"}, "set, version 2", "must keep running", string(api.CodeRolledBack))
	c.saysAll(c.incumbent("secret", "list"), "web (version 1)")
	out, status := c.try("ctl", bad, "incumbent", "secret", "set", "port", "--no-wait")
	if c.saysAll(out, "set, version 2", "rollout begun"); status != 0 {
		t.Errorf("setting it again exited with %d", status)
	}
}
