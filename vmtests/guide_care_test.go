//go:build vm

package vmtests

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/client"
	"github.com/incumbent-ha/incumbent/lab/image"
	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/lab/trace"
	"github.com/incumbent-ha/incumbent/watchdog"
)

// careGuides follows the guides that need neither systemd nor DRBD, on lab hosts. They are here for the time that they take.
type careGuides struct{ reader }

func TestGuidesToLookingAfterACluster(t *testing.T) {
	c := boot(t, lab.Spec{
		Hosts:    threeHosts(lab.HostSpec{Runtime: lab.Containerd, Roles: []string{"controller", "relay", "runner"}}),
		Programs: labtest.Programs(t, lab.Programs...),
	})
	c.must(c.Form(c.ctx()))
	c.must(c.AwaitSpareController(c.ctx()))
	r := careGuides{c.reader(c.labShell)}
	r.run("n1", "incumbent apply --wait -f - <<END\nname: web\nimage: "+tracing+
		"\ncandidates: [n1, n2, n3]\nready: {http: /, port: 8080}\naddress: "+floating+"/24\nEND")
	c.step("maintenance", r.maintenance)
	c.step("a host has died", r.hostDied)
	c.step("an ingress", r.ingress)
	c.step("migrating", r.migrating)
}

// serving returns the copy of "web" that a client gets at its address, which must be on the node if one is named.
func (r careGuides) serving(node string) trace.Run {
	r.t.Helper()
	run := r.AwaitRun("a copy of web on "+node, func(run trace.Run) bool { return node == "" || run.Node == node })
	r.awaitAnswer("http://"+floating+":8080/", run)
	return run
}

func (r careGuides) awaitDoctor() {
	r.t.Helper()
	r.await("doctor to pass", func() error {
		if out, err := r.labShell("n2")("incumbent doctor"); err != nil {
			return fmt.Errorf("%w: %s", err, out)
		}
		return nil
	})
}

func (r careGuides) maintenance() {
	next := image.Workload(labtest.Program(r.t, "workload"))
	next.Tag, next.Config.Env = "lab.invalid/workload:2", []string{"EDITION=second"}
	archive := filepath.Join(r.t.TempDir(), "next.tar")
	r.must(next.Save(archive))
	r.must(r.Load(r.ctx(), archive))
	g := r.open("maintenance.md", ":stable", ":1", ":mainline", ":2")

	g.Follow("Maintenance and upgrades")
	g.Next("Patch or reboot a host")
	run := r.serving("n2")
	r.must(r.host("n1").Kill())
	r.must(r.host("n1").Boot(r.ctx()))
	g.Follow("Patch or reboot a host")
	r.awaitDoctor()
	r.Keeps(run, 0)

	for _, edition := range []string{"second", ""} {
		g.Next("Change a workload")
		if got := r.run("a client", "curl -sS http://"+floating+":8080/env/EDITION"); strings.TrimSpace(got) != edition {
			r.t.Fatalf("the edition that serves is %q, want %q", got, edition)
		}
	}

	run = r.serving("")
	n1 := r.host("n1")
	release, _ := labtest.NextRelease(r.t, n1.Path("/srv"), api.Version, watchdog.Version)
	r.must(os.Rename(n1.Path("/srv/"+release), n1.Path("/srv/dist")))
	for _, version := range []string{release, api.Version} {
		g.Next("Upgrade Incumbent")
		for _, node := range three {
			if got := r.daemonVersion(node); got != version {
				r.t.Fatalf("%s runs %s, want %s", node, got, version)
			}
		}
		r.Keeps(run, 0)
	}
}

// daemonVersion asks the program of the daemon's process.
func (r careGuides) daemonVersion(node string) string {
	out, err := exec.Command(fmt.Sprintf("/proc/%d/exe", r.host(node).PID(lab.ServiceDaemon)), "--version").Output()
	r.must(err)
	return strings.TrimSpace(string(out))
}

func (r careGuides) hostDied() {
	n1 := r.host("n1")
	dies := func() {
		r.serving("n1")
		r.waitsFor("its standbys", "n2", "web", couldFailOver)
		r.must(r.AwaitSpareController(r.ctx()))
		r.must(n1.Kill())
		r.serving("n2")
		r.await("the loss to be logged", func() error {
			_, err := r.labShell("n2")("incumbent events --tail 4 | grep node_offline")
			return err
		})
	}
	if r.serving("").Node != "n1" {
		r.run("n2", "incumbent move web --to n1")
	}
	dies()
	g := r.open("host-died.md")
	g.Follow("See what happened")

	r.must(n1.Boot(r.ctx()))
	r.waitsFor("n1 to be back", "n2", "web", func(s api.PolicyStatus) bool { return couldFailOver(s) && slices.Contains(s.Failover.Standbys, "n1") })
	g.Follow("When it comes back")

	dies()
	g.Next("When it never will")
	for _, dir := range []string{"/var/lib/incumbent", "/etc/incumbent/config.yaml"} {
		r.must(os.RemoveAll(n1.Path(dir)))
	}
	r.must(n1.Boot(r.ctx()))
	g.Next("When it never will")
	g.Next("When it never will")
	r.waitsFor("the new n1 to vote", "n2", "web", couldFailOver)
	g.Follow("When it never will")

	// The new host makes the cluster whole: it survives the next loss, and still takes changes.
	r.must(r.AwaitSpareController(r.ctx()))
	run := r.serving("")
	r.must(r.host(run.Node).Kill())
	next := r.serving(r.AwaitTakeover(run).Node)
	r.must(r.host(run.Node).Boot(r.ctx()))
	r.run(next.Node, "incumbent delete web")
}

func (r careGuides) ingress() {
	r.awaitDoctor()
	r.open("ingress-failover.md", "nginxinc/nginx-unprivileged:stable", tracing).Follow("Apply")
	r.waitsFor("its standby", "n3", "door", func(s api.PolicyStatus) bool { return heldBy("n1")(s) && couldFailOver(s) })
	r.must(r.host("n1").Kill())
	r.await("an answer with the first ingress dead", func() error {
		_, err := client.Who(r.host("client").HTTPClient(time.Second), "http://10.77.0.220/")
		return err
	})
	r.must(r.host("n1").Boot(r.ctx()))
	r.awaitDoctor()
}

const keepalivedConf = `vrrp_script up {
    script /bin/true
    user root
}
vrrp_instance FRONT {
    interface eth0
    virtual_router_id 51
    priority %d
    virtual_ipaddress {
        10.77.0.210/24
    }
    track_script {
        up
    }
}
`

// migrating has the old master's address put on by hand, as keepalived does.
func (r careGuides) migrating() {
	for node, priority := range map[string]int{"n1": 150, "n2": 100} {
		r.run("n3", fmt.Sprintf("mkdir %s; cat >%[1]s/keepalived.conf <<END\n"+keepalivedConf+"END", node, priority))
	}
	r.run("n2", "ip address add 10.77.0.210/24 dev eth0")
	g := r.open("migrating.md")
	g.Next("keepalived")
	r.run("n3", "! incumbent apply -f front.yaml")
	r.run("n2", "ip address del 10.77.0.210/24 dev eth0")
	g.Follow("keepalived")
	r.must(r.host("n1").Serve(r.t.Context(), 8000, http.NotFoundHandler()))
	r.run("a client", "curl -sS --max-time 10 http://10.77.0.210:8000/")
}
