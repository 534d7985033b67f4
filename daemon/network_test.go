package daemon

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/labtest"
)

func TestFiveHundredSlotsOverIPv6WithASmallMTUAndNoFragments(t *testing.T) {
	const slots = 500
	labtest.Require(t)
	self, err := os.Executable()
	must(t, err)
	spec := lab.Spec{Hosts: []lab.HostSpec{{Name: "ctl"}}, Programs: labtest.Programs(t, "incumbentd"), IPv6Only: true, MTU: 1280}
	spec.Programs[filepath.Base(self)] = self
	for _, name := range runnerNames {
		spec.Hosts = append(spec.Hosts, lab.HostSpec{Name: name})
	}
	l := labtest.Up(t, spec)
	must(t, l.Impair(lab.Fault{Fragments: true, Loss: 100}))
	host := func(name string) *lab.Host {
		h, err := l.Host(name)
		must(t, err)
		return h
	}
	c := form(t, slots, func(node string, argv ...string) launch {
		argv[0] = filepath.Base(argv[0])
		cmd := host(node).Command(t.Context(), argv...)
		return launch{Cmd: cmd.Cmd, start: cmd.Start, address: host(node).Addr()}
	})

	timing, _ := api.NamedTiming(api.TimingDefault)
	before := c.copies()
	time.Sleep(cluster.LeaseTiming(timing).Hold())
	if events := c.copies().events; events != slots {
		t.Fatalf("%d starts and stops for %d slots, with no fault", events, slots)
	}

	// The slots of one node are claimed all at once, and no other slot stirs.
	dead := runnerNames[0]
	must(t, host(dead).Kill())
	if events := c.await(slots, dead).events - slots; events == 0 || events != before.on[dead] {
		t.Errorf("%d starts and stops, for the %d slots of %s", events, before.on[dead], dead)
	}
	for _, h := range l.Hosts() {
		if !h.Running() {
			continue
		}
		// Retries could hide a message that is too long.
		made, err := h.Run(t.Context(), "awk", `$1 == "Ip6FragCreates" {printf $2}`, "/proc/net/snmp6")
		if err != nil || made != "0" {
			t.Errorf("%s made %s fragments (%v)", h.Name, made, err)
		}
	}
}
