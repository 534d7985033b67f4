package plan_test

import (
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
)

func TestATakeoverIsLoggedThoughItsHolderDiedBeforeTheControllerCameBack(t *testing.T) {
	w := newWorld(t, "ctl:controller+relay", "n1", "n2", "n3", "n4", "n5")
	w.deploy()
	w.p = nil
	w.kill("n1")
	w.runsOn("n2", time.Minute)
	w.run(time.Minute)
	w.kill("n2")
	w.runsOn("n3", time.Minute)
	w.run(time.Minute)
	w.crashy = true
	w.startController()
	w.run(10 * time.Minute)
	equal(t, "takeovers", w.takeovers(), []string{"lease_failover n2>n3", "lease_failover n1>n2"})
}

func TestALeaseThatAProvisionalCopyWinsIsNoHandoff(t *testing.T) {
	for _, c := range []struct {
		lost []string
		want string
	}{
		{[]string{"n2", "n3"}, "lease_reacquired n1>n1"},
		{[]string{"n1", "n3"}, "lease_failover n1>n2"},
	} {
		w := usual(t)
		w.deploy(routed, func(p *api.Policy) { p.PartitionMode = api.PartitionAvailable })
		for _, name := range c.lost {
			w.kill(name)
		}
		w.run(30 * time.Second)
		w.undisturbed(func() {
			w.boot("n3")
			w.run(time.Minute)
		})
		equal(t, "takeovers", w.takeovers(), []string{c.want})
	}
}
