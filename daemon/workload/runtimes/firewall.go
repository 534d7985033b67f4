package runtimes

import (
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

const (
	// firewallTimeout ends a look that hangs, and leaves room to mend many containers' rules.
	firewallTimeout = time.Minute
	// firewallPatience is how many looks in a row must find rules missing. A reload takes a moment, as does dockerd's answer to one.
	firewallPatience = 3
	// blindLooks is how many looks pass between readings of a firewall that does not tell of changes.
	blindLooks = 3
)

// Firewall is a runtime's part in the host's firewall, which a reload can take away.
type Firewall interface {
	// TendFirewall makes missing rules again where they are ours, and reports for how many
	// containers. It is to be called every second, by one caller. With nothing changed it starts no program.
	TendFirewall(ctx context.Context) (mended int)
	// CheckFirewall says what the rules that are still missing cost a project. It never blocks.
	CheckFirewall(p api.Project) (cluster.Severity, error)
}

// damage is what is missing from the firewall.
type damage struct {
	cause error
	// ports is what it costs a project that publishes ports to other hosts, and local one that does so only on loopback.
	// Any other on a bridge may be unable to reach out, which is doubtful.
	ports, local cluster.Severity
}

// firewall paces the looks at the rules, and keeps what they found. Only found and stale are for other goroutines.
type firewall struct {
	// version and rules are what was last judged.
	version string
	rules   ruleset
	last    damage
	// unread is true if the last reading failed.
	unread bool
	// looks counts all, and damaged those in a row that ended with damage.
	looks, damaged int
	found          atomic.Pointer[damage]
	// stale has the rules judged again, though they are the same.
	stale atomic.Bool
}

// look calls judge if the rules may have changed, or were damaged.
func (f *firewall) look(ctx context.Context, judge func(context.Context, ruleset, error) damage) {
	ctx, cancel := context.WithTimeout(ctx, firewallTimeout)
	defer cancel()
	// The version is read first, so that a change during the look leads to another.
	f.lookAt(ctx, rulesVersion(), readRules, judge)
}

func (f *firewall) lookAt(ctx context.Context, version string, read func(context.Context) (ruleset, error), judge func(context.Context, ruleset, error) damage) {
	changed := f.stale.Swap(false) || version != f.version
	unsure := version == "" || f.unread || f.last.cause != nil
	if changed || (unsure && f.looks%blindLooks == 0) {
		rules, err := read(ctx)
		// firewalld's own rules are not among these, so a new version is judged even if they are the same.
		if changed || f.unread || f.last.cause != nil || err != nil || !rules.equal(f.rules) {
			f.last = judge(ctx, rules, err)
		}
		f.version, f.rules, f.unread = version, rules, err != nil
	}
	f.looks++
	if f.last.cause == nil {
		f.damaged = 0
		f.found.Store(nil)
	} else if f.damaged++; f.damaged >= firewallPatience {
		f.found.Store(new(f.last))
	}
}

func (s ruleset) equal(other ruleset) bool {
	return maps.Equal(s.policies, other.policies) && maps.EqualFunc(s.rules, other.rules, slices.Equal)
}

func (f *firewall) CheckFirewall(p api.Project) (cluster.Severity, error) {
	d := f.found.Load()
	if d == nil {
		return 0, nil
	}
	var worst cluster.Severity
	for _, s := range p.Services {
		if s.Network != api.NetworkBridge {
			continue
		}
		worst = max(worst, cluster.Doubtful)
		for _, port := range s.Ports {
			if isLoopback(port.HostIP) {
				worst = max(worst, d.local)
			} else {
				worst = max(worst, d.ports)
			}
		}
	}
	if worst == 0 {
		return 0, nil
	}
	return worst, d.cause
}
