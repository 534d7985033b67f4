//go:build vm

package vmtests

import (
	"testing"

	"github.com/incumbent-ha/incumbent/lab/testapp"
)

// The link needs 16 s for the bulk. The check gives a disk up after 6 s, and a stop has 1 s and a term.
const (
	slowLink = "tc qdisc add dev incumbent-wg root tbf rate 32mbit burst 64k latency 50ms"
	bulk     = "yes $$ | head --bytes 64M >"
)

func TestASlowLinkEndsNoCopyAndLosesNoFile(t *testing.T) {
	f := faults{startMirrorLab(t, ledgerSetup(t), "", "n1", "n2")}
	f.applyFile(ledgerPolicy(f.policy, testapp.HTTPPort, timing, "stopTimeout: 1s", "volume: {path: /data, size: 192MiB, check: {timeout: 1s}}"))
	f.client = f.write(f.nodes(), brisk, f.ledgerAt(testapp.HTTPPort))
	f.each(f.nodes(), func(node string) { f.run(node, slowLink) })
	f.play(
		mirrorStep{"a bulk write that is synced", func(holder, _ string) {
			f.ridesOut(func() { f.run(holder, "cd "+f.mountOf(holder)+"; "+bulk+"synced; sync synced") })
		}},
		mirrorStep{"a move after one that is not", func(holder, peer string) {
			f.client.stop() // Its fsyncs would write the file out.
			sum := f.run(holder, "cd "+f.mountOf(holder)+"; "+bulk+"closed; cksum closed")
			f.incumbent("move", f.policy, "--to", peer)
			if got, _ := f.machines[peer].Try("cd " + f.mountOf(peer) + "; printf %s \"$(cksum closed)\""); got != sum {
				t.Errorf("the file was %q, and is %q", sum, got)
			}
			f.client = f.write(f.nodes(), brisk, f.ledgerAt(testapp.HTTPPort))
		}},
	)
}
