package ports

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/workload/sockets"
	"github.com/incumbent-ha/incumbent/gate/cgroup"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

// Host is the network that a node's placements share. Its zero value is ready, and
// its methods may be called concurrently.
type Host struct {
	// Diverts is true if the runtime publishes a port by the firewall alone, and binds none.
	Diverts bool

	mu      sync.Mutex
	tenants []*Tenant
	// owners has, by inode, the strangers' sockets that have been looked into.
	owners map[uint32]owner
}

// owner is who has a socket, as far as that could be found.
type owner struct {
	policy, program string
	// since is when the socket was first looked into.
	since time.Time
}

// Wish is what the next copy of a policy would need.
type Wish struct {
	Tenant   *Tenant
	Workload string
	Needs    []api.HostPort
}

// Finding is why a policy cannot count on its ports.
type Finding struct {
	Severity cluster.Severity
	Err      error
	// NeedsHabit is true for a doubt that the [Habit] of a copy on another host could end.
	NeedsHabit bool
}

// Check looks at the ports of every copy that runs and of every wish, with one
// listing for all. It returns the worst finding of each policy that has any.
func (h *Host) Check(wishes []Wish) map[string]Finding {
	l := h.newListing()
	findings := map[string]Finding{}
	for _, t := range h.allTenants() {
		if c := t.placement.Running(); c != nil {
			c.look(l)
			if err := c.Taken(); err != nil {
				findings[t.policy] = Finding{Severity: cluster.Harmful, Err: err}
			}
		}
	}
	for _, w := range wishes {
		for _, need := range w.Needs {
			if f := w.Tenant.check(l, w.Workload, need); f.Severity > findings[w.Tenant.policy].Severity {
				findings[w.Tenant.policy] = f
			}
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	maps.DeleteFunc(h.owners, func(inode uint32, _ owner) bool { return !l.has(inode) })
	return findings
}

func (h *Host) allTenants() []*Tenant {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.tenants
}

// listing asks the kernel at most once for each protocol, and only when it is needed.
type listing struct {
	began     time.Time
	published []listener
	sockets   map[string][]sockets.Socket
	errs      map[string]error
}

func (h *Host) newListing() *listing {
	l := &listing{began: time.Now(), sockets: map[string][]sockets.Socket{}, errs: map[string]error{}}
	for _, t := range h.allTenants() {
		for _, need := range t.placement.Running().needs() {
			if need.Published {
				l.published = append(l.published, listener{Socket: sockets.Socket{HostPort: need}, publisher: t.policy})
			}
		}
	}
	return l
}

// on returns what listens on a port, at any address.
func (l *listing) on(port api.HostPort) (found []listener, err error) {
	if _, asked := l.sockets[port.Protocol]; !asked {
		l.sockets[port.Protocol], l.errs[port.Protocol] = sockets.List(port.Protocol)
	}
	for _, p := range l.published {
		if p.SamePort(port) {
			found = append(found, p)
		}
	}
	for _, s := range l.sockets[port.Protocol] {
		if s.SamePort(port) {
			found = append(found, listener{Socket: s})
		}
	}
	return found, l.errs[port.Protocol]
}

func (l *listing) has(inode uint32) bool {
	for _, all := range l.sockets {
		if slices.ContainsFunc(all, func(s sockets.Socket) bool { return s.Inode == inode }) {
			return true
		}
	}
	return false
}

// ownerOf searches once for each socket.
func (h *Host) ownerOf(l listener) owner {
	if l.Published {
		return owner{policy: l.publisher}
	}
	h.mu.Lock()
	o, known := h.owners[l.Inode]
	h.mu.Unlock()
	if known {
		return o
	}
	o = h.search(l.Socket)
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.owners == nil {
		h.owners = map[uint32]owner{}
	}
	h.owners[l.Inode] = o
	return o
}

// search leaves out what it cannot find, which costs a message only a name.
func (h *Host) search(s sockets.Socket) owner {
	o := owner{since: time.Now()}
	mount, _ := cgroup.Mount()
	dir, _ := s.CgroupBelow(mount)
	if dir == "" {
		return o
	}
	for _, t := range h.allTenants() {
		if root := t.placement.Cgroup(); root != "" && strings.HasPrefix(string(dir)+"/", string(root)+"/") {
			o.policy = t.policy
			return o
		}
	}
	o.program = s.Program(dir)
	return o
}

// describe is the start of a message about a stranger.
func (h *Host) describe(l listener) string {
	who := "another program"
	if o := h.ownerOf(l); o.policy != "" {
		who = "the copy of policy " + o.policy
	} else if o.program != "" {
		who = fmt.Sprintf("the program %q", o.program)
	}
	if !l.Address.IsValid() || l.Address.IsUnspecified() {
		return fmt.Sprintf("%s has %s", who, l.HostPort)
	}
	return fmt.Sprintf("%s has %s at %s", who, l.HostPort, l.Address)
}

func (h *Host) taken(by listener) error {
	return fmt.Errorf("%s, which the copy needs; stop that, or give the policy another port", h.describe(by))
}

func (h *Host) mayBeTaken(by listener, need api.HostPort) error {
	return fmt.Errorf("%s, where the copy may bind it too; stop that, or have the copy bind only %s", h.describe(by), need.Address)
}
