package model

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const (
	leaseModel  = "lease.pml"
	inSyncModel = "insync.pml"
)

// quick has two nodes that claim with any ballots, one of which raises its own,
// and a voter that saves late and restarts. The model tag adds larger worlds.
const quick = "-DHOLDINGS=2 -DTOP=3 -DRAISING=1 -DRESTARTING=1"

// pair has a mirror's holder, and one more holding by either node.
const pair = "-DTOKENS=2"

// lostWrite checks that property alone.
var lostWrite = outcome{" -DCHECK=EVERY_WRITE", `assertion violated disk\[.*\]\.complete`}

// twoCopies checks that property alone.
var twoCopies = outcome{" -DCHECK=ONE_COPY", `assertion violated.*<=1`}

// outcome is what Spin must report, and the flags that it takes.
type outcome struct{ flags, report string }

func TestThePromiseHoldsInASmallWorld(t *testing.T) { expectNoError(t, leaseModel, "-O0", quick) }

func TestASmallWorldShowsABrokenRule(t *testing.T) {
	expect(t, leaseModel, quick+" -DBREAK=HOLD_AFTER_RESTART", twoCopies)
}

func TestNoWriteIsLostInASmallWorld(t *testing.T) { expectNoError(t, inSyncModel, "-O0", pair) }

func TestASmallWorldShowsALostWrite(t *testing.T) {
	expect(t, inSyncModel, pair+" -DBREAK=NEEDS_THE_DISKS_WORD", lostWrite)
}

func expectNoError(t *testing.T, file, optimize, world string) {
	t.Parallel()
	out := verify(t, file, optimize, world)
	if !strings.Contains(out, "errors: 0\n") || regexp.MustCompile(`not completed|too small|out of memory`).MatchString(out) {
		t.Fatal(out)
	}
	t.Log(regexp.MustCompile(`\S+ states, stored`).FindString(out))
}

func expect(t *testing.T, file, world string, want outcome) {
	t.Parallel()
	if out := verify(t, file, "-O0", world+want.flags); !regexp.MustCompile(want.report).MatchString(out) {
		t.Fatalf("want %s:\n%s", want.report, out)
	}
}

// verify returns Spin's report.
func verify(t *testing.T, file, optimize, flags string) string {
	t.Helper()
	// Read here, so that the test cache sees the model change.
	model, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, file), model, 0o600); err != nil {
		t.Fatal(err)
	}
	var out []byte
	for _, argv := range [][]string{
		append(append([]string{"spin", "-a"}, strings.Fields(flags)...), file),
		{"gcc", optimize, "-w", "-DSAFETY", "-DNOREDUCE", "-DNOFAIR", "-DMEMLIM=2000", "-o", "pan", "pan.c"},
		{"./pan", "-n", "-w22"},
	} {
		cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
		cmd.Dir = dir
		if out, err = cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v: %v: %s", argv, err, out)
		}
	}
	return string(out)
}
