package workload_test

import (
	"os"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/agent"
	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/lease"
)

func damagedMarkerIsMadeAgain(t *testing.T, n *node) {
	path := "/var/lib/incumbent/placements/" + n.name + ".json"
	write := func(text string) { labtest.Must(t, os.WriteFile(path, []byte(text), 0o600)) }
	read := func() string {
		text, err := os.ReadFile(path)
		labtest.Must(t, err)
		return string(text)
	}
	m := n.original()
	first := n.identity("n1:18080")
	n.start(m).next(agent.Ready)
	write(`{"vers`)
	if found := n.restart(); !found.Running || n.identity("n1:18080") != first || !strings.Contains(read(), m.Adopted.ContainerID) {
		t.Fatalf("the adopted copy was found as %+v, with the marker %s", found, read())
	}
	n.seal()
	labtest.Must(t, n.Remove(n.ctx, n.name))

	// Only the manifest knows of this original, whose slot has passed on.
	m = n.original()
	m.Lease = lease.Config{Mode: lease.ModeLease}
	write("")
	n.prepare(m)
	if running := n.run("docker", "ps", "-q"); running != "" {
		t.Fatalf("%s runs with no slot", running)
	}

	const newer = `{"version":2,"adopted":{}}`
	write(newer)
	if err := n.Prepare(n.ctx, m, nil); api.CodeOf(err) != api.CodeNewerVersion || read() != newer {
		t.Fatalf("a later release's marker gave %v, and is now %s", err, read())
	}
	write("\x00")
}
