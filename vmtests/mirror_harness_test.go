//go:build vm

package vmtests

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/units"
	"github.com/incumbent-ha/incumbent/vmtests/vm"
)

// mountDisks gives a machine all that Incumbent keeps across boots. The data has a disk of its own, which can fail.
const mountDisks = `
	disk() {
		until for d in /sys/block/vd*; do read -r serial <$d/serial || true; [ "$serial" = $1 ] && break; done; do sleep 0.05; done
		echo /dev/${d##*/}
	}
	mkdir -p /state /etc/incumbent /var/lib/incumbent /var/lib/incumbent-data
	mount -t ext4 -o noatime $(disk state) /state
	mount -t ext4 -o noatime $(disk data) /var/lib/incumbent-data
	for bind in bin:/usr/local/bin etc:/etc/incumbent lib:/var/lib/incumbent srv:/srv; do mount --bind /state/${bind%:*} ${bind#*:}; done`

const disksUnit = `[Unit]
Before=incumbentd.service incumbent-watchdog.service
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/sh -e /root/mount-disks
[Install]
WantedBy=multi-user.target`

// mirrorSetup has an image and the units. The programs are on a disk, so that a new build needs no new snapshot.
func mirrorSetup(t testing.TB, name, archive string) vm.Setup {
	setup := vm.Setup{Name: name, Files: map[string]string{"/tmp/image.tar": archive}, Script: `
		ctr --namespace incumbent images import /tmp/image.tar; rm /tmp/image.tar
		echo ` + vm.Quote(mountDisks) + ` >/root/mount-disks
		echo ` + vm.Quote(disksUnit) + ` >/etc/systemd/system/disks.service
		systemctl enable disks incumbentd incumbent-watchdog
		# QEMU would translate a program anew at each of its addresses.
		echo 0 >/proc/sys/kernel/randomize_va_space`}
	labtest.Must(t, fs.WalkDir(units.Files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			setup.Files["/etc/systemd/system/"+name] = filepath.Join("../units", name)
		}
		return err
	}))
	return setup
}

func ledgerSetup(t testing.TB) vm.Setup { return mirrorSetup(t, "ledger", labtest.ImageArchive(t)) }

// mirrorLab has machines as its only runners. The controller, the witness and the client are lab hosts.
type mirrorLab struct {
	*cluster
	machines map[string]*vm.Machine
	// policy is the one that the methods are about, and client writes to it.
	policy string
	client *writer
}

// startMirrorLab boots and joins the machines. The first has a copy of the folder srv, if any, at /srv.
func startMirrorLab(t testing.TB, setup vm.Setup, srv string, names ...string) *mirrorLab {
	hosts := lab.Standard()
	for _, name := range names {
		hosts = append(hosts, lab.HostSpec{Name: name})
	}
	m := &mirrorLab{cluster: start(t, hosts...), machines: map[string]*vm.Machine{}, policy: "web"}
	for _, name := range names {
		m.machines[name] = vm.NewMachine(t, m.Lab, name, setup, m.newDisks(srv)...)
		srv = ""
	}
	m.each(names, m.enrol)
	return m
}

// newDisks are those of a host on which Incumbent has just been installed.
func (m *mirrorLab) newDisks(srv string) []*vm.Disk {
	state := m.t.TempDir()
	for _, dir := range []string{"bin", "etc", "lib", "srv"} {
		m.must(os.Mkdir(filepath.Join(state, dir), 0o755))
	}
	for _, name := range shipped {
		m.must(exec.Command("cp", labtest.Program(m.t, name), filepath.Join(state, "bin")).Run())
	}
	if srv != "" {
		m.must(exec.Command("cp", "--archive", srv+"/.", filepath.Join(state, "srv")).Run())
	}
	return []*vm.Disk{vm.NewDisk(m.t, "state", 384<<20, state), vm.NewDisk(m.t, "data", 2<<30, m.t.TempDir())}
}

func (m *mirrorLab) dataDisk(node string) *vm.Disk { return m.machines[node].Disks[1] }

func (m *mirrorLab) nodes() []string { return slices.Sorted(maps.Keys(m.machines)) }

// other is for a lab of two machines.
func (m *mirrorLab) other(node string) string {
	return slices.DeleteFunc(m.nodes(), func(n string) bool { return n == node })[0]
}

// each does something for several nodes at once.
func (m *mirrorLab) each(nodes []string, do func(node string)) {
	var all sync.WaitGroup
	for _, node := range nodes {
		all.Go(func() { do(node) })
	}
	if all.Wait(); m.t.Failed() {
		m.t.FailNow()
	}
}

func (m *mirrorLab) enrol(node string) {
	m.powerOn(node)
	m.join(m.machines[node].Guest, "--runtime containerd")
}

func (m *mirrorLab) powerOn(nodes ...string) {
	m.each(nodes, func(node string) {
		m.machines[node].On()
		m.run(node, "systemctl start disks incumbentd")
	})
}

func (m *mirrorLab) cut(nodes ...string) {
	m.each(nodes, func(node string) { m.machines[node].Cut() })
}

func (m *mirrorLab) run(node, script string) string {
	m.t.Helper()
	return m.machines[node].Run(script)
}

// applyFile applies a policy, and waits for its rollout.
func (m *mirrorLab) applyFile(file string) string {
	m.t.Helper()
	out, err := m.host("ctl").Pipe(m.ctx(), strings.NewReader(file), "incumbent", "apply", "--wait", "-f", "-")
	m.must(err)
	return out
}

// ledgerPolicy is for the test workload, with a ledger on the volume that the lines declare.
func ledgerPolicy(name string, port int, lines ...string) string {
	return fmt.Sprintf(`name: %s
image: %s
command: [/workload, --tick, 200ms, --port, "%d", --ledger, /data/ledger]
mounts: ["/lab:/lab"]
unmanagedData: [/lab]
witness: edge
%s
`, name, labtest.Image, port, strings.Join(lines, "\n"))
}

func (m *mirrorLab) awaitData(what string, wanted func(api.PolicyStatus) bool) api.PolicyStatus {
	m.t.Helper()
	return m.awaitPolicy(m.policy, what, wanted)
}

// awaitProtected returns the two nodes that have the data, once either could take over.
func (m *mirrorLab) awaitProtected() (holder, peer string) {
	m.t.Helper()
	s := m.awaitData("the data to be protected", func(s api.PolicyStatus) bool {
		return s.Data.State == api.DataProtected && s.State == api.StateServing && s.Settled && len(s.Lease.ExcludedNodes) == 0
	})
	if holder = s.Lease.Holders[0].HolderNodeID; len(s.Data.InSync) != 2 || s.Data.InSync[0] != holder {
		m.t.Fatalf("the data is called protected on %v, and %s holds it", s.Data.InSync, holder)
	}
	m.client.awaitWrites(holder)
	return holder, s.Data.InSync[1]
}

// awaitAlone waits until the node takes writes as the only one that has them all.
func (m *mirrorLab) awaitAlone(node string) {
	m.t.Helper()
	s := m.awaitData(node+" to have the only copy", func(s api.PolicyStatus) bool {
		return s.Serves() && slices.Equal(s.Data.InSync, []string{node})
	})
	if s.State != api.StateDegraded || s.Data.State == api.DataProtected {
		m.t.Errorf("with one copy the policy is %s, and its data %s", s.State, s.Data.State)
	}
	m.client.awaitWrites(node)
}

// awaitSyncing waits until a resync has begun and is far from its end.
func (m *mirrorLab) awaitSyncing(atLeast int) (percent int) {
	m.t.Helper()
	return *m.awaitData(fmt.Sprint("a resync past ", atLeast, "%"), func(s api.PolicyStatus) bool {
		return s.Data.State == api.DataSyncing && s.Data.SyncPercent != nil && *s.Data.SyncPercent >= atLeast && *s.Data.SyncPercent < 75
	}).Data.SyncPercent
}

// refuses sees a node with old data wait for the other, for longer than a takeover would take.
func (m *mirrorLab) refuses(stale, awaited string) {
	m.t.Helper()
	began := time.Now()
	waiting := func(s api.PolicyStatus) bool {
		if slices.Contains(m.client.writersSince(began), stale) {
			m.t.Fatalf("%s serves, and lacks acknowledged writes", stale)
		}
		return s.Data.State == api.DataWaiting && s.Data.Reason != nil && slices.Contains(s.Data.Reason.NodeIDs, awaited)
	}
	m.awaitData("a wait for "+awaited, waiting)
	end := time.Now().Add(outlast)
	s := m.awaitData("the wait to last", func(s api.PolicyStatus) bool { return waiting(s) && time.Now().After(end) })
	if state := m.run(stale, "cat /proc/drbd"); strings.Contains(state, "ro:Primary") {
		m.t.Fatalf("%s has been promoted:\n%s", stale, state)
	}
	if said := m.incumbent("why", m.policy); !strings.Contains(said, awaited) {
		m.t.Errorf("`why` does not name %s:\n%s", awaited, said)
	}
	m.t.Logf("           %s refuses: %s", stale, s.Data.Reason.Message)
}

// heals ends a fault: every machine is on, the data is protected, and no write is lost.
func (m *mirrorLab) heals() (holder, peer string) {
	m.t.Helper()
	m.must(m.SetFaults())
	m.powerOn(slices.DeleteFunc(m.nodes(), func(node string) bool { return m.machines[node].IsOn() })...)
	holder, peer = m.awaitProtected()
	m.client.findsAll(holder)
	return holder, peer
}

func (m *mirrorLab) status() (status api.PolicyStatus) {
	m.t.Helper()
	m.must(json.Unmarshal([]byte(m.incumbent("status", m.policy, "--json")), &status))
	return status
}
