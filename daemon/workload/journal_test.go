package workload_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/coreos/go-systemd/v22/journal"

	"github.com/incumbent-ha/incumbent/daemon/workload/units"
	"github.com/incumbent-ha/incumbent/internal/output"
	"github.com/incumbent-ha/incumbent/lab/labtest"
)

// journalIsFollowedAcrossItsRotation has a journald of the host's own, which leaves the kernel's log and audit alone.
func journalIsFollowedAcrossItsRotation(t *testing.T, n *node) {
	const journald = "/lib/systemd/systemd-journald"
	if _, err := os.Stat(journald); err != nil {
		t.Skip("this machine has no journald")
	}
	labtest.Must(t, os.MkdirAll("/run/systemd/journald.conf.d", 0o755))
	labtest.Must(t, os.WriteFile("/run/systemd/journald.conf.d/lab.conf", []byte("[Journal]\nStorage=volatile\nReadKMsg=no\nAudit=\n"), 0o644))
	ctx, stop := context.WithCancel(n.ctx)
	daemon := exec.CommandContext(ctx, journald)
	labtest.Must(t, daemon.Start())
	defer func() { stop(); _ = daemon.Wait() }()
	say := func(unit, text string) {
		labtest.Await(t, "the journal", func() error {
			return journal.Send(text, journal.PriInfo, map[string]string{"OBJECT_SYSTEMD_UNIT": unit})
		})
	}
	streams := units.Journals([]string{"web.service", "db.service", "never@.service"})
	c := &output.Cursor{}
	expect := func(want string) {
		t.Helper()
		var text string
		labtest.Await(t, "the units' lines", func() error {
			page, err := output.Next(n.ctx, time.Now(), output.Query{Cursor: c}, streams, nil)
			labtest.Must(t, err)
			if text, c = text+string(page.Text()), page.Cursor; len(text) < len(want) {
				return fmt.Errorf("they are %q", text)
			}
			return nil
		})
		if text != want {
			t.Fatalf("they are %q", text)
		}
	}
	say("web.service", "one")
	say("other.service", "not ours")
	say("db.service", "two\nlines")
	expect("web.service | one\ndb.service | two\ndb.service | lines\n")
	say("web.service", "three")
	n.run("sh", "-c", fmt.Sprintf("kill -USR2 %d", daemon.Process.Pid))
	labtest.Await(t, "the rotation", func() error {
		if files := n.run("find", "/run/log/journal", "-name", "*.journal"); !strings.Contains(files, "@") {
			return fmt.Errorf("the files are %s", files)
		}
		return nil
	})
	say("web.service", "four")
	expect("web.service | three\nweb.service | four\n")
	if last, err := output.Tail(n.ctx, time.Now(), output.Query{Last: 1, Services: []string{"web"}}, streams, 0); string(last.Text()) != "web.service | four\n" {
		t.Errorf("the last line is %q (%v)", last.Text(), err)
	}
}
