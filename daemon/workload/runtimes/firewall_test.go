package runtimes

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

const (
	dockerNAT    = "*nat\n:PREROUTING ACCEPT [0:0]\n:DOCKER - [0:0]\n"
	dockerJump   = "-A PREROUTING -m addrtype --dst-type LOCAL -j DOCKER\n"
	dockerFilter = "*filter\n:FORWARD DROP [0:0]\n:DOCKER - [0:0]\n"
	// Since version 28 the way to the chain is longer.
	dockerForward = "-A FORWARD -j DOCKER-FORWARD\n-A DOCKER-FORWARD -j DOCKER-BRIDGE\n-A DOCKER-BRIDGE -o docker0 -j DOCKER\n"
)

func TestWhatDockersLostRulesCost(t *testing.T) {
	usual, noProxy := dockerHabits{iptables: true}, dockerHabits{iptables: true, noProxy: true}
	const flushed = dockerNAT + dockerJump + dockerFilter
	for name, c := range map[string]struct {
		rules  string
		habits dockerHabits
		// want is for a port on every address, one on loopback, and none.
		want [3]cluster.Severity
	}{
		"intact":                      {flushed + dockerForward, usual, [3]cluster.Severity{}},
		"no iptables":                 {"", dockerHabits{}, [3]cluster.Severity{}},
		"filter flushed":              {flushed, usual, [3]cluster.Severity{cluster.Harmful, cluster.Doubtful, cluster.Doubtful}},
		"filter flushed, and open":    {strings.Replace(flushed, "DROP", "ACCEPT", 1), usual, [3]cluster.Severity{}},
		"the host accepts":            {flushed + "-A FORWARD -i eth0 -j ACCEPT\n", usual, [3]cluster.Severity{}},
		"the host accepts only old":   {flushed + "-A FORWARD -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT\n", usual, [3]cluster.Severity{cluster.Harmful, cluster.Doubtful, cluster.Doubtful}},
		"nat flushed":                 {dockerNAT + dockerFilter + dockerForward, usual, [3]cluster.Severity{cluster.Doubtful, cluster.Doubtful, cluster.Doubtful}},
		"all gone":                    {"", usual, [3]cluster.Severity{cluster.Blocking, cluster.Blocking, cluster.Doubtful}},
		"all gone, and with no proxy": {"", noProxy, [3]cluster.Severity{cluster.Harmful, cluster.Blocking, cluster.Doubtful}},
	} {
		var f firewall
		if d := dockerDamage(parseRules(c.rules), c.habits); d.cause != nil {
			f.found.Store(&d)
		}
		cost := func(network string, ports ...api.Port) cluster.Severity {
			severity, err := f.CheckFirewall(api.Project{Services: []api.Service{{Network: network, Ports: ports}}})
			if (severity == 0) != (err == nil) {
				t.Errorf("%s: the severity is %d, and the error %v", name, severity, err)
			}
			return severity
		}
		got := [3]cluster.Severity{cost(api.NetworkBridge, api.Port{}), cost(api.NetworkBridge, api.Port{HostIP: "127.0.0.1"}), cost(api.NetworkBridge)}
		if got != c.want || cost(api.NetworkHost) != 0 {
			t.Errorf("%s: got %v, want %v, and nothing on the host's network", name, got, c.want)
		}
	}
}

func TestAChangeThatCouldNotBeReadIsReadAgain(t *testing.T) {
	var f firewall
	reads, judged := 0, 0
	read := func(context.Context) (ruleset, error) {
		if reads++; reads == 1 {
			return ruleset{}, errors.New("cannot allocate memory")
		}
		return parseRules(""), nil // They were flushed.
	}
	for range 4 * blindLooks {
		f.lookAt(t.Context(), "7", read, func(_ context.Context, _ ruleset, err error) damage {
			if err == nil {
				judged++
			}
			return damage{}
		})
	}
	if reads != 2 || judged != 1 {
		t.Errorf("the rules were read %d times and judged %d times, want 2 and 1", reads, judged)
	}
}

func FuzzRules(f *testing.F) {
	f.Add(dockerNAT + dockerJump + dockerFilter + dockerForward)
	f.Add("*filter\n-A FORWARD -j A\n-A A -g FORWARD\n-A A -j\n:\n*\n")
	f.Fuzz(func(t *testing.T, text string) {
		if reached := parseRules(text).from(filterForward); len(reached) > strings.Count(text, "-A") {
			t.Errorf("%d rules were reached", len(reached))
		}
	})
}
