package workload_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/agent"
	"github.com/incumbent-ha/incumbent/internal/output"
	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/lab/testapp"
)

func (n *node) output(q output.Query) output.Page {
	n.t.Helper()
	page, err := n.Output(n.ctx, n.name, q)
	labtest.Must(n.t, err)
	return page
}

// readUntil follows from a cursor, which it moves, until the text ends as given.
func (n *node) readUntil(c *output.Cursor, end string) (text string) {
	n.t.Helper()
	labtest.Await(n.t, "the output to end in "+strings.TrimSpace(end), func() error {
		for more := true; more; {
			page := n.output(output.Query{Cursor: c, Follow: true})
			text, *c, more = text+string(page.Text()), *page.Cursor, page.More
		}
		if !strings.HasSuffix(text, end) {
			return fmt.Errorf("it ends in %q", text[max(0, len(text)-99):])
		}
		return nil
	})
	return text
}

func outputOutlivesRotationAndRollback(t *testing.T, n *node) {
	good, bad := n.manifest(api.Policy{Ready: httpProbe}), n.manifest(api.Policy{Ready: httpProbe, Env: map[string]string{"BAD": "1"}})
	n.DropOutput(n.name)
	n.output(output.Query{Previous: true}) // This waits for the removal of what other tests have left.
	n.start(good).next(agent.Ready)
	c := &output.Cursor{}
	n.readUntil(c, "\n")
	stdout, err := os.OpenFile("/proc/"+n.firstPID()+"/fd/1", os.O_WRONLY, 0)
	labtest.Must(t, err)
	defer stdout.Close()
	// Docker rotates at 8 MiB of JSON, which takes six bytes for each of these. It drops what is written much faster.
	for round := range 4 {
		var text string
		for i := range 50 {
			text += fmt.Sprintln(round, i, strings.Repeat("\x01", []int{15_000, 40_000}[i/49]))
		}
		_, err := stdout.WriteString(text + "end\n")
		if labtest.Must(t, err); n.readUntil(c, "end\n") != text+"end\n" {
			t.Fatalf("round %d is not read as it was written", round)
		}
	}
	labtest.Must(t, stdout.Close())

	// The follower is away for a whole rollout and its rollback.
	labtest.Must(t, n.Terminate(n.ctx, n.name))
	n.seal()
	labtest.Must(t, testapp.CrashAtStart.Give(n.dir, "n1"))
	began := time.Now()
	for range 2 {
		n.start(bad).next(agent.Exited)
		n.seal()
		n.output(output.Query{Previous: true}) // This waits for the saving, as a node's pause after a fault does.
	}
	n.prepare(good)
	crashes := "workload: crashing at start, as ordered\n"
	if exit := n.Exit(n.name); exit == nil || exit.Status != testapp.CrashCode {
		t.Errorf("the exit is %+v", exit)
	}
	n.restart()
	failed := n.output(output.Query{Previous: true, Last: 9})
	if text := string(failed.Text()); len(failed.Lines) != 2 || !strings.Contains(text, crashes) || failed.Failure.Exit.Status != testapp.CrashCode {
		t.Errorf("the last failure is %+v: %q", failed.Failure, text)
	} else if at := time.Unix(0, failed.Lines[0].At); at.Before(began) || at.After(time.Now()) {
		t.Errorf("its first line's time is %v", at)
	}
	if text := n.readUntil(c, "\n"); !strings.HasPrefix(text, "workload stopped by SIGTERM\n") || strings.Count(text, "\n") != 5 || strings.Count(text, crashes) != 2 {
		t.Errorf("the follower got %.500q", text)
	}
	labtest.Must(t, n.Remove(n.ctx, n.name))
	if n.output(output.Query{Previous: true}).Failure == nil || len(n.output(output.Query{}).Lines) == 0 {
		t.Error("a node that no longer stands by has lost its output")
	}
}
