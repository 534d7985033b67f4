//go:build vm

package vmtests

import (
	"fmt"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/lab/testapp"
)

// TestAMirrorKeepsEveryWriteThroughAPowerCut is also `make demo-mirror`, which shows the lines that it prints.
func TestAMirrorKeepsEveryWriteThroughAPowerCut(t *testing.T) {
	say := func(format string, args ...any) { fmt.Printf("mirror: "+format+"\n", args...) }
	say("Starting a controller, a witness, a client, and two emulated hosts with DRBD.")
	m := startMirrorLab(t, ledgerSetup(t), "", "n1", "n2")

	const volume = "volume: {size: 32MiB, path: /data}"
	say("Applying a policy with `%s`. The client writes from now on.", volume)
	m.client = m.write(m.nodes(), brisk, m.ledgerAt(testapp.HTTPPort))
	m.applyFile(ledgerPolicy(m.policy, testapp.HTTPPort, timing, volume))
	holder, peer := m.awaitProtected()

	say("The data is protected. Cutting the power of %s, which serves it.", holder)
	cut := time.Now()
	m.cut(holder)
	m.client.awaitWrites(peer)
	say("%s has taken over. The gap was %v, of which %v is the lease's, long for emulated hosts.", peer, m.client.longestGap(cut), m.status().Lease.Takeover)
	acknowledged, lost := m.client.audit(peer)
	if say("Writes acknowledged: %d. Found: %d.", acknowledged, acknowledged-len(lost)); len(lost) > 0 {
		t.Fatalf("these are lost: %+v", lost)
	}
	m.awaitAlone(peer)

	say("Powering %s on again.", holder)
	m.heals()
	say("It has caught up. Moving the service back to it.")
	m.incumbent("move", m.policy, "--to", holder)
	m.client.awaitWrites(holder)
	say("It has all %d writes.", m.client.findsAll(holder))
}

// The tests of a mirror prove nothing unless this holds.
func TestAPowerCutLosesWhatWasNotFlushed(t *testing.T) {
	m := startMirrorLab(t, ledgerSetup(t), "", "n1")
	const inDataDisk = "cd /var/lib/incumbent-data; "
	m.run("n1", inDataDisk+`head -c 4096 /dev/zero | tee cached unflushed flushed >/dev/null; sync`)
	// No other write may flush the disk's cache meanwhile.
	m.run("n1", inDataDisk+`put() { yes | dd of=$1 bs=4k count=1 iflag=fullblock conv=notrunc$2 status=none $3; }
		put flushed ,fsync; put cached; put unflushed "" oflag=direct`)
	m.step("a power cut and a boot", func() {
		m.cut("n1")
		m.powerOn("n1")
	})
	if kept := m.run("n1", inDataDisk+"grep -l y cached unflushed flushed"); kept != "flushed" {
		t.Errorf("the writes to these have lasted: %q", kept)
	}
}
