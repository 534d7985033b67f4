package e2e

import "testing"

// A lab's hosts share the machine's kernel, so none is fit for a mirror, whatever that kernel has.
func TestAMirrorIsRefusedOnHostsThatCannotKeepIt(t *testing.T) {
	c := start(t)
	file := policy("db", "volume: {size: 32MiB, path: /data}")
	c.refused("ctl", file, []string{"incumbent", "apply", "--dry-run", "-f", "-"}, "mirror", "n1")
	c.refused("ctl", file, []string{"incumbent", "apply", "-f", "-"}, "mirror", "n1")
	c.reads("n1", "doctor", 0, "ok hosts for mirrors: none is needed on n1, n2, n3")
	c.reads("n1", "doctor --mirrors", 0, "note hosts for mirrors", "where no policy needs a mirror yet")
}
