package cli

import (
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
)

func TestDoctorFailsTheCheckThatAProblemBelongsTo(t *testing.T) {
	for code, want := range map[api.Code]struct{ check, remedy string }{
		api.CodeWatchdogOutdated: {checkWatchdog, "tries again"},
		api.CodeHostUnfit:        {checkKernel, "it is broken"},
		api.CodePortInUse:        {checkPaths, "it is broken"},
		api.CodeResetUnarmed:     {checkWatchdog, "reset.timeout"},
		api.CodeClockUnreadable:  {checkClocks, "freeze.servePort"},
	} {
		node := api.NodeStatus{
			Name: "n1", Online: true, Leases: true, Version: api.Version, Roles: []api.Role{api.RoleRunner},
			Fences: api.Fences{Watchdog: code != api.CodeHostUnfit}, Warnings: []api.Reason{{Code: code, Message: "it is broken"}},
		}
		for _, c := range examine([]api.NodeStatus{node}) {
			if said := strings.Join(c.Findings, "; "); c.Failed != (c.Name == want.check) || c.Failed && !strings.Contains(said, want.remedy) {
				t.Errorf("%s: got %+v, want only %q to fail, naming %q", code, c, want.check, want.remedy)
			}
			if strings.Contains(c.Remedy, "systemctl start") {
				t.Errorf("%s: the hint is to start a watchdog that runs: %s", code, c.Remedy)
			}
		}
	}
}

func TestDoctorFailsOnlyAHostThatAMirrorNeeds(t *testing.T) {
	hosts := []api.MirrorCheck{{NodeID: "n1", Needed: true}, {NodeID: "n2", Findings: []string{"no module"}}, {NodeID: "n3", Findings: []string{"no module"}}}
	if c := examineMirrorHosts(hosts, true); c.Failed || c.instead != "" || len(c.Findings) != 1 || !strings.Contains(c.Findings[0], "n3, where no policy needs a mirror yet: no module") {
		t.Errorf("got %+v", c)
	}
	if c := examineMirrorHosts(hosts, false); !strings.Contains(c.instead, "none is needed on n2, n3") {
		t.Errorf("got %+v", c)
	}
	hosts[1].Needed = true
	if c := examineMirrorHosts(hosts, false); !c.Failed || c.instead != "" || c.Findings[0] != "n2: no module" {
		t.Errorf("got %+v", c)
	}
}
