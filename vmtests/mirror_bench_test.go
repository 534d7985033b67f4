//go:build vm

package vmtests

import (
	"flag"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/lab/testapp"
)

var deaths = flag.Int("deaths", 3, "how many times the mirror's benchmark cuts the power for each figure")

const trialVolume = "volume: {size: 96MiB, path: /data}"

// trial is the mirror's benchmark. Every product has the same two machines, workload and client.
type trial struct {
	faults
	// samples has the seconds that each thing took.
	samples map[string][]float64
}

func BenchmarkMirror(b *testing.B) {
	t := trial{faults{startMirrorLab(b, ledgerSetup(b), "", "n1", "n2")}, map[string][]float64{}}
	t.client = t.write(t.nodes(), brisk, t.ledgerAt(testapp.HTTPPort))
	steps := []mirrorStep{
		{"rates", t.rates},
		{"holder dies", func(string, string) { t.repeat(t.holderDies) }},
		{"peer dies", func(string, string) { t.repeat(t.peerDies) }},
		{"restarts", t.restarts},
	}
	var hold float64
	if slices.ContainsFunc(steps, func(s mirrorStep) bool { return chosen(s.name) }) {
		t.applyFile(ledgerPolicy(t.policy, testapp.HTTPPort, trialVolume))
		hold = time.Duration(t.status().Lease.Takeover).Seconds()
		t.play(steps...)
		t.incumbent("delete", t.policy)
	}
	t.each(t.nodes(), func(node string) { t.run(node, "systemctl stop incumbentd incumbent-watchdog") })
	if chosen("bare") {
		t.step("bare", t.bareTakeovers)
	}
	if chosen("pacemaker") {
		t.step("pacemaker", t.pacemakerTakeovers)
	}

	b.ReportMetric(0, "ns/op")
	b.ReportMetric(hold, "hold-s")
	for unit, ratio := range map[string]float64{
		"gap/allowed":        t.median("gap") / (hold + 1.2*t.median("bare")),
		"gap/pacemaker":      t.median("gap") / t.median("pacemaker"),
		"pause/hold":         t.median("pause") / hold,
		"fsyncs/by-hand":     t.median("fsyncs by hand") / t.median("fsyncs mirror"),
		"fsyncs/plain":       t.median("fsyncs plain") / t.median("fsyncs mirror"),
		"sequential/by-hand": t.median("sequential by hand") / t.median("sequential mirror"),
		"sequential/plain":   t.median("sequential plain") / t.median("sequential mirror"),
	} {
		if ratio > 0 { // It is no number if a step was left out.
			b.ReportMetric(ratio, unit)
		}
	}
}

func (t trial) add(what string, took time.Duration) {
	t.t.Logf("%s: %v", what, took.Round(time.Millisecond))
	t.samples[what] = append(t.samples[what], took.Seconds())
}

func (t trial) median(what string) float64 {
	sorted := slices.Sorted(slices.Values(t.samples[what]))
	if len(sorted) == 0 {
		return math.NaN()
	}
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func (t trial) repeat(measure func(holder, peer string)) {
	for range *deaths {
		holder, peer := t.heals()
		t.writeFor(holder, 5*time.Second) // A voter that has just booted grants nothing.
		measure(holder, peer)
	}
}

// outage cuts a node's power, and is the longest wait for a write until the survivor has gone on for a while.
func (t trial) outage(victim, survivor string) time.Duration {
	cut := time.Now()
	t.cut(victim)
	t.client.awaitWrites(survivor)
	return t.client.longestGap(cut)
}

func (t trial) holderDies(holder, peer string) { t.add("gap", t.outage(holder, peer)) }
func (t trial) peerDies(holder, peer string)   { t.add("pause", t.outage(peer, holder)) }

// restarts compares the longest wait for a write with that in as long a time without a restart.
func (t trial) restarts(string, string) {
	// An emulated daemon takes longer to start than the default term lasts.
	t.applyFile(ledgerPolicy(t.policy, testapp.HTTPPort, trialVolume, timing))
	holder, _ := t.awaitProtected()
	for range *deaths {
		began := time.Now()
		t.ridesOut(func() {
			t.run(holder, "systemctl restart incumbentd")
			t.awaitProtected()
		})
		t.add("longest wait in a restart", t.client.longestGap(began))
		quiet := time.Now()
		t.writeFor(holder, quiet.Sub(began))
		t.add("longest wait otherwise", t.client.longestGap(quiet))
	}
}

var ddSeconds = regexp.MustCompile(`copied, (\S+) s`)

// rates takes turns among the three, so that a change in the machine's speed falls on all.
func (t trial) rates(holder, peer string) {
	t.client.stop()
	t.mirrorByHand(holder, peer)
	folders := [][2]string{{"mirror", t.mountOf(holder)}, {"by hand", "/mnt"}, {"plain", "/var/lib/incumbent-data"}}
	for round := range 10 {
		for _, load := range [][2]string{{"sequential", "bs=1M count=16 oflag=direct conv=notrunc,fsync"}, {"fsyncs", "bs=4k count=300 oflag=dsync conv=notrunc"}} {
			for _, folder := range folders {
				said := t.run(holder, fmt.Sprintf("dd if=/dev/zero of=%s/load %s 2>&1", folder[1], load[1]))
				seconds, err := strconv.ParseFloat(ddSeconds.FindStringSubmatch(said)[1], 64)
				if t.must(err); round > 0 { // The first allocates the blocks that the rest overwrite.
					t.add(load[0]+" "+folder[0], time.Duration(seconds*float64(time.Second)))
				}
			}
		}
	}
	t.each(t.nodes(), func(node string) { t.run(node, handDown) })
	t.client = t.write(t.nodes(), brisk, t.ledgerAt(testapp.HTTPPort))
}

// bareTakeovers has a script that knows of the death at once, and decides nothing.
func (t trial) bareTakeovers() {
	const start = "true >/etc/resolv.conf; ctr --namespace incumbent run --detach --net-host --mount type=bind,src=/mnt,dst=/data,options=rbind " +
		labtest.Image + " by-hand /workload --tick 200ms --ledger /data/ledger"
	holder, peer := "n1", "n2"
	for range *deaths {
		t.mirrorByHand(holder, peer)
		t.run(holder, start)
		t.client.awaitWrites(holder)
		t.cut(holder)
		t.run(peer, "until ! drbdsetup cstate 0 | grep -q Connected; do sleep 0.2; done")
		began := time.Now()
		t.run(peer, "drbdsetup primary 0; mount /dev/drbd0 /mnt; "+start)
		t.client.awaitWrites(peer)
		t.add("bare", t.client.longestGap(began))
		t.machines[holder].On()
		t.run(holder, "systemctl start disks")
		holder, peer = peer, holder
	}
}
