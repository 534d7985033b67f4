package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/config"
	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/image"
	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/lab/storage"
	"github.com/incumbent-ha/incumbent/lab/testapp"
	"github.com/incumbent-ha/incumbent/lab/trace"
)

const jobImage = "lab.invalid/job:1"

// loadJob gives every runner an image whose job checkpoints to its VOLUME, /data/db.
// The edition tells one build from another.
func (c *cluster) loadJob(edition string) {
	c.t.Helper()
	spec := image.Workload(labtest.Program(c.t, "workload"))
	spec.Tag, spec.Dirs, spec.Config.Env = jobImage, []string{"/data/db"}, []string{"EDITION=" + edition}
	spec.Config.Cmd, spec.Config.Volumes = []string{"/workload", "--job", "/data/db"}, map[string]struct{}{"/data/db": {}}
	archive := filepath.Join(c.t.TempDir(), "job.tar")
	c.must(spec.Save(archive))
	c.must(c.Load(c.ctx(), archive))
}

func jobPolicy(lines ...string) string {
	return strings.Replace(policy("web", append(lines, "stopTimeout: 1s")...), labtest.Image, jobImage, 1)
}

// saysAll checks a command's output, however it was folded.
func (c *cluster) saysAll(said string, words ...string) {
	c.t.Helper()
	for _, want := range words {
		if !strings.Contains(strings.Join(strings.Fields(said), " "), want) {
			c.t.Fatalf("%q is not in:\n%s", want, said)
		}
	}
}

// applyFails applies a file, which must end with status 1 and the given words.
func (c *cluster) applyFails(file string, words ...string) {
	c.t.Helper()
	out, status := c.try("ctl", file, "incumbent", "apply", "--wait", "-f", "-")
	if status != 1 {
		c.t.Fatalf("apply exited with %d: %s", status, out)
	}
	c.saysAll(out, words...)
}

// resumer follows a job from copy to copy. Each must resume from the last one's checkpoint.
type resumer struct {
	*cluster
	copy     trace.Run
	progress testapp.Progress
}

func (r *resumer) first() {
	r.t.Helper()
	r.copy = r.awaitCopy("web", 0)
	r.progress = r.awaitProgress(r.copy, r.progress)
}

func (r *resumer) resumesOn(nodes ...string) {
	r.t.Helper()
	r.copy = r.AwaitSuccessor(r.copy)
	if r.progress = r.awaitProgress(r.copy, r.progress); !slices.Contains(nodes, r.copy.Node) {
		r.t.Fatalf("%v is on none of %v", r.copy, nodes)
	}
}

func TestAChangeOfRuntimeStartsNoCopyOnAnEmptyVolume(t *testing.T) {
	c := start(t, lab.Standard(lab.Docker)...)
	c.loadJob("1")
	r := &resumer{cluster: c}
	c.apply(jobPolicy(), "--wait")
	r.first()
	c.incumbent("stop", "web")
	c.editConfig("n1", func(s *config.Config) { s.Runtime = config.RuntimeContainerd })
	c.refused("ctl", "", []string{"incumbent", "start", "web"}, "is in docker's volume")
	c.editConfig("n1", func(s *config.Config) { s.Runtime = config.RuntimeDocker })
	r.resumesOn("n1")
}

func TestOneCandidateKeepsItsDataAndHasNoRival(t *testing.T) {
	hosts := lab.Standard(lab.Docker, lab.Containerd)
	hosts[len(hosts)-1].Unjoined = true
	c := start(t, hosts...)
	c.loadJob("1")
	r, n1 := &resumer{cluster: c}, c.host("n1")
	c.apply(jobPolicy(), "--wait")
	r.first()

	c.must(n1.Isolate())
	c.signal("n1", syscall.SIGSTOP, lab.ServiceDaemon, lab.ServiceWatchdog)
	c.Keeps(r.copy, outlast)
	c.signal("n1", syscall.SIGCONT, lab.ServiceWatchdog)
	c.must(n1.RestartService(c.ctx(), lab.ServiceDaemon, syscall.SIGKILL))
	c.must(n1.Heal())
	c.awaitSettled("web")
	c.Keeps(r.copy, 0)

	c.must(c.host("n2").Join(c.ctx()))
	c.loadJob("2")
	c.awaitStatus("ctl", "web", "word of why n2 is no candidate", func(s api.PolicyStatus) bool {
		return hasReason(s.Warnings, api.CodeLocalData, "n1") && len(s.Placements) == 1
	})
	c.applyFails(jobPolicy(), string(api.CodeLocalData), "/data/db (an unnamed volume of web)", "candidates: [n1]")
	c.applyFails(jobPolicy("candidates: [n2]"), "has its data on n1, not on n2")
	c.saysAll(c.apply(jobPolicy("candidates: [n1]", "timing: patient"), "--dry-run"), string(api.CodeImageMoved))
	c.Keeps(r.copy, 0)
	c.apply(jobPolicy("candidates: [n1]"), "--wait")
	r.resumesOn("n1")

	// A version that cannot be run has touched nothing.
	c.applyFails(jobPolicy("candidates: [n1]", "command: [/no-such-program]"), string(api.CodeRolledBack))
	r.resumesOn("n1")

	c.stopService("ctl", lab.ServiceDaemon)
	c.must(n1.Kill())
	c.must(n1.Boot(c.ctx()))
	r.resumesOn("n1")
	c.startService("ctl", lab.ServiceDaemon)
	c.awaitStatus("ctl", "web", "a token for the new boot", func(s api.PolicyStatus) bool {
		return len(s.Lease.Holders) == 1 && s.Lease.Holders[0].Token > r.copy.Token
	})
	if err := trace.Ended(c.Dir(), r.copy.Instance); err == nil {
		t.Fatal("the controller's return stopped the copy")
	}

	c.must(n1.Isolate())
	c.apply(strings.Replace(jobPolicy("candidates: [n2, n1]"), "[/lab]", "[/lab, /data/db]", 1))
	c.awaitPlacement("ctl", "web", "n2", api.PlacementStandby)
	time.Sleep(outlast)
	if runs := c.Trace().Where(onNode("n2")); len(runs) > 0 {
		t.Fatalf("n2 started beside a copy that has no deadline:\n%v", runs)
	}
}

// plug gives a host a path to a disk, under the name that the policies use.
func (c *cluster) plug(node string, disk *storage.Disk) {
	c.t.Helper()
	port, err := disk.Connect()
	c.must(err)
	c.t.Cleanup(func() { c.must(port.Close()) })
	host := c.host(node)
	c.must(port.MakeNode(host.LivePath(port.Name())))
	c.must(os.Symlink(port.Name(), host.LivePath(sanDevice)))
}

func TestAVolumeIsOneDiskAndNoImageHidesIt(t *testing.T) {
	c := start(t, lab.Standard(lab.Containerd, lab.Docker, lab.Containerd, lab.Containerd)...)
	c.loadJob("1")
	disks := map[string]*storage.Disk{}
	for _, name := range []string{"right", "blank", "other"} {
		disk, err := storage.New(64 << 20)
		c.must(err)
		t.Cleanup(func() { c.must(disk.Close()) })
		disks[name] = disk
	}
	_, err := disks["other"].Run(c.ctx(), "mkfs.ext4", "-q")
	c.must(err)
	for node, disk := range map[string]string{"n1": "right", "n2": "right", "n3": "blank", "n4": "other"} {
		c.plug(node, disks[disk])
	}
	sums := func() string { return fmt.Sprint(disks["blank"].Sum()) + fmt.Sprint(disks["other"].Sum()) }
	before := sums()

	r := &resumer{cluster: c}
	c.apply(jobPolicy("candidates: [n1]"), "--wait")
	r.first()
	volume := "volume: {driver: shared, device: " + sanDevice + ", path: /data, format: true}"
	c.apply(jobPolicy("candidates: [n1, n3, n4, n2]", volume), "--wait")
	r.resumesOn("n1")

	c.stopService("ctl", lab.ServiceDaemon)
	c.signal("n1", syscall.SIGUSR1, lab.ServiceDaemon)
	r.resumesOn("n2")
	c.awaitStatus("n2", "web", "the wrong disks to be named", func(s api.PolicyStatus) bool {
		return hasReason(s.Warnings, api.CodeDiskFailed, "n3") && hasReason(s.Warnings, api.CodeDiskFailed, "n4")
	})
	if sums() != before {
		t.Error("another disk was written to")
	}
}

func TestAdoptedContainerBringsItsDataOntoAVolume(t *testing.T) {
	c := start(t, lab.Standard(lab.Docker, lab.Containerd)...)
	c.loadJob("1")
	c.run("n1", "docker", "run", "--detach", "--name", "old", "--network", "host", "--volume", "/lab:/lab", "--env", "INCUMBENT_NODE=n1",
		jobImage, "/workload", "--name", "web", "--job", "/data/db")
	r := &resumer{cluster: c}
	r.first()
	const file = "name: web\nadopt: old\nunmanagedData: [/lab]\n"
	c.applyFails(file, string(api.CodeLocalData), "unmanagedData: [/lab, /data/db]")
	c.apply(file+c.san(64<<20).volume("format: true"), "--wait")
	r.resumesOn("n1")
	c.incumbent("move", "web", "--to", "n2")
	r.resumesOn("n2")
}

func TestAComposeVolumeBelongsToOnePolicy(t *testing.T) {
	c := start(t, lab.Standard(lab.Docker)...)
	const compose = "services:\n  app:\n    image: " + labtest.Image + "\n    command: [/workload, --job, /data]\n" +
		"    ports: [\"${PORT}:8080\"]\n    volumes: [\"data:/data\", \"/lab:/lab\"]\nvolumes:\n  data:\n"
	resumed := func(name, dir string, port int) string {
		c.run("ctl", "mkdir", "-p", dir)
		c.must(os.WriteFile(c.host("ctl").Path(dir+"/compose.yaml"), []byte(compose), 0o644))
		c.must(os.WriteFile(c.host("ctl").Path(dir+"/.env"), fmt.Appendf(nil, "PORT=%d\n", port), 0o644))
		c.apply(fmt.Sprintf("name: %s\ncompose: %s/compose.yaml\nunmanagedData: [/lab]\nstopTimeout: 1s\n", name, dir), "--wait")
		_, after, _ := strings.Cut(c.page(fmt.Sprintf("http://n1:%d/job", port)), `"resumed":`)
		number, _, _ := strings.Cut(after, ",")
		return number
	}
	// As `docker compose up` in shop/deploy would have left it.
	c.run("n1", "sh", "-ec", `docker volume create deploy_data; printf 7000000 >"$(docker volume inspect -f '{{.Mountpoint}}' deploy_data)/checkpoint"`)
	if shop, blog := resumed("shop", "/srv/shop/deploy", 8001), resumed("blog", "/srv/blog/deploy", 8002); shop != "7000000" || blog != "0" {
		t.Fatalf("shop resumed from %s, and blog from %s", shop, blog)
	}
	if again := resumed("shop", "/srv/elsewhere", 8003); len(again) != len("7000000") {
		t.Fatalf("applied from another folder, shop resumed from %s", again)
	}
}
