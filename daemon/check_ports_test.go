package daemon

import (
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/workload/runtimes"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

func TestTwoMappingsOfOnePortAreToldOnlyUnderContainerd(t *testing.T) {
	needs := map[*cluster.Manifest][]api.HostPort{}
	for name, port := range map[string]int{"a": 80, "b": 80, "c": 81} {
		needs[&cluster.Manifest{Policy: api.Policy{Name: name}}] = []api.HostPort{{Protocol: api.ProtocolTCP, Port: port, Published: true}}
	}
	for runtime, want := range map[string]int{runtimes.Containerd: 2, runtimes.Docker: 0} {
		n := &node{}
		n.config.Runtime = runtime
		if got := n.mappedTwice(needs); len(got) != want || got["c"].err != nil {
			t.Errorf("%s: got %v", runtime, got)
		}
	}
}
