package ports

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/workload/sockets"
	"github.com/incumbent-ha/incumbent/gate/cgroup"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

const (
	// ProxyLinger is how long Docker may keep a published port after the container has gone.
	ProxyLinger = 3 * time.Second
	// maxCgroups bounds a tenant's memory of them. Each start of a service makes a new one.
	maxCgroups = 256
)

// Placement is what a [Tenant] asks of its policy's placement.
type Placement interface {
	// Cgroup has every process of the copy at or below it. It is empty if there is none.
	Cgroup() cgroup.Dir
	// Running returns the copy from its start until its seal, and else nil.
	Running() *Copy
	// Busy reports whether any of a copy may be there, be it only prestarted.
	Busy() bool
}

// Tenant is one policy on the host's network, whether or not its copy runs.
type Tenant struct {
	host      *Host
	policy    string
	placement Placement
	habits    habits

	mu sync.Mutex
	// cgroups says of each id that was looked for where that was, and whether it was found.
	// The answer lasts, since a cgroup cannot move and its id is not used again.
	cgroups map[uint64]membership
	// published has every port that some version of the policy has published.
	published []api.HostPort
	// busy is when the placement was last seen to be so.
	busy time.Time
}

type membership struct {
	root cgroup.Dir
	own  bool
}

// Tenant returns a policy's, which it makes on the first call. It touches nothing.
func (h *Host) Tenant(policy string, p Placement) *Tenant {
	h.mu.Lock()
	defer h.mu.Unlock()
	if i := slices.IndexFunc(h.tenants, func(t *Tenant) bool { return t.policy == policy }); i >= 0 {
		return h.tenants[i]
	}
	t := &Tenant{host: h, policy: policy, placement: p, cgroups: map[uint64]membership{}}
	h.tenants = append(h.tenants, t)
	return t
}

// whose is the answer to who has a socket.
type whose uint8

const (
	nobodys whose = iota
	ours
	theirs
)

func (t *Tenant) whose(s sockets.Socket) (whose, error) {
	t.mu.Lock()
	m, known := t.cgroups[s.Cgroup]
	t.mu.Unlock()
	if m.own {
		return ours, nil
	}
	root := t.placement.Cgroup()
	if known && m.root == root { // An adoption changes the root.
		return theirs, nil
	}
	dir, err := s.CgroupBelow(root)
	if err != nil {
		return nobodys, err
	}
	answer := ours
	if dir == "" {
		// A service of the copy may have exited since the socket was seen, and taken its cgroup with it.
		if open, err := s.Open(); !open {
			return nobodys, err
		}
		answer = theirs
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.cgroups) >= maxCgroups {
		clear(t.cgroups)
	}
	t.cgroups[s.Cgroup] = membership{root, answer == ours}
	return answer, nil
}

// scene sorts what listens on a needed port.
func (t *Tenant) scene(l *listing, need api.HostPort) (scene, error) {
	s := scene{need: need, diverts: t.host.Diverts}
	all, err := l.on(need)
	if err != nil {
		return s, err
	}
	for _, one := range all {
		who := theirs
		if !one.Published {
			if who, err = t.whose(one.Socket); err != nil {
				return s, err
			}
		}
		switch {
		case who == ours:
			s.own = append(s.own, one)
		case who == theirs && one.publisher != t.policy:
			s.strangers = append(s.strangers, one)
		}
	}
	return s, nil
}

// check says whether a copy that started now would find a port free.
func (t *Tenant) check(l *listing, workload string, need api.HostPort) Finding {
	s, err := t.scene(l, need)
	if err != nil {
		return Finding{Severity: cluster.Doubtful, Err: fmt.Errorf("cannot tell whether %s is free: %w", need, err)}
	}
	s.usual = t.habits.recall(workload, need)
	if t.hasPublished(need) {
		s.strangers = slices.DeleteFunc(s.strangers, t.mayBeOwnProxy)
	}
	switch by, severity := s.obstacle(); severity {
	case cluster.Blocking:
		return Finding{Severity: severity, Err: t.host.taken(by)}
	case cluster.Doubtful:
		return Finding{Severity: severity, Err: t.host.mayBeTaken(by, need), NeedsHabit: s.usual == nil}
	}
	return Finding{}
}

// hasPublished also answers for earlier versions, one of which may be what runs.
func (t *Tenant) hasPublished(need api.HostPort) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	known := slices.ContainsFunc(t.published, need.SamePort)
	if need.Published && !known {
		t.published = append(t.published, need)
	}
	return known || need.Published
}

// mayBeOwnProxy reports whether a socket may be the one with which Docker publishes
// the copy's port. That is made in Docker's cgroup, before the container and until a little after it.
func (t *Tenant) mayBeOwnProxy(l listener) bool {
	o := t.host.ownerOf(l)
	mayBeDockers := o.policy == "" && (o.program == "" || strings.HasPrefix(o.program, "docker"))
	if !mayBeDockers {
		return false
	}
	busy := t.placement.Busy()
	t.mu.Lock()
	defer t.mu.Unlock()
	if busy {
		t.busy = time.Now()
	}
	return time.Since(t.busy) < ProxyLinger ||
		time.Since(o.since) < ProxyLinger // A copy may have come and gone between two looks.
}
