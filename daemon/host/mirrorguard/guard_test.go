package mirrorguard

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/daemon/workload/census"
	"github.com/incumbent-ha/incumbent/gate"
)

func TestWritesFailOnlyAfterAWholeGraceWithACause(t *testing.T) {
	type look struct {
		at     time.Duration
		frozen map[string]facts
	}
	db := func(f facts) map[string]facts { return map[string]facts{"db": f} }
	lapsed := db(facts{lapsed: true})
	for name, c := range map[string]struct {
		looks []look
		due   bool
	}{
		"a lapsed copy":               {[]look{{0, lapsed}, {grace, lapsed}}, true},
		"a shutdown":                  {[]look{{0, db(facts{hostStopping: true})}, {grace, db(facts{hostStopping: true})}}, true},
		"a daemon that is stuck":      {[]look{{0, db(facts{daemonStopping: true})}, {grace, db(facts{daemonStopping: true})}}, true},
		"a daemon that is away":       {[]look{{0, db(facts{})}, {time.Hour, db(facts{})}}, false},
		"a daemon that has time left": {[]look{{0, lapsed}, {grace - 1, lapsed}}, false},
		"a restart in a long freeze":  {[]look{{0, db(facts{})}, {time.Hour, db(facts{daemonStopping: true})}}, false},
		"a second freeze":             {[]look{{0, lapsed}, {1, nil}, {grace, lapsed}}, false},
	} {
		var seen stuck
		var due []string
		for _, l := range c.looks {
			seen, due = seen.after(time.Unix(0, 0).Add(l.at), l.frozen)
		}
		if (len(due) > 0) != c.due {
			t.Errorf("%s: due are %q", name, due)
		}
	}
}

func TestNoWriteFailsUnderACopyThatCannotBeKilled(t *testing.T) {
	const policy = "guard-test"
	paths := gate.Paths{Run: t.TempDir(), Cgroup: t.TempDir()}
	g := Guard{Census: census.Census{StateDir: t.TempDir(), Paths: paths}}
	if err := g.FailWrites(policy); err != nil {
		t.Fatalf("with no copy: %v", err)
	}
	// It seems to have processes, and is no cgroup.
	dir := filepath.Join(paths.Cgroup, gate.Parent(policy))
	if err := errors.Join(os.MkdirAll(dir, 0o700), os.WriteFile(filepath.Join(dir, "cgroup.events"), []byte("populated 1\n"), 0o600)); err != nil {
		t.Fatal(err)
	}
	if g.FailWrites(policy) == nil {
		t.Error("its writes were failed")
	}
}
