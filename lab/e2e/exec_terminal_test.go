package e2e

import (
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/labtest"
)

// terminal is a command line on ctl, with a pseudo-terminal of 31 rows and 97 columns.
type terminal struct {
	*lab.Cmd
	c           *cluster
	keys, inner *os.File
	before      unix.Termios
}

func (c *cluster) inTerminal(argv ...string) *terminal {
	keys, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	c.must(err)
	raw, err := keys.SyscallConn()
	c.must(err)
	var number int
	c.must(raw.Control(func(fd uintptr) {
		c.must(unix.IoctlSetPointerInt(int(fd), unix.TIOCSPTLCK, 0))
		number, err = unix.IoctlGetInt(int(fd), unix.TIOCGPTN)
	}))
	c.must(err)
	inner, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	c.must(err)
	c.t.Cleanup(func() { _, _ = keys.Close(), inner.Close() })
	t := &terminal{Cmd: c.host("ctl").Command(c.ctx(), argv...), c: c, keys: keys, inner: inner}
	t.before = t.modes()
	t.resize(31, 97)
	t.Stdin, t.Stdout, t.Stderr, t.SysProcAttr = inner, inner, inner, &syscall.SysProcAttr{Setsid: true, Setctty: true}
	c.must(t.Start())
	return t
}

func (t *terminal) modes() unix.Termios {
	modes, err := unix.IoctlGetTermios(int(t.inner.Fd()), unix.TCGETS)
	t.c.must(err)
	return *modes
}

func (t *terminal) resize(rows, columns uint16) {
	t.c.must(unix.IoctlSetWinsize(int(t.inner.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: columns}))
}

func (t *terminal) shows(text string) {
	t.c.t.Helper()
	t.c.must(t.keys.SetReadDeadline(time.Now().Add(labtest.Patience)))
	var seen strings.Builder
	for !strings.Contains(seen.String(), text) {
		if _, err := io.CopyN(&seen, t.keys, 1); err != nil {
			t.c.t.Fatalf("the terminal shows %q, and not %q: %v", &seen, text, err)
		}
	}
}

func (t *terminal) endsWith(status int) {
	t.c.t.Helper()
	if _ = t.Wait(); t.ProcessState.ExitCode() != status || t.modes() != t.before {
		t.c.t.Errorf("%v, want %d; the terminal had %+v and has %+v", t.ProcessState, status, t.before, t.modes())
	}
}

func (c *cluster) execHasATerminal(node string) {
	t := c.inTerminal(execIn(node, `trap "stty size" WINCH; trap "exit 9" INT; stty size; while :; do sleep 0.05; done`)...)
	t.shows("31 97")
	t.resize(40, 120)
	t.shows("40 120")
	_, err := t.keys.WriteString("\x03")
	c.must(err)
	t.endsWith(9)

	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGHUP} {
		argv := execIn(node, fmt.Sprintf("echo %s $TERM; cat", c.t.TempDir()))
		t = c.inTerminal(argv...)
		t.shows("xterm")
		c.must(syscall.Kill(c.awaitProcesses(1, strings.Join(argv, "\x00"))[0], signal))
		t.endsWith(125)
	}
	c.inTerminal(execIn(node, "test -t 1", "-T")...).endsWith(1)
}
