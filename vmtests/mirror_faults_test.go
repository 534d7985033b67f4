//go:build vm

package vmtests

import (
	"bytes"
	"flag"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/config"
	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/vmtests/vm"
)

var onlySteps = flag.String("steps", "", "run only those steps of a mirror's test whose names match this `pattern`")

func chosen(step string) bool { return regexp.MustCompile(*onlySteps).MatchString(step) }

// mirrorStep begins with the data protected, and needs no other step.
type mirrorStep struct {
	name string
	do   func(holder, peer string)
}

// play runs the chosen steps. After each, the mirror must heal unattended with every write.
func (m *mirrorLab) play(steps ...mirrorStep) (holder string) {
	holder, peer := m.heals()
	for i, s := range steps {
		if name := fmt.Sprintf("%02d %s", i+1, s.name); chosen(name) {
			m.step(name, func() {
				began := time.Now()
				s.do(holder, peer)
				holder, peer = m.heals()
				m.t.Logf("           writes paused for %v at most", m.client.longestGap(began))
			})
		}
	}
	return holder
}

// faults are done to a lab of two machines.
type faults struct{ *mirrorLab }

func TestPostgreSQLOnAMirrorKeepsEveryAcknowledgedRow(t *testing.T) {
	labtest.Require(t)
	bin := labtest.PostgresPrograms(t)
	f := faults{startMirrorLab(t, mirrorSetup(t, "postgres", labtest.PostgresArchive(t, bin, "")), labtest.PostgresData(t, bin), "n1", "n2")}
	f.policy = "db"
	f.applyFile(fmt.Sprintf("name: db\nimage: %s\nmounts: [\"/srv:/data\"]\nwitness: edge\n%s\nvolume: {size: 96MiB, syncRate: 24MiB}\n", labtest.PostgresImage, timing))
	f.client = f.write(f.nodes(), 2*brisk, f.tableOn)
	f.await("a table", func() error {
		_, err := f.client.stores[f.status().Lease.Holders[0].HolderNodeID].(table).Exec("create table if not exists entries (id bigint primary key, body text unique)")
		return err
	})

	holder := f.play(
		mirrorStep{"nothing is in clear on the wire", f.listenIn},
		mirrorStep{"a power cut of the holder", f.cutHolder},
		mirrorStep{"a power cut of the peer", f.cutPeer},
		mirrorStep{"a power cut of both", f.cutBoth},
		mirrorStep{"the holder loses its leases", f.holderLoses(leases)},
		mirrorStep{"the peer loses its leases", f.peerLosesLeases},
		mirrorStep{"the mirror is partitioned", f.peerLoses(mirrorLink)},
		mirrorStep{"the holder loses its leases and the mirror", f.holderLoses(leases, mirrorLink)},
		mirrorStep{"the peer loses its leases and the mirror", f.peerLoses(leases, mirrorLink)},
		mirrorStep{"the holder is paused, and wakes as a second primary", f.pauseHolder},
		mirrorStep{"the peer's disk fails", f.peerDisk(vm.Failing)},
		mirrorStep{"the peer's disk hangs", f.peerDisk(vm.Hanging)},
		mirrorStep{"the holder's disk fails", f.holderDisk(vm.Failing)},
		mirrorStep{"the holder's disk hangs", f.holderDisk(vm.Hanging)},
		mirrorStep{"both daemons restart", f.restartDaemons},
		mirrorStep{"the holder's daemon is killed while writes are frozen", f.killDaemonWhileFrozen},
		mirrorStep{"the peer's disk fails unrecorded, and the holder dies", f.failPeerUnrecorded},
		mirrorStep{"the peer is cut off, and the holder dies", f.strandPeer},
		mirrorStep{"the peer is back from an old snapshot", f.revertPeer},
		mirrorStep{"the holder is back from an old snapshot", f.revertHolder},
		mirrorStep{"a power cut of the target of a resync", f.cutTarget},
		mirrorStep{"a power cut of the source of a resync", f.cutSource},
		mirrorStep{"a host is replaced", f.replaceHost},
		mirrorStep{"a move", f.move},
		mirrorStep{"a stale node is forced", f.force},
	)
	f.client.stop()
	t.Logf("all %d acknowledged rows are there", f.client.findsAll(holder))
	_, err := f.host("client").Run(f.ctx(), filepath.Join(bin, "pg_amcheck"), "--host", holder, "--username", "postgres",
		"--install-missing", "--heapallindexed", "--parent-check", "postgres")
	f.must(err)
}

// listenIn looks at the peer's card, which gets nothing from the client.
func (f faults) listenIn(holder, peer string) {
	atHolder, atPeer := f.machines[holder].Capture(), f.machines[peer].Capture()
	f.client.awaitWrites(holder)
	if !bytes.Contains(atHolder(), []byte(marker)) || !f.dataDisk(peer).Has(marker) {
		f.t.Fatal("the marker is not seen even where it is in clear")
	}
	if frames := atPeer(); len(frames) < 5*4096 || bytes.Contains(frames, []byte(marker)) {
		f.t.Fatalf("the peer's %d bytes are too few for five writes, or have them in clear", len(frames))
	}
}

// takesOver checks the survivor before the old holder can come to its aid.
func (f faults) takesOver(node string) {
	f.t.Helper()
	f.awaitAlone(node)
	f.client.findsAll(node)
}

// ridesOut sees that a fault costs the holder neither its slot nor its copy.
func (f faults) ridesOut(fault func()) {
	f.t.Helper()
	before := f.status().Lease.Holders[0]
	fault()
	if after := f.status().Lease.Holders; len(after) != 1 || after[0].Token != before.Token {
		f.t.Fatalf("the holding %+v has become %+v", before, after)
	}
}

func (f faults) cutHolder(holder, peer string) {
	f.cut(holder)
	f.takesOver(peer)
}

func (f faults) cutPeer(holder, peer string) {
	f.ridesOut(func() {
		f.cut(peer)
		f.awaitAlone(holder)
	})
}

func (f faults) cutBoth(holder, peer string) {
	f.cut(holder, peer)
	f.powerOn(holder, peer)
}

// The ports that a partition drops. The client reaches both nodes through all of them.
var leases, mirrorLink = config.Default().Ports.Mesh, config.Default().Ports.Mirror

func (f faults) drop(node string, ports ...int) {
	var drops []lab.Fault
	for _, port := range ports {
		drops = append(drops, lab.Fault{From: node, Protocol: "udp", Port: port, Loss: 100}, lab.Fault{To: node, Protocol: "udp", Port: port, Loss: 100})
	}
	f.must(f.Impair(drops...))
}

func (f faults) holderLoses(ports ...int) func(holder, peer string) {
	return func(holder, peer string) {
		f.drop(holder, ports...)
		f.client.awaitWrites(peer)
		f.client.findsAll(peer)
	}
}

func (f faults) peerLoses(ports ...int) func(holder, peer string) {
	return func(holder, peer string) {
		f.ridesOut(func() {
			f.drop(peer, ports...)
			f.awaitAlone(holder)
		})
	}
}

func (f faults) peerLosesLeases(holder, peer string) {
	f.ridesOut(func() {
		f.drop(peer, leases)
		f.awaitData("it to count on the peer no more", func(s api.PolicyStatus) bool { return s.State == api.StateDegraded })
		f.client.awaitWrites(holder)
	})
}

// pauseHolder stops the holder's clock too. It wakes as a primary, with its link whole and a write waiting.
func (f faults) pauseHolder(holder, peer string) {
	f.machines[holder].QMP("stop", nil)
	f.takesOver(peer)
	f.machines[holder].QMP("cont", nil)
}

func (f faults) peerDisk(health vm.Health) func(holder, peer string) {
	return func(holder, peer string) {
		f.ridesOut(func() {
			f.dataDisk(peer).Set(health)
			f.awaitAlone(holder)
		})
		f.cut(peer)
	}
}

func (f faults) holderDisk(health vm.Health) func(holder, peer string) {
	return func(holder, peer string) {
		f.dataDisk(holder).Set(health)
		f.takesOver(peer)
		f.cut(holder)
	}
}

// restartDaemons has writes acknowledged while there is no daemon, and asks the kernel whether it ever held one up.
func (f faults) restartDaemons(holder, peer string) {
	const changes = "dmesg | grep -E 'drbd.*(susp|conn|role|disk)[(]' || true"
	before := f.run(holder, changes)
	f.ridesOut(func() {
		for _, node := range []string{holder, peer} {
			f.run(node, "systemctl stop incumbentd")
			f.client.awaitWrites(holder)
			f.run(node, "systemctl start incumbentd")
			f.awaitProtected()
		}
	})
	if after := f.run(holder, changes); before == "" || after != before {
		f.t.Errorf("the mirror was disturbed:%s", strings.TrimPrefix(after, before))
	}
}

func (f faults) killDaemonWhileFrozen(holder, peer string) {
	f.run(holder, "systemctl kill --signal STOP incumbentd")
	f.cut(peer)
	f.run(holder, "until grep -q ' C s' /proc/drbd || grep -q 'cs:WFConnection' /proc/drbd; do sleep 0.1; done; systemctl kill --signal KILL incumbentd")
	f.awaitAlone(holder)
}

// failPeerUnrecorded leaves a record that names the peer, whose disk comes back consistent and short of writes.
func (f faults) failPeerUnrecorded(holder, peer string) {
	// Either daemon would end the link at once.
	f.each(f.nodes(), func(node string) { f.run(node, "systemctl kill --signal STOP incumbentd") })
	f.dataDisk(peer).Set(vm.Failing)
	f.client.awaitWrites(holder)
	f.cut(holder, peer)
	f.powerOn(peer)
	f.refuses(peer, holder)
}

// strandPeer leaves a peer that lacks writes, and whose kernel calls it up to date.
func (f faults) strandPeer(holder, peer string) {
	f.drop(peer, mirrorLink)
	f.awaitAlone(holder)
	f.cut(holder)
	if state := f.run(peer, "cat /proc/drbd"); !strings.Contains(state, "ds:UpToDate/") {
		f.t.Fatalf("the peer is not fooled, so this proves nothing:\n%s", state)
	}
	f.refuses(peer, holder)
}

// snapshot saves a running machine's disks. Going back to them cuts its power.
func (f faults) snapshot(node string) (goBack func()) {
	machine := f.machines[node]
	machine.QMP("stop", nil)
	state, data := machine.Disks[0].Save(), machine.Disks[1].Save()
	machine.QMP("cont", nil)
	return func() {
		machine.Cut()
		state()
		data()
	}
}

// writeFor lets the stamps on the disks move on.
func (f faults) writeFor(holder string, span time.Duration) {
	for end := time.Now().Add(span); time.Now().Before(end); {
		f.client.awaitWrites(holder)
	}
}

// revertPeer then has the peer serve, since a refill of recent blocks alone would show nowhere else.
func (f faults) revertPeer(holder, peer string) {
	goBack := f.snapshot(peer)
	f.writeFor(holder, 4*time.Second)
	goBack()
	f.awaitAlone(holder)
	f.move(f.heals())
}

// revertHolder leaves a record that names both. Only its stamp shows that the holder is old.
func (f faults) revertHolder(holder, peer string) {
	goBack := f.snapshot(holder)
	f.writeFor(holder, 4*time.Second)
	f.cut(peer)
	f.awaitAlone(holder)
	f.heals()
	f.cut(holder, peer)
	goBack()
	f.powerOn(holder)
	f.refuses(holder, peer)
	f.mustBeForced(peer)
}

// mustBeForced boots a node that lost power while connected. It has every write,
// but the other disk, which could have shown that, is old or gone.
func (f faults) mustBeForced(node string) {
	f.powerOn(node)
	f.awaitData("word of both disks", func(s api.PolicyStatus) bool {
		return s.Data.State == api.DataWaiting && strings.Contains(s.Data.Reason.Message, "--on "+node)
	})
	f.incumbent("volume", "force", f.policy, "--on", node, "--accept-data-loss")
}

// refill gives the peer an empty data disk, and returns in the middle of the resync, with writes going on.
func (f faults) refill(holder, peer string) {
	f.cut(peer)
	f.machines[peer].Disks[1] = f.newDisks("")[1]
	f.powerOn(peer)
	percent := f.awaitSyncing(1)
	f.client.awaitWrites(holder)
	f.awaitSyncing(percent + 1)
}

func (f faults) cutTarget(holder, peer string) {
	f.refill(holder, peer)
	f.cut(peer)
	f.client.awaitWrites(holder)
	f.move(f.heals())
}

func (f faults) cutSource(holder, peer string) {
	f.refill(holder, peer)
	f.cut(holder)
	f.refuses(peer, holder)
}

// replaceHost loses the holder for good, and gives its name to a new host.
func (f faults) replaceHost(holder, peer string) {
	f.cutHolder(holder, peer)
	f.incumbent("confirm-down", holder, "--it-is-off")
	f.incumbent("node", "rm", holder)
	f.machines[holder].Disks = f.newDisks("")
	f.enrol(holder)
	f.move(f.heals())
}

func (f faults) move(_, peer string) {
	f.incumbent("move", f.policy, "--to", peer)
	f.client.awaitWrites(peer)
	f.client.findsAll(peer)
}

// force may lose only what the holder acknowledged after the peer had gone. The old holder then gives that up.
func (f faults) force(holder, peer string) {
	parted := time.Now()
	f.cutPeer(holder, peer)
	f.cut(holder)
	f.powerOn(peer)
	f.refuses(peer, holder)
	f.incumbent("volume", "force", f.policy, "--on", peer, "--accept-data-loss")
	f.awaitAlone(peer)
	_, lost := f.client.audit(peer)
	if len(lost) == 0 || lost[0].at.Before(parted) {
		f.t.Fatalf("the peer went at %v, and the lost writes are %+v", parted, lost)
	}
	f.t.Logf("           the force gave up %d writes", len(lost))
	f.client.giveUp(lost)
	f.move(f.heals())
}
