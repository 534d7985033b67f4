package sim

import (
	"crypto/sha256"
	"flag"
	"strings"
	"testing"
)

var failingSeeds = flag.Int("failing-seeds", 1, "how many failing seeds to gather before stopping")

func TestSeeds(t *testing.T) {
	const seeds = 10_000
	stats, failures := RunRange(0, seeds, 1, *failingSeeds)
	for _, f := range failures {
		t.Errorf("seed %d: %v\nreplay it with: go run ./sim/soak -trace %d", f.Seed, f.Violation, f.Seed)
	}
	if t.Failed() {
		return
	}
	// Seeds that reach nothing would pass any checker.
	for counter, n := range stats {
		if n < seeds/500 {
			t.Errorf("%d seeds have only %d %v", seeds, n, Counter(counter))
		}
	}
	t.Logf("%d seeds:\n%v", seeds, stats)
}

// A change to the protocol can send a seed another way, so each bug of the
// product also has a scene of its own.
func TestSeedsThatOnceFailed(t *testing.T) {
	for seed, story := range map[uint64]string{
		4050:   "a restored controller suspects the copy that it then names",
		34922:  "a freeze comes between the decision to start and the start",
		55366:  "a voter returns with the hold of a holding whose release it missed",
		107131: "the incoming voters wait for a raise that waits for them",
		155628: "a mirror's creator leaves, and outside leases the slot stays with its peer",
		590634: "both nodes of a mirror are confirmed down and left out, and the policy is remade",
		841423: "a third node is forced, and the former pair stay connected to each other",
		188430: "a restore takes a mirror that was rolled back for one that was used",
		110161: "the watchdog stalls twice between two looks of the daemon",
		131334: "a woken host learns of its freeze while it cannot write the deadline",
		133268: "one piece of evidence spans two freezes",
		146707: "a probe fails and passes again during a pause",
		156475: "a closing manifest names one node for two slots",
		270325: "a policy enters leases while its copy is on a barred node",
		401949: "a start fails after the one before it has landed late",
		411925: "a legacy copy wins a lease unseen, and the policy closes again",
		484425: "a legacy copy can be neither given a deadline nor killed",
		644721: "a start lands after a write of the deadline has failed",
	} {
		if v := Run(seed, nil).Violation; v != nil {
			t.Errorf("seed %d, in which %s: %v", seed, story, v)
		}
	}
}

func TestSeedReplaysExactly(t *testing.T) {
	seen := map[string]bool{}
	for seed := range uint64(2*PlannedEvery + 1) {
		first, second := sha256.New(), sha256.New()
		traced, _, silent := Run(seed, first), Run(seed, second), Run(seed, nil)
		sum := string(first.Sum(nil))
		switch {
		case sum != string(second.Sum(nil)):
			t.Errorf("seed %d has two traces", seed)
		case traced.Stats != silent.Stats:
			t.Errorf("tracing changes seed %d from\n%vto\n%v", seed, silent.Stats, traced.Stats)
		case seen[sum]:
			t.Errorf("seed %d repeats an earlier one", seed)
		}
		seen[sum] = true
	}
}

func TestTraceTellsTheStory(t *testing.T) {
	var trace strings.Builder
	for seed := range uint64(10) {
		Run(seed, &trace)
	}
	for _, line := range []string{"FAULT ", "<- n1 claim p1/0", "saved=true", "COPY STARTS with token", "COPY GONE", "the world heals"} {
		if !strings.Contains(trace.String(), line) {
			t.Errorf("no line has %q", line)
		}
	}
}
