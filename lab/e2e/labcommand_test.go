package e2e

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/labtest"
)

const commandLab = "go-test-command"

// labCommand is incumbent-lab as a user runs it.
type labCommand struct {
	t       *testing.T
	program string
}

func newLabCommand(t *testing.T) labCommand {
	labtest.Lock(t)
	l := labCommand{t, labtest.Programs(t, lab.Programs...)["incumbent-lab"]}
	l.expect(0, "", "down")
	t.Cleanup(func() { l.expect(0, "", "down") })
	return l
}

func (l labCommand) command(args ...string) *exec.Cmd {
	cmd := exec.Command(l.program, args...)
	cmd.Env = append(os.Environ(), "INCUMBENT_LAB="+commandLab)
	return cmd
}

func (l labCommand) expect(status int, stdin string, args ...string) string {
	l.t.Helper()
	cmd := l.command(args...)
	cmd.Stdin = strings.NewReader(stdin)
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != status {
		l.t.Fatalf("incumbent-lab %v: %v, want status %d:\n%s", args, err, status, out)
	}
	return strings.TrimSpace(string(out))
}

func (l labCommand) expectNothingLeft() {
	l.t.Helper()
	for _, pattern := range []string{lab.Home + "/", "/sys/fs/cgroup/*.", "/sys/fs/cgroup/unified/*."} {
		if left, _ := filepath.Glob(pattern + commandLab); len(left) > 0 {
			l.t.Errorf("left behind: %v", left)
		}
	}
	if mounts, err := os.ReadFile("/proc/self/mounts"); err != nil || bytes.Contains(mounts, []byte(commandLab)) {
		l.t.Errorf("mounts are left behind, or unknown: %v", err)
	}
}

func TestLabCommands(t *testing.T) {
	l := newLabCommand(t)
	l.expect(1, "", "dir")
	l.expect(2, "", "up", "--hosts", "0")
	for flag, says := range map[string]string{"--hosts=x": "--hosts takes a whole number", "--controllers=99999999999999999999": "takes a smaller number"} {
		if out := l.expect(2, "", "up", flag); !strings.Contains(out, says) {
			t.Errorf("%s gave %q", flag, out)
		}
	}
	l.expect(2, "", "demo", "--timing", "quick")
	l.expect(2, "", "up", "--runtime", "podman")
	if said, page := l.expect(0, "", "up", "--hosts", "2"), l.expect(0, "", "page"); !strings.HasSuffix(said, "Watch it at "+page) {
		t.Errorf("up printed %q, and page %q", said, page)
	} else if out, err := exec.Command("curl", "--silent", "--noproxy", "*", page).Output(); !bytes.Contains(out, []byte("<title>Incumbent")) {
		t.Errorf("%s gave %q, %v", page, out, err)
	}
	l.expect(1, "", "up")

	if out := l.expect(7, "typed", "exec", "client", "--", "sh", "-c", "cat; hostname; exit 7"); out != "typedclient" {
		t.Errorf("exec printed %q", out)
	}
	l.expect(1, "", "exec", "n3", "--", "true")
	l.expect(2, "", "exec", "n1", "--")
	l.expect(2, "", "signal", "n1", "daemon", "SIGWHAT")
	l.expect(1, "", "signal", "n1", "dockerd", "STOP")

	archive := filepath.Join(t.TempDir(), "image.tar")
	l.expect(0, "", "image", archive)
	l.expect(0, "", "load", archive)
	l.expect(0, policy("web"), "exec", "ctl", "--", "incumbent", "apply", "--wait", "-f", "-")
	opened, err := lab.Open(commandLab)
	labtest.Must(t, err)
	c := &cluster{Lab: opened, t: t, Judge: labtest.NewJudge(t, l.expect(0, "", "dir"), labtest.Patience)}
	first := c.awaitCopy("web", 0)

	l.expect(0, "", "signal", first.Node, "daemon", "kill")
	l.expect(0, "", "cut", first.Node, "edge")
	c.Keeps(first, outlast)
	l.expect(0, "", "isolate", first.Node)
	second := c.AwaitTakeover(first)
	l.expect(0, "", "heal", first.Node)
	l.expect(0, "", "kill", second.Node)
	l.expect(1, "", "exec", second.Node, "--", "true")
	c.AwaitTakeover(second)
	l.expect(0, "", "boot", second.Node)
	l.expect(1, "", "boot", second.Node)
	l.expect(0, "", "freeze", "client")
	l.expect(1, "", "exec", "client", "--", "true")
	l.expect(0, "", "thaw", "client")
	l.expect(0, "", "exec", "client", "--", "true")
	c.judge()

	l.expect(0, "", "freeze", first.Node)
	l.expect(0, "", "down")
	l.expectNothingLeft()
}

func TestLabWithThreeControllers(t *testing.T) {
	l := newLabCommand(t)
	l.expect(2, "", "up", "--controllers", "0")
	l.expect(2, "", "up", "--controllers", "3", "--hosts", "1")
	l.expect(0, "", "up", "--controllers", "3", "--hosts", "2")
	l.expect(0, "", "kill", "ctl")
	l.expect(0, "value", "exec", "n2", "--", "incumbent", "secret", "set", "db")
	opened, err := lab.Open(commandLab)
	labtest.Must(t, err)
	_, err = opened.JoinToken(t.Context())
	labtest.Must(t, err)
}

func TestLabDownAfterACrashedUp(t *testing.T) {
	l := newLabCommand(t)
	up := l.command("up")
	labtest.Must(t, up.Start())
	labtest.Await(t, "a host to be booting", func() error {
		_, err := os.Stat(filepath.Join(lab.Home, commandLab, "hosts/n1/root/var/log/init.log"))
		return err
	})
	labtest.Must(t, up.Process.Kill())
	_ = up.Wait()
	labtest.Must(t, os.Truncate(filepath.Join(lab.Home, commandLab, "lab.json"), 10))
	l.expect(0, "", "down")
	l.expectNothingLeft()
}

func TestDemo(t *testing.T) {
	l := newLabCommand(t)
	out := l.expect(0, "", "demo")
	t.Log(out)
	if !regexp.MustCompile(`gap +[1-9]\d*\.\d+ s.*\n +overlap +0\.000 s`).MatchString(out) {
		t.Error("the demo shows no gap and overlap")
	}
	l.expectNothingLeft()
}
