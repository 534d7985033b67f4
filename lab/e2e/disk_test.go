package e2e

import (
	"context"
	"encoding/csv"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/lab/testapp"
	"github.com/incumbent-ha/incumbent/lab/trace"
)

// jobLab is a job that checkpoints to a disk, behind HAProxy.
type jobLab struct {
	*cluster
	disk     *san
	copy     trace.Run
	progress testapp.Progress
}

func TestAJobFollowsItsDisk(t *testing.T) {
	c := start(t)
	j := &jobLab{cluster: c, disk: c.san(64 << 20)}
	c.startHAProxy()
	for _, step := range []struct {
		name string
		do   func()
	}{
		{"a slow attach, and a restart of the daemon during it", j.attachSlowly},
		{"a restart of the daemon", j.restartDaemon},
		{"a handoff", j.handOff},
		{"a former holder with dirty pages", j.returnWithDirtyPages},
		{"a disk that vanishes", j.vanish},
		{"a disk that fills", j.fill},
		{"a copy that cannot be killed", j.blockIO},
		{"a device that is missing", j.missDevice},
	} {
		began := time.Now()
		step.do()
		t.Logf("%s took %v", step.name, time.Since(began).Round(time.Millisecond))
	}
	j.stop()
	j.disk.run("e2fsck", "-fn")
	c.must(testapp.CheckJob(j.disk.run("debugfs", "-R", "cat "+testapp.JobOutput), j.progress.Saved))
}

// follow sees a new copy resume the job, and HAProxy send requests to it alone.
func (j *jobLab) follow(next trace.Run) {
	j.t.Helper()
	j.copy, j.progress = next, j.awaitProgress(next, j.progress)
	j.awaitBackends(next.Node)
	if node := j.who("http://client:8000/"); node != next.Node {
		j.t.Fatalf("HAProxy led to %s, not %s", node, next.Node)
	}
	j.progress = j.awaitProgress(next, j.progress)
}

func (j *jobLab) stop() {
	j.t.Helper()
	j.incumbent("stop", "web", "--no-wait")
	j.awaitUnmounted(j.copy.Node, "web")
}

func (j *jobLab) attachSlowly() {
	j.disk.slow.Lock()
	letGo := sync.OnceFunc(j.disk.slow.Unlock)
	defer letGo()
	j.apply(policy("web", job, "stopTimeout: 1s", "ready: {http: /healthz, port: 8080, interval: 100ms}",
		j.disk.volume("path: /data", "format: true", "check: {interval: 100ms, timeout: 1s, failureThreshold: 2}")))
	waiting := j.awaitStatus("ctl", "web", "every node to wait for the disk", func(s api.PolicyStatus) bool {
		return s.Lease.Reason != nil && s.Lease.Reason.Code == api.CodeWaitingForDisk &&
			!slices.ContainsFunc(s.Placements, func(p api.Placement) bool { return p.NodeState != api.NodeWaitingForDisk })
	}).Lease.Holders[0]
	j.disk.awaitAsked(1)
	j.must(j.host(waiting.HolderNodeID).RestartService(j.ctx(), lab.ServiceDaemon, syscall.SIGKILL))
	j.disk.awaitAsked(2)
	j.staysDown("web", outlast)
	j.awaitCheck(waiting.HolderNodeID, "instance", http.StatusOK)
	j.awaitCheck(waiting.HolderNodeID, "app/web", http.StatusServiceUnavailable)
	letGo()
	j.follow(j.awaitCopy("web", 0))
	if j.copy.Token != waiting.Token {
		j.t.Fatalf("%v did not start under the lease that waited, %+v", j.copy, waiting)
	}
	status := j.awaitSettled("web")
	if r := status.Recovery; time.Duration(r.Attach) < outlast || r.HostLoss <= status.Lease.Takeover+r.Attach {
		j.t.Errorf("the recovery times are %+v", r)
	}
}

func (j *jobLab) restartDaemon() {
	j.disk.takeCalls()
	node, mount := j.copy.Node, j.mountOf(j.copy.Node, "web")
	j.must(j.host(node).RestartService(j.ctx(), lab.ServiceDaemon, syscall.SIGKILL))
	j.awaitCheck(node, "app/web", http.StatusOK)
	j.Keeps(j.copy, 300*time.Millisecond)
	if now, calls := j.mountOf(node, "web"), j.disk.takeCalls(); now != mount || now == "" || calls != "" {
		j.t.Fatalf("the mount %q became %q, with the calls %q", mount, now, calls)
	}
}

func (j *jobLab) handOff() {
	old, to := j.copy, j.runners(j.copy.Node)[0]
	j.incumbent("move", "web", "--to", to)
	j.follow(j.AwaitTakeover(old))
	j.awaitUnmounted(old.Node, "web")
	if calls := j.disk.takeCalls(); calls != "detach "+old.Node+", attach "+to {
		j.t.Fatalf("the calls were %s", calls)
	}
}

func (j *jobLab) returnWithDirtyPages() {
	old := j.host(j.copy.Node)
	j.must(old.Freeze())
	j.must(os.WriteFile(old.LivePath(mountPoint("web")+"/dirty"), []byte(strings.Repeat("stale", 1<<16)), 0o644))
	j.follow(j.AwaitTakeover(j.copy))
	j.stop()
	before := j.disk.sum()
	j.must(old.Thaw())
	j.awaitUnmounted(old.Name, "web")
	if j.disk.sum() != before {
		j.t.Fatal("a write of the former holder has landed")
	}
	ctl := j.api("ctl")
	poll(j.cluster, "the stop to end", func(active []api.Operation) bool { return len(active) == 0 }, func(ctx context.Context) ([]api.Operation, error) {
		return ctl.Operations(ctx, api.OperationQuery{Active: true})
	})
	j.incumbent("start", "web")
	j.follow(j.AwaitSuccessor(j.copy))
	j.awaitSettled("web")
}

func (j *jobLab) vanish() {
	old := j.copy
	j.disk.fail(old.Node)
	j.follow(j.AwaitTakeover(old))
	j.awaitEnded("ctl", old, api.CodeDiskLost)
	j.awaitUnmounted(old.Node, "web")
}

func (j *jobLab) fill() {
	old, filler := j.copy, mountPoint("web")+"/filler"
	if out, _ := j.try(old.Node, "", "fallocate", "--length", "1G", filler); !strings.Contains(out, "No space") {
		j.t.Fatalf("the disk did not fill: %s", out)
	}
	next := j.AwaitTakeover(old)
	j.awaitEnded("ctl", old, api.CodeDiskFull)
	j.awaitStatus("ctl", "web", "a warning of the full disk", func(s api.PolicyStatus) bool {
		return s.State == api.StateServing && hasReason(s.Warnings, api.CodeDiskFull, next.Node)
	})
	j.awaitCheck(next.Node, "app/web", http.StatusServiceUnavailable)
	j.Keeps(next, 500*time.Millisecond)
	j.run(next.Node, "rm", filler)
	j.follow(next)
}

func (j *jobLab) blockIO() {
	old := j.copy
	j.disk.takeCalls()
	unblock := j.blockVolume(old.Node)
	defer unblock()
	stuck := func(p api.Placement) bool {
		return p.NodeID == old.Node && p.Fault != nil && p.Fault.Code == api.CodeFenceFailed
	}
	j.awaitStatus("ctl", "web", "the kill to go unconfirmed", func(s api.PolicyStatus) bool { return slices.ContainsFunc(s.Placements, stuck) })
	j.awaitCheck(old.Node, "instance", http.StatusServiceUnavailable)
	j.gateIsClosed(old.Node)
	j.follow(j.AwaitTakeover(old))
	if trace.Ended(j.Dir(), old.Instance) == nil {
		j.t.Fatal("the copy was not blocked")
	}
	// With no release, the slot passes on only after the voters' hold.
	killed := j.Trace().Where(func(r trace.Run) bool { return r.Instance == old.Instance })[0].Last
	if gap, calls := j.copy.First.Sub(killed), j.disk.takeCalls(); gap < outlast || calls != "attach "+j.copy.Node {
		j.t.Fatalf("the slot moved after %v, with the calls %q", gap, calls)
	}
	unblock()
	j.AwaitGone(old)
	j.awaitUnmounted(old.Node, "web")
	j.awaitCheck(old.Node, "instance", http.StatusOK)
	j.follow(j.copy)
}

// gateIsClosed calls a copy that cannot die. With an open gate the kernel would
// accept for it, and with the copy gone it would refuse.
func (j *jobLab) gateIsClosed(node string) {
	j.t.Helper()
	ctx, cancel := context.WithTimeout(j.ctx(), 500*time.Millisecond)
	defer cancel()
	conn, err := j.host("client").Dial(ctx, "tcp", node+":8080")
	if err == nil {
		j.must(conn.Close())
	}
	if !os.IsTimeout(err) {
		j.t.Fatalf("a connection to the stuck copy gave %v, and should have had no answer", err)
	}
}

// blockVolume blocks every writer to a host's volume, beyond the reach of a
// kill. The process that thaws it does so too if this one dies.
func (j *jobLab) blockVolume(node string) (unblock func()) {
	root, err := os.Open(j.host(node).LivePath(mountPoint("web")))
	j.must(err)
	defer root.Close()
	cmd := exec.Command("sh", "-c", "fsfreeze --freeze /proc/self/fd/3 && { read -r _; fsfreeze --unfreeze /proc/self/fd/3; }")
	cmd.ExtraFiles, cmd.SysProcAttr = []*os.File{root}, &syscall.SysProcAttr{Setsid: true}
	hold, err := cmd.StdinPipe()
	j.must(err)
	j.must(cmd.Start())
	return sync.OnceFunc(func() {
		j.must(hold.Close())
		j.must(cmd.Wait())
	})
}

func (j *jobLab) missDevice() {
	said := j.apply(policy("bad", "volume: {driver: shared, device: /dev/absent, path: /data}"))
	if !strings.Contains(said, string(api.CodeDiskUnfenced)) {
		j.t.Errorf("apply gave no warning: %s", said)
	}
	for _, node := range j.runners() {
		j.awaitExclusion("bad", node, api.CodeDiskRefused)
	}
	j.apply(policy("late", "volume: {driver: exec, attach: ['true'], device: /dev/nothing, path: /data, deviceTimeout: 10ms}"))
	j.awaitStatus("ctl", "late", "the cause", func(s api.PolicyStatus) bool {
		r := s.Lease.Reason
		return r != nil && r.Code == api.CodeDiskFailed && strings.Contains(r.Message, "/dev/nothing did not appear")
	})
	if runs := slices.Concat(j.Trace().Policy("bad"), j.Trace().Policy("late")); len(runs) > 0 {
		j.t.Fatalf("a copy ran with no disk:\n%v", runs)
	}
}

// HAProxy knows of the copies only what the daemons' check tells it, and tries no second server.
const haproxyConfig = `defaults
  mode http
  retries 0
  timeout connect 2s
  timeout client 10s
  timeout server 10s
  timeout check 2s
listen web
  bind :8000
  stats uri /stats
  option httpchk GET /healthz/app/web
  default-server check port 7444 inter 100ms fall 1 rise 1
  server n1 n1:8080
  server n2 n2:8080
  server n3 n3:8080
`

func (c *cluster) startHAProxy() {
	c.t.Helper()
	c.must(os.WriteFile(filepath.Join(c.Dir(), "haproxy.cfg"), []byte(haproxyConfig), 0o644))
	cmd := c.host("client").Command(c.t.Context(), "haproxy", "-db", "-n", "100", "-f", "/lab/haproxy.cfg")
	c.must(cmd.Start())
	c.t.Cleanup(func() { _ = cmd.Wait() }) // The test's end has killed it.
}

// awaitBackends waits until HAProxy has one server up, and no other.
func (c *cluster) awaitBackends(node string) {
	c.t.Helper()
	labtest.Await(c.t, "HAProxy to follow "+node, func() error {
		response, err := c.host("client").HTTPClient(2 * time.Second).Get("http://client:8000/stats;csv")
		if err != nil {
			return err
		}
		defer response.Body.Close()
		rows, err := csv.NewReader(response.Body).ReadAll()
		var up []string
		for _, row := range rows {
			if row[1] != "BACKEND" && row[slices.Index(rows[0], "status")] == "UP" {
				up = append(up, row[1])
			}
		}
		if err == nil && !slices.Equal(up, []string{node}) {
			err = fmt.Errorf("it has %v up", up)
		}
		return err
	})
}
