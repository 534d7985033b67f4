package runtimes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	cni "github.com/containerd/go-cni"

	"github.com/incumbent-ha/incumbent/internal/cluster"
)

// sharedRules are for the whole bridge, each as iptables-save prints it.
var sharedRules = map[chain]string{
	// The bridge plugin can make a rule that lets a container reach out, but only together with its interface, and so never again.
	natPostrouting: "-s " + bridgeSubnet + " ! -o " + bridgeName + " -j MASQUERADE",
	// The firewall plugin lets only a container's own connections past a FORWARD policy of DROP, and not those to its published ports.
	filterForward: "-o " + bridgeName + " -m conntrack --ctstate DNAT -j ACCEPT",
}

const (
	// rerunConfig runs one of the later plugins alone, with what the bridge plugin once told it.
	rerunConfig = `{"cniVersion": "0.4.0", "name": "incumbent", "plugins": [{"type": %q, "capabilities": {"portMappings": true},
		"prevResult": {"cniVersion": "0.4.0", "interfaces": [{"name": "eth0", "sandbox": %q}],
		 "ips": [{"version": "4", "interface": 0, "address": "%s/16", "gateway": %q}]}}]}`
)

// share adds the shared rules that are missing, behind the host's own.
func (b *bridge) share(ctx context.Context) (err error) {
	b.sharing.Lock()
	defer b.sharing.Unlock()
	for c, rule := range sharedRules {
		run := func(verb string) error {
			_, err := iptables(ctx, "iptables", append([]string{"--wait", "--table", c.table, verb, c.name}, strings.Fields(rule)...)...)
			return err
		}
		if run("--check") != nil {
			err = cmp.Or(err, run("--append"))
		}
	}
	return err
}

// members lists the containers on the bridge, those that were started first.
func (b *bridge) members() []string {
	entries, _ := os.ReadDir(b.dir) // It is missing until one joins.
	var started, others []string
	for _, entry := range entries {
		id, ok := strings.CutSuffix(entry.Name(), ".json")
		if _, was := b.started.Load(id); ok && was {
			started = append(started, id)
		} else if ok {
			others = append(others, id)
		}
	}
	return append(started, others...)
}

func (b *bridge) TendFirewall(ctx context.Context) (mended int) {
	ids := b.members()
	if len(ids) == 0 {
		b.found.Store(nil)
		return 0
	}
	b.look(ctx, func(ctx context.Context, rules ruleset, err error) damage {
		if err != nil {
			return damage{} // Not knowing stops no copy. If iptables is broken, the next join says so.
		}
		var d damage
		mended, d = b.mend(ctx, ids, rules)
		return d
	})
	return mended
}

// mend makes the missing rules again, and touches no interface or address.
func (b *bridge) mend(ctx context.Context, ids []string, rules ruleset) (mended int, d damage) {
	var failed error
	before := wiringOf(rules)
	if !before.shared() {
		failed = b.share(ctx)
	}
	for _, id := range ids {
		ran, err := b.rewire(ctx, id, before)
		if slices.Contains(ran, "portmap") {
			mended++
		}
		failed = cmp.Or(failed, err)
	}
	if failed == nil && mended == 0 {
		return mended, damage{}
	}
	// The rules have the last word: with the disk full, a plugin's work is done and only its note fails.
	rules, err := readRules(ctx)
	if err != nil {
		return mended, damage{}
	}
	after := wiringOf(rules)
	dead := (after.drops && !after.forward.has(sharedRules[filterForward])) || slices.ContainsFunc(ids, func(id string) bool {
		m, ok := b.read(id)
		return ok && m.Address != "" && !after.maps(m)
	})
	if dead {
		d.ports, d.local, mended = cluster.Harmful, cluster.Harmful, 0
	}
	if dead || !after.shared() {
		d.cause = fmt.Errorf("the firewall has lost the rules of the bridge %s, and they cannot be made again (%w); see that iptables and the CNI plugins work",
			bridgeName, cmp.Or(failed, errors.New("they do not stay")))
	}
	return mended, d
}

// rewire runs the plugins whose rules a container lacks, and names them.
func (b *bridge) rewire(ctx context.Context, id string, w wiring) (ran []string, err error) {
	// A rule that was made for a container which has left would take its port from the next.
	b.rewiring.Lock()
	defer b.rewiring.Unlock()
	m, ok := b.read(id)
	if !ok || m.Address == "" {
		return nil, nil
	}
	if !w.admits(m) {
		ran = append(ran, "firewall")
	}
	if !w.maps(m) {
		ran = append(ran, "portmap")
	}
	for _, plugin := range ran {
		config := fmt.Appendf(nil, rerunConfig, plugin, netnsPath(id), m.Address, bridgeGateway)
		one, failed := cni.New(cni.WithPluginDir(pluginDirs), cni.WithConfListBytes(config))
		if failed == nil {
			_, failed = one.Setup(ctx, id, netnsPath(id), cni.WithCapabilityPortMap(m.Ports))
		}
		err = cmp.Or(err, failed)
	}
	return ran, err
}

// wiring is the rules on each of a packet's ways.
type wiring struct {
	prerouting, output, postrouting, forward reach
	drops                                    bool
}

func wiringOf(s ruleset) wiring {
	return wiring{s.from(natPrerouting), s.from(natOutput), s.from(natPostrouting), s.from(filterForward), s.policies[filterForward] == "DROP"}
}

func (w wiring) shared() bool {
	return w.postrouting.has(sharedRules[natPostrouting]) && w.forward.has(sharedRules[filterForward])
}

// admits is never true under firewalld, where the plugin leaves no rule. It is then run after every change.
func (w wiring) admits(m membership) bool {
	return w.forward.has("-s "+m.Address+"/32", "-j ACCEPT") && w.forward.has("-d "+m.Address+"/32", "-j ACCEPT")
}

func (w wiring) maps(m membership) bool {
	return !slices.ContainsFunc(m.Ports, func(p cni.PortMapping) bool {
		from, to := fmt.Sprint("--dport ", p.HostPort), fmt.Sprintf("--to-destination %s:%d", m.Address, p.ContainerPort)
		return !w.prerouting.has(from, to) || !w.output.has(from, to) || !w.postrouting.has("-j CNI-HOSTPORT-MASQ")
	})
}
