package e2e

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/api/stream"
	"github.com/incumbent-ha/incumbent/gate/cgroup"
	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/image"
	"github.com/incumbent-ha/incumbent/lab/labtest"
)

const (
	shellImage = "lab.invalid/shell:1"
	// idling is a container's first process that exits when asked to, and reaps what others leave.
	idling = "trap exit TERM; while :; do sleep 1 & wait; done"
)

// The policy "box" has a replica under containerd on n1, and one under Docker on n2. Those are controllers too.
func TestExec(t *testing.T) {
	hosts := lab.WithControllers(3, lab.Standard(lab.Containerd, lab.Docker, lab.Containerd))
	hosts[slices.IndexFunc(hosts, func(h lab.HostSpec) bool { return h.Name == "ctl" })].Config = "api: {listen: 7443}\n"
	c := start(t, hosts...)
	c.serveShells()
	c.together(map[string]func(*cluster){
		"containerd": func(c *cluster) { c.execWorksOn("n1") },
		"docker":     func(c *cluster) { c.execWorksOn("n2") },
		"access":     (*cluster).execNeedsAnAdmin,
		"handover": func(c *cluster) {
			c.execFindsItsTarget()
			c.execEndsWithAHandover()
		},
	})
	c.together(map[string]func(*cluster){"bulk": (*cluster).execIsExact})
	c.together(map[string]func(*cluster){"bound": (*cluster).execIsBounded})
	c.together(map[string]func(*cluster){"restart": (*cluster).execEndsWithItsDaemon})
	c.together(map[string]func(*cluster){"deadline": (*cluster).execDiesAtTheDeadline, "slow network": (*cluster).execKeepsQueuesShort})
}

// together runs subtests in the one lab at the same time, since they mostly wait.
func (c *cluster) together(tests map[string]func(*cluster)) {
	var all sync.WaitGroup
	for name, test := range tests {
		all.Go(func() {
			c.t.(*testing.T).Run(name, func(t *testing.T) { test(&cluster{Lab: c.Lab, Judge: c.Judge, t: t}) })
		})
	}
	all.Wait()
}

func (c *cluster) execWorksOn(node string) {
	c.execHasItsSettings(node)
	c.execHasATerminal(node)
	c.execWaitsForASlowReader(node)
	c.execEndsWithItsCaller(node)
}

func (c *cluster) serveShells() {
	spec, err := image.Installed(shellImage, "/bin/sh", "cat", "head", "sleep", "stty", "id", "touch")
	c.must(err)
	dir := c.t.TempDir()
	for name, text := range map[string]string{"passwd": "root:x:0:0::/root:\nann:x:70:71::/tmp:\n", "group": "staff:x:50:ann\n"} {
		spec.Files["/etc/"+name] = filepath.Join(dir, name)
		c.must(os.WriteFile(spec.Files["/etc/"+name], []byte(text), 0o644))
	}
	c.must(spec.Save(filepath.Join(dir, "image.tar")))
	c.must(c.Load(c.ctx(), filepath.Join(dir, "image.tar")))
	c.run("n2", "docker", "run", "--detach", "--name", "old", "--network", "host", "--user", "ann", "--env", "WHO=old", shellImage, "-c", idling)
	service := func(name string) string {
		return fmt.Sprintf("  %s: {image: %q, network_mode: host, command: [-c, %q], environment: {WHO: %[1]s}}\n", name, shellImage, idling)
	}
	c.must(os.WriteFile(filepath.Join(c.Dir(), "compose.yaml"), []byte("services:\n"+service("app")+service("db")), 0o644))
	c.apply(fmt.Sprintf("name: box\nimage: %s\ncommand: [/bin/sh, -c, %q]\nmode: replicated\nreplicas: 2\ncandidates: [n1, n2]\nenv: {KEPT: kept, WHO: box}\n", shellImage, idling) +
		"---\nname: shop\ncompose: /lab/compose.yaml\ncandidates: [n1, n3]\n" +
		"---\nname: old\nadopt: old\ncandidates: [n2, n3]\n")
	for _, name := range []string{"box", "shop", "old"} {
		c.awaitSettled(name)
	}
}

// execIn is the command line that runs a script in box on a node.
func execIn(node, script string, flags ...string) []string {
	return slices.Concat([]string{"incumbent", "exec", "box", "--node", node}, flags, []string{"--", "sh", "-c", script})
}

func (c *cluster) exits(want int, host string, argv []string, words ...string) {
	c.t.Helper()
	out, status := c.try(host, "", argv...)
	if status != want {
		c.t.Errorf("%q exited with %d, not %d:\n%s", argv, status, want, out)
	}
	c.saysAll(out, words...)
}

func (c *cluster) execHasItsSettings(node string) {
	var stdout, stderr bytes.Buffer
	script := `echo $INCUMBENT_NODE $KEPT $WHO $OWN $(pwd) $(id -u) $(id -G) $(cat); echo apart >&2; test -t 0 || exit 7`
	cmd := c.host("ctl").Command(c.ctx(), execIn(node, script, "-u", "ann", "-w", "/tmp", "-e", "WHO=a,b=c", "-e", "OWN")...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.Env = strings.NewReader("input"), &stdout, &stderr, append(cmd.Env, "OWN=hunter2")
	_ = cmd.Run()
	if want := node + " kept a,b=c hunter2 /tmp 70 71 50 input\n"; cmd.ProcessState.ExitCode() != 7 || stdout.String() != want || stderr.String() != "apart\n" {
		c.t.Errorf("%v with %q and %q, want 7 with %q", cmd.ProcessState, &stdout, &stderr, want)
	}
	c.exits(127, "ctl", []string{"incumbent", "exec", "box", "--node", node, "--", "mysql -phunter2"}, "no program")
	c.exits(126, "ctl", execIn(node, "true", "-w", "/nowhere"), "/nowhere")
	c.exits(125, "ctl", execIn(node, "true", "-u", "bob"), "no user")
}

// lasting is a command that has started, and will not end by itself.
type lasting struct {
	*lab.Cmd
	stderr bytes.Buffer
	// pids are those of its shell's two children, as the machine sees them.
	pids []int
}

// startLasting leaves its input open. Argv is all that comes before the script.
func (c *cluster) startLasting(host string, argv ...string) *lasting {
	c.t.Helper()
	mark := fmt.Sprint(1e6 + rand.IntN(1e6))
	l := &lasting{Cmd: c.host(host).Command(c.ctx(), append(argv, "--", "sh", "-c", `trap "" HUP TERM; sleep `+mark+` | sleep `+mark+`; true`)...)}
	l.Stderr = &l.stderr
	_, err := l.StdinPipe()
	c.must(err)
	c.must(l.Start())
	l.pids = c.awaitProcesses(2, "sleep\x00"+mark+"\x00")
	return l
}

// awaitProcesses looks from outside for so many processes whose command lines begin in a way.
func (c *cluster) awaitProcesses(count int, begin string) (pids []int) {
	c.t.Helper()
	labtest.Await(c.t, fmt.Sprintf("%d of %q", count, begin), func() error {
		pids = nil
		all, err := filepath.Glob("/proc/[0-9]*/cmdline")
		c.must(err)
		for _, file := range all {
			if line, _ := os.ReadFile(file); strings.HasPrefix(string(line), begin) {
				pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(file)))
				pids = append(pids, pid)
			}
		}
		if len(pids) != count {
			return fmt.Errorf("there are %v", pids)
		}
		return nil
	})
	return pids
}

func (l *lasting) lives() bool {
	return slices.ContainsFunc(l.pids, func(pid int) bool {
		line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		return len(line) > 0
	})
}

func (c *cluster) awaitDeath(l *lasting) {
	c.t.Helper()
	labtest.Await(c.t, "the command's processes to end", func() error {
		if l.lives() {
			return fmt.Errorf("one of %v runs", l.pids)
		}
		return nil
	})
}

// wasCut checks that the caller was told, and that nothing is left of the command.
func (c *cluster) wasCut(l *lasting, words ...string) {
	c.t.Helper()
	if _ = l.Wait(); l.ProcessState.ExitCode() != 125 {
		c.t.Errorf("%v: %s", l.ProcessState, &l.stderr)
	}
	c.saysAll(l.stderr.String(), words...)
	c.awaitDeath(l)
}

func (c *cluster) execEndsWithItsCaller(node string) {
	l := c.startLasting("ctl", "incumbent", "exec", "box", "--node", node)
	if in, err := cgroup.Of(l.pids[0]); err != nil || !strings.Contains(in, "host."+node+"/") || !strings.Contains(in, "box") {
		c.t.Errorf("the command is in the cgroup %s (%v)", in, err)
	}
	c.must(l.Cancel())
	_ = l.Wait()
	c.awaitDeath(l)
}

// execWaitsForASlowReader has more output than the way to the caller holds, so some is still in the shim when the command exits.
func (c *cluster) execWaitsForASlowReader(node string) {
	const pause = 2500 * time.Millisecond // Runtimes wait 2 s for a command's last output.
	cmd := c.host("ctl").Command(c.ctx(), execIn(node, "cat /dev/zero & sleep 0.3; kill $!; wait; head -c 135000 /dev/zero >&2; echo end >&2")...)
	stdout, err := cmd.StdoutPipe()
	c.must(err)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	c.must(cmd.Start())
	_, err = stdout.Read(make([]byte, 1))
	c.must(err)
	time.Sleep(pause)
	_, err = io.Copy(io.Discard, stdout)
	c.must(err)
	if err := cmd.Wait(); err != nil || strings.Count(stderr.String(), "\x00") != 135000 || !strings.HasSuffix(stderr.String(), "end\n") {
		c.t.Errorf("%v, with %d bytes on standard error", err, stderr.Len())
	}
}

func (c *cluster) execIsExact() {
	const size, room = 100 << 20, 40 << 20
	for _, node := range []string{"n1", "n2"} {
		before := map[string]int{"ctl": c.peakMemory("ctl"), node: c.peakMemory(node)}
		sent, got := sha256.New(), sha256.New()
		cmd := c.host("ctl").Command(c.ctx(), execIn(node, "cat")...)
		cmd.Stdin, cmd.Stdout = io.TeeReader(io.LimitReader(rand.NewChaCha8([32]byte{}), size), sent), got
		began := time.Now()
		c.must(cmd.Run())
		if c.t.Logf("%d MiB went through %s in %v", size>>20, node, time.Since(began)); !bytes.Equal(sent.Sum(nil), got.Sum(nil)) {
			c.t.Errorf("%s changed the bytes", node)
		}
		for host, was := range before {
			if grown := c.peakMemory(host) - was; grown > room {
				c.t.Errorf("the daemon on %s grew by %d MiB", host, grown>>20)
			}
		}
	}
	c.exits(125, "ctl", []string{"sh", "-c", "incumbent exec box -- cat /dev/zero >/dev/full"}, "no space")
}

// execKeepsQueuesShort times small requests, which wait in the same queue as a heartbeat does.
func (c *cluster) execKeepsQueuesShort() {
	c.must(c.host("n2").Throttle(slowNetwork))
	// Like the usual CUBIC, and unlike BBR, it fills any queue that it finds.
	c.run("ctl", "sh", "-c", "echo reno >/proc/sys/net/ipv4/tcp_congestion_control")
	cmd := c.host("ctl").Command(c.ctx(), execIn("n2", "cat >/dev/null")...)
	cmd.Stdin = bytes.NewReader(make([]byte, 2*slowNetwork))
	ended := make(chan error, 1)
	go func() { ended <- cmd.Run() }()
	var slowest time.Duration
	for ; len(ended) == 0; time.Sleep(50 * time.Millisecond) {
		began := time.Now()
		conn, err := c.host("n2").Dial(c.ctx(), "tcp", c.host("edge").Addr().String()+":7442")
		c.must(err)
		slowest = max(slowest, time.Since(began))
		c.must(conn.Close())
	}
	c.must(<-ended)
	if c.t.Logf("the slowest round trip took %v", slowest); slowest > 600*time.Millisecond {
		c.t.Errorf("a packet waited %v behind the input", slowest)
	}
}

func (c *cluster) execIsBounded() {
	var open []*api.Exec
	for range 17 {
		exec, err := c.api("ctl").OpenExec(c.ctx(), "box", api.ExecRequest{Node: "n1", Command: []string{"id"}})
		c.must(err)
		open = append(open, exec)
	}
	ended := make(chan error, len(open))
	for _, exec := range open {
		go func() {
			_, err := exec.Run(c.t.Context(), stream.Stdio{Stdout: io.Discard, Stderr: io.Discard})
			ended <- err
		}()
	}
	codes := map[api.Code]int{}
	for range open {
		codes[api.CodeOf(<-ended)]++
	}
	if len(codes) != 2 || codes[""] == 0 || codes[api.CodeRateLimited] == 0 {
		c.t.Errorf("the commands ended with %v", codes)
	}
}

func (c *cluster) peakMemory(host string) (size int) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", c.host(host).PID(lab.ServiceDaemon)))
	c.must(err)
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	_, err = fmt.Sscan(rest, &size)
	c.must(err)
	return size << 10
}

func (c *cluster) execFindsItsTarget() {
	who := []string{"--", "sh", "-c", "echo $WHO $(id -u)"}
	c.exits(0, "ctl", append(strings.Fields("incumbent exec shop --service db"), who...), "db 0")
	c.exits(0, "ctl", append(strings.Fields("incumbent exec old -it"), who...), "old 70")
	c.exits(0, "ctl", append(strings.Fields("incumbent exec old -u root"), who...), "old 0")
	c.exits(125, "ctl", append(strings.Fields("incumbent exec shop"), who...), "--service with one of: app, db")
	c.exits(125, "ctl", execIn("n3", "true"), "does not hold box")
	c.exits(2, "ctl", strings.Fields("incumbent exec shop db -- id"), "--service")
	c.exits(2, "ctl", strings.Fields("incumbent exec box id -u 0"), "put --")
	for _, host := range []string{"n1", "n2"} { // At least one of them does not lead.
		c.exits(0, host, execIn("n1", "echo $INCUMBENT_NODE"), "n1")
		c.saysAll(c.incumbent("events", "box", "--json"), api.RootOn(host))
	}
}

func (c *cluster) execNeedsAnAdmin() {
	for name, flags := range map[string]string{"admin": "--admin", "reader": ""} {
		c.run("ctl", "sh", "-c", fmt.Sprintf("incumbent api-token create %s %s >/lab/%[1]s.json", name, flags))
	}
	execs := func() (all []api.Event) {
		var events []api.Event
		text := c.incumbent("events", "box", "--json")
		if c.must(json.Unmarshal([]byte(text), &events)); strings.Contains(text, "hunter2") {
			c.t.Errorf("an event has an argument or a variable:\n%s", text)
		}
		return slices.DeleteFunc(events, func(e api.Event) bool { return e.Type != api.EventExec || strings.HasPrefix(e.Caller, "root") })
	}
	admin, through := "--credentials=/lab/admin.json", "--socket="+api.DefaultSocket
	c.exits(125, "n3", execIn("n1", "true"), "not_controller")
	c.exits(125, "client", execIn("n1", "true", "--credentials=/lab/reader.json"), "read-only")
	c.exits(0, "n3", execIn("n2", "echo hunter2", admin, through, "-e", "A=hunter2"), "hunter2")
	l := c.startLasting("client", "incumbent", "exec", "box", "--node", "n1", admin)
	c.incumbent("api-token", "rm", "admin")
	c.wasCut(l, "was cut")
	c.exits(125, "client", execIn("n1", "true", admin), "unauthorized")
	var got []string
	for _, e := range execs() {
		got = append(got, e.Caller+": "+e.Message)
	}
	if want := []string{`API token admin: exec of "sh" in box on n2`, `API token admin: exec of "sh" in box on n1`}; !slices.Equal(got, want) {
		c.t.Errorf("the events are %q", got)
	}
	for _, host := range []string{"ctl", "n1", "n2"} {
		if strings.Contains(c.host(host).Log(lab.ServiceDaemon), "hunter2") {
			c.t.Errorf("the log of %s has an argument or a variable", host)
		}
	}
}

// execEndsWithAHandover also starts a command that was allowed before the move, so that only the former holder can refuse it.
func (c *cluster) execEndsWithAHandover() {
	from, to := c.status("ctl", "shop").Lease.Holders[0].HolderNodeID, "n3"
	if from == to {
		to = "n1"
	}
	l := c.startLasting("ctl", "incumbent", "exec", "shop", "--service", "db")
	late, err := c.api("ctl").OpenExec(c.ctx(), "shop", api.ExecRequest{Service: "db", Command: []string{"id"}})
	c.must(err)
	c.incumbent("move", "shop", "--to", to)
	c.wasCut(l, "cut off", from+" no longer keeps its copy")
	var out bytes.Buffer
	if _, err := late.Run(c.ctx(), stream.Stdio{Stdout: &out, Stderr: &out}); out.Len() > 0 || !strings.Contains(fmt.Sprint(err), "under a live lease") {
		c.t.Errorf("the former holder answered %q, %v", &out, err)
	}
}

// execEndsWithItsDaemon also shows that half of an input is not taken for the whole.
func (c *cluster) execEndsWithItsDaemon() {
	l := c.startLasting("ctl", "incumbent", "exec", "box", "--node", "n2")
	reader := &lasting{Cmd: c.host("ctl").Command(c.ctx(), execIn("n2", "cat - /dev/null /dev/null; : >/tmp/whole")...)}
	reader.Stderr = &reader.stderr
	_, err := reader.StdinPipe()
	c.must(err)
	c.must(reader.Start())
	reader.pids = c.awaitProcesses(1, "cat\x00-\x00/dev/null\x00/dev/null\x00")
	c.signal("n2", syscall.SIGKILL, lab.ServiceDaemon)
	c.wasCut(l, "was cut", "outcome_unknown")
	c.wasCut(reader, "was cut")
	c.awaitSettled("box")
	c.exits(1, "ctl", execIn("n2", "test -e /tmp/whole"))
}

// execDiesAtTheDeadline stops the holder's daemon, so that only the fences can end the command.
func (c *cluster) execDiesAtTheDeadline() {
	first := c.status("ctl", "shop").Lease.Holders[0].HolderNodeID
	l := c.startLasting("ctl", "incumbent", "exec", "shop", "--service", "app")
	late, err := c.api("ctl").OpenExec(c.ctx(), "shop", api.ExecRequest{Service: "app", Command: []string{"id"}})
	c.must(err)
	c.signal(first, syscall.SIGSTOP, lab.ServiceDaemon)
	c.awaitStatus("ctl", "shop", "a takeover", func(s api.PolicyStatus) bool {
		return slices.ContainsFunc(s.Lease.Holders, func(h api.Holder) bool { return h.HolderNodeID != first })
	})
	if l.lives() {
		c.t.Error("the command outlived the lease")
	}
	c.signal(first, syscall.SIGCONT, lab.ServiceDaemon)
	var out bytes.Buffer
	if _, err := late.Run(c.ctx(), stream.Stdio{Stdout: &out, Stderr: &out}); out.Len() > 0 || err == nil {
		c.t.Errorf("with its lease over, the node answered %q, %v", &out, err)
	}
	c.wasCut(l, "outcome_unknown")
}
