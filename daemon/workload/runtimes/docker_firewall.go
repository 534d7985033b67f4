package runtimes

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/incumbent-ha/incumbent/internal/cluster"
)

const dockerPIDFile = "/run/docker.pid"

var errDockerRulesLost = errors.New("the firewall has lost Docker's rules, as after a reload, and bridged containers need them; run `systemctl restart docker`")

// dockerHabits is what a dockerd's rules have shown of its settings, which its API does not tell.
type dockerHabits struct {
	// iptables is false for one that keeps no rules there.
	iptables bool
	// noProxy is true for one that does not also serve published ports with docker-proxy.
	noProxy bool
}

// TendFirewall only looks: the rules are dockerd's.
func (r *dockerRuntime) TendFirewall(ctx context.Context) int {
	r.look(ctx, func(_ context.Context, rules ruleset, err error) damage {
		if err != nil {
			return damage{} // Docker may do without iptables.
		}
		return dockerDamage(rules, r.habits(rules))
	})
	return 0
}

// habits are remembered as empty files, for as long as this dockerd runs: after a flush nothing shows them.
func (r *dockerRuntime) habits(rules ruleset) dockerHabits {
	pid, _ := os.ReadFile(dockerPIDFile)
	remember := func(name string, shown bool) bool {
		path := filepath.Join(r.runDir, "dockerd-"+filepath.Base(string(pid))+"."+name)
		_, err := os.Stat(path)
		if shown && err != nil && os.MkdirAll(r.runDir, 0o700) == nil {
			_ = os.WriteFile(path, nil, 0o600) // Without it a later flush goes unnoticed, and no more.
		}
		return shown || err == nil
	}
	output := rules.from(natOutput)
	return dockerHabits{
		iptables: remember("iptables", rules.policies[chain{"nat", "DOCKER"}] != ""),
		noProxy:  remember("no-proxy", output.has("-j DOCKER") && !output.has("! -d 127.0.0.0/8", "-j DOCKER")),
	}
}

func dockerDamage(rules ruleset, habits dockerHabits) damage {
	forward := rules.from(filterForward)
	translated := rules.from(natPrerouting).has("-j DOCKER")
	dropped := rules.policies[filterForward] == "DROP" && // dockerd sets this, and a flush leaves it.
		!forward.has("-j DOCKER") &&
		!slices.ContainsFunc(forward, mayAcceptNew) // The host's own rules may let clients through.
	chainless := rules.policies[chain{"nat", "DOCKER"}] == "" || rules.policies[chain{"filter", "DOCKER"}] == ""

	d := damage{cause: errDockerRulesLost}
	switch {
	case !habits.iptables, translated && !dropped && !chainless:
		return damage{}
	case chainless:
		// dockerd refuses to start a container that publishes a port.
		d.ports, d.local = cluster.Blocking, cluster.Blocking
	}
	// Clients that are not translated come to docker-proxy, if there is one.
	if (translated && dropped) || (!translated && habits.noProxy) {
		d.ports = cluster.Harmful
	}
	return d
}

func mayAcceptNew(rule string) bool {
	onlyOld := strings.Contains(rule, "ESTABLISHED") && !strings.Contains(rule, "NEW")
	return strings.HasSuffix(rule, " -j ACCEPT ") && !onlyOld && !strings.Contains(rule, " -p icmp ")
}
