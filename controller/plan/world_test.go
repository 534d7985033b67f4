package plan_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/controller/plan"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

const (
	tick   = 100 * time.Millisecond
	settle = plan.DefaultSettle
	// hold is the voters' hold at default timing.
	hold = 3 * time.Second
)

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// world runs a planner against the shipping agent on a fake clock. Runtimes
// and the network take no time. It fails the test if two copies of a strict
// slot ever run at once, or if a token, a generation or a revision falls.
type world struct {
	t        testing.TB
	clock    time.Duration
	settings plan.Settings
	p        *plan.Planner // nil while the controller is down
	// crashy restarts the controller after every step that decided something.
	crashy    bool
	crashedAt string

	roster    cluster.Roster
	hosts     []*host
	records   map[string][]byte
	manifests map[string]*cluster.Manifest
	signed    []signed
	events    []api.Event
	starts    []start
}

type signed struct {
	cluster.Manifest
	at time.Duration
}

// newWorld takes nodes as "name" for a runner or "name:role+role", each with
// an optional "@host".
func newWorld(t testing.TB, nodes ...string) *world {
	t.Helper()
	w := &world{t: t, clock: time.Hour, records: map[string][]byte{}, manifests: map[string]*cluster.Manifest{}}
	w.startController()
	for _, n := range nodes {
		w.join(n)
	}
	w.run(time.Second)
	return w
}

// usual is the lab's cluster.
func usual(t testing.TB) *world {
	t.Helper()
	return newWorld(t, "ctl:controller+relay", "edge:relay+ingress", "n1", "n2", "n3")
}

func (w *world) now() plan.Now { return plan.Now{Mono: w.clock, Wall: epoch.Add(w.clock)} }
func (w *world) nodeNow() lease.Now {
	return lease.Now{Boot: lease.Time(w.clock), Raw: lease.Time(w.clock)}
}

func (w *world) join(text string) *host {
	text, domain, _ := strings.Cut(text, "@")
	name, roles, found := strings.Cut(text, ":")
	if !found {
		roles = "runner"
	}
	if domain == "" {
		domain = name
	}
	h := &host{name: name, self: lease.Holder{Node: lease.NodeID(len(w.hosts) + 1)}, rtt: 5 * time.Millisecond, manifests: map[string]*cluster.Manifest{}}
	m := cluster.Member{Name: name, ID: h.self.Node, FaultDomain: domain}
	for role := range strings.SplitSeq(roles, "+") {
		m.Roles = append(m.Roles, api.Role(role))
	}
	w.hosts, w.roster.Members = append(w.hosts, h), append(w.roster.Members, m)
	w.boot(name)
	w.rosterChanged()
	return h
}

func (w *world) rosterChanged() {
	roster := cluster.Roster{Members: slices.Clone(w.roster.Members)}
	if w.p != nil {
		w.p.SetRoster(w.now(), roster)
	}
	for _, h := range w.hosts {
		if _, ok := roster.ByID(h.self.Node); !ok {
			h.isolated = true
		} else if h.agent != nil {
			h.agent.SetRoster(&roster)
		}
	}
}

func (w *world) host(name string) *host {
	return w.hosts[slices.IndexFunc(w.hosts, func(h *host) bool { return h.name == name })]
}

func (w *world) names(ids []lease.NodeID) string {
	var names []string
	for _, id := range ids {
		names = append(names, w.hosts[id-1].name)
	}
	return strings.Join(names, " ")
}

func (w *world) startController() {
	var err error
	if w.p, err = plan.New(w.settings, w.records, w.now()); err != nil {
		w.t.Fatal(err)
	}
	w.p.SetRoster(w.now(), cluster.Roster{Members: slices.Clone(w.roster.Members)})
}

func (w *world) run(d time.Duration) {
	w.t.Helper()
	for end := w.clock + d; w.clock < end; {
		w.tick()
	}
}

// until runs the world until done, and returns how long that took.
func (w *world) until(what string, limit time.Duration, done func() bool) time.Duration {
	w.t.Helper()
	began := w.clock
	for !done() {
		if w.clock-began > limit {
			w.t.Fatalf("%s: not within %s\n%s", what, limit, w.describe())
		}
		w.tick()
	}
	return w.clock - began
}

func (w *world) describe() string {
	var b strings.Builder
	for _, key := range slices.Sorted(maps.Keys(w.records)) {
		if strings.HasPrefix(key, "policy/") {
			fmt.Fprintf(&b, "%s\n", w.records[key])
		}
	}
	for _, h := range w.hosts {
		if h.agent != nil {
			report, _ := json.Marshal(h.agent.Report(w.nodeNow()))
			fmt.Fprintf(&b, "%s %s\n", h.name, report)
		}
	}
	for _, e := range w.events[max(0, len(w.events)-12):] {
		fmt.Fprintln(&b, e.At.Sub(epoch), e.Message)
	}
	return b.String()
}

func (w *world) tick() {
	w.t.Helper()
	w.clock += tick
	for _, h := range w.hosts {
		for _, b := range h.boxes {
			b.running = b.running && b.lease.Deadline > w.nodeNow().Boot
		}
		if h.agent != nil {
			w.fetch(h)
			w.setHost(h)
			w.endBriefCopies(h)
		}
	}
	w.replicate()
	for _, from := range w.hosts {
		for _, to := range w.hosts {
			w.deliver(from, to, nil)
		}
	}
	for busy := true; busy; {
		busy = false
		for _, h := range w.hosts {
			busy = h.agent != nil && w.carryOut(h) || busy
		}
	}
	if w.p == nil {
		return
	}
	for _, h := range w.hosts {
		if h.connected() {
			w.p.Observe(w.now(), w.report(h))
		} else {
			w.p.Disconnected(w.now(), h.self.Node)
		}
	}
	if w.step() && w.crashy && w.decided() != w.crashedAt {
		w.crashedAt = w.decided()
		w.startController()
	}
}

// decided is the records but for the notes. A new controller writes in them when
// its waits began, so to crash it for that would let no wait ever end.
func (w *world) decided() string {
	var b strings.Builder
	for _, key := range slices.Sorted(maps.Keys(w.records)) {
		var record map[string]any
		if err := json.Unmarshal(w.records[key], &record); err != nil {
			w.t.Fatal(err)
		}
		if m, ok := record["manifest"].(map[string]any); ok {
			delete(m, "notes")
			delete(m, "revision")
		}
		delete(record, "revision")
		fmt.Fprintln(&b, record)
	}
	return b.String()
}

// step saves and publishes the planner's output, and reports whether there was any.
func (w *world) step() bool {
	w.t.Helper()
	equal(w.t, "stale tokens before a step", w.p.TokensAreStale(), false)
	out := w.p.Step(w.now())
	equal(w.t, "stale tokens after a step", w.p.TokensAreStale(), false)
	for key, value := range out.Records {
		if w.records[key] = value; value == nil {
			delete(w.records, key)
		}
	}
	for _, m := range out.Manifests {
		if old := w.manifests[m.Policy.Name]; old != nil && (m.Revision <= old.Revision || m.Lease.Generation < old.Lease.Generation) {
			w.t.Fatalf("revision %d, generation %d follows %d, %d", m.Revision, m.Lease.Generation, old.Revision, old.Lease.Generation)
		}
		if c := m.Lease; c.Since > c.Generation || c.Outgoing != nil && c.Mode != lease.ModeLease {
			w.t.Fatalf("malformed: %+v", c)
		}
		w.manifests[m.Policy.Name], w.signed = &m, append(w.signed, signed{m, w.clock})
	}
	w.events = append(w.events, out.Events...)
	for _, e := range out.Amended {
		w.events[slices.IndexFunc(w.events, func(old api.Event) bool { return old.TakeoverID == e.TakeoverID })] = e
	}
	for _, change := range out.Members {
		i := slices.IndexFunc(w.roster.Members, func(m cluster.Member) bool { return m.ID == change.ID })
		if w.roster.Members[i].Drained = change.Drained; change.Removed {
			w.roster.Members = slices.Delete(w.roster.Members, i, i+1)
		}
		w.rosterChanged()
	}
	return !out.Empty()
}
