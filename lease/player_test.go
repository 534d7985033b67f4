package lease_test

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/lease"
)

// player plays a transcript. Messages take 1 ms and saves 2 ms. The commands:
//
//	policy KEY=VALUE...     sign a generation and give it to every node, or to= some
//	want NODES, unwant NODES, watch NODES, need NODES (the eligibilities)
//	run DURATION            show every message; skip DURATION shows only outcomes
//	cut A B, delay A B      drop or keep back what A sends to B; isolate A cuts all
//	heal                    end every cut, and deliver what was kept back
//	kill A, restart A, reboot A, stop-clock A, wake A
//	back-up A, restore A (its disk, and then a reboot)
//	remember A GENERATION.COUNTER (as a relay does)
//	disk A ok|fail          lost A DURATION (evidence of a freeze)
//	release A [SUCCESSOR]
//	record A NODES          the holder writes the in-sync set
//	expect NODE holds SLOT TOKEN | idle | ended | retained
//	expect NODE reads READING | wrote RECORD
type player struct {
	t       *testing.T
	out     strings.Builder
	now     time.Duration
	verbose bool
	config  lease.Config
	hosts   []*host
	links   map[[2]lease.NodeID]string
	events  []event
	kept    []event
}

type host struct {
	*lease.Node
	self       lease.Holder
	config     *lease.Config
	disk       map[lease.Slot]lease.Grant
	backup     map[lease.Slot]lease.Grant
	quarantine lease.Quarantine
	badDisk    bool
	wants      lease.Eligibility
	// stopped is how long the clock has stood still, and asleep is true while it does.
	stopped time.Duration
	asleep  bool
	stamp   lease.Time
	shown   string
}

type event struct {
	at time.Duration
	do func()
}

const policyName = "web"

func newPrestart(t *testing.T) *player {
	s := &player{t: t, links: map[[2]lease.NodeID]string{}}
	s.config = lease.Config{
		Policy: policyName, Since: 1, Mode: lease.ModeLease, Slots: 1, Candidates: ids("a,b,c"), Voters: ids("a,b,c"),
		Timing: timings["default"],
	}
	for _, id := range ids("a,b,c,d,e") {
		h := &host{self: lease.Holder{Node: id, Boot: 1}, disk: map[lease.Slot]lease.Grant{}}
		s.hosts = append(s.hosts, h)
		s.start(h)
	}
	return s
}

var timings = map[string]lease.Timing{
	"default": {Renew: 200 * time.Millisecond, Term: 2500 * time.Millisecond, Margin: 200 * time.Millisecond},
	"fast":    {Renew: 50 * time.Millisecond, Term: 500 * time.Millisecond, Margin: 100 * time.Millisecond},
}

func ids(names string) (list []lease.NodeID) {
	for name := range strings.SplitSeq(names, ",") {
		list = append(list, lease.NodeID(name[0]))
	}
	return list
}

func (s *player) host(name string) *host { return s.hosts[name[0]-'a'] }

func (s *player) clock(h *host) lease.Now {
	t := lease.Time(s.now - h.stopped)
	return lease.Now{Boot: t, Raw: t}
}

func (s *player) start(h *host) {
	h.Node = lease.New(s.clock(h), lease.Options{Self: h.self, Quarantine: h.quarantine, Grants: slices.Collect(maps.Values(h.disk))})
	h.SetMembers(ids("a,b,c,d"))
	if h.config != nil {
		h.Configure(s.clock(h), h.config)
		s.want(h, h.wants)
	}
}

var eligibilities = map[string]lease.Eligibility{"unwant": lease.Ineligible, "watch": lease.Watching, "need": lease.Needed, "want": lease.Eligible}

func (s *player) want(h *host, eligibility lease.Eligibility) {
	h.wants = eligibility
	h.SetEligibility(s.clock(h), policyName, eligibility)
}

func (s *player) do(w []string) {
	s.verbose = w[0] != "skip"
	switch w[0] {
	case "policy":
		s.sign(w[1:])
	case "want", "unwant", "watch", "need":
		for name := range strings.SplitSeq(w[1], ",") {
			s.want(s.host(name), eligibilities[w[0]])
		}
	case "run", "skip":
		s.run(s.duration(w[1]))
	case "cut", "delay":
		s.links[[2]lease.NodeID{ids(w[1])[0], ids(w[2])[0]}] = w[0]
	case "isolate":
		for _, h := range s.hosts {
			s.links[[2]lease.NodeID{ids(w[1])[0], h.self.Node}] = "cut"
			s.links[[2]lease.NodeID{h.self.Node, ids(w[1])[0]}] = "cut"
		}
	case "heal":
		clear(s.links)
		s.events, s.kept = append(s.events, s.kept...), nil
	case "expect":
		s.expect(s.host(w[1]), strings.Join(w[2:], " "))
	default:
		s.doToHost(s.host(w[1]), w)
	}
	s.collect()
}

func (s *player) doToHost(h *host, w []string) {
	switch w[0] {
	case "kill":
		h.Node, h.shown = nil, ""
	case "back-up":
		h.backup = maps.Clone(h.disk)
	case "remember":
		var generation, counter uint64
		if _, err := fmt.Sscanf(w[2], "%d.%d", &generation, &counter); err != nil {
			s.t.Fatal(err)
		}
		h.Remember(policyName, lease.FirstBallot(generation)+lease.Ballot(counter))
	case "reboot", "restore":
		if w[0] == "restore" {
			h.disk = maps.Clone(h.backup)
		}
		h.self.Boot++
		h.shown, h.quarantine = "", lease.Quarantine{Booted: s.clock(h).Raw}
		s.start(h)
	case "restart":
		t := h.LeaseState(policyName)
		h.quarantine = h.Quarantine()
		s.start(h)
		if t != nil {
			h.Resume(s.clock(h), policyName, t.Lease)
		}
	case "stop-clock", "wake":
		if h.asleep = w[0] == "stop-clock"; h.asleep {
			h.stamp = s.clock(h).Boot - 1
		}
	case "lost":
		h.Lost(s.clock(h), h.stamp, s.duration(w[2]))
	case "record":
		var r lease.Record
		copy(r.InSync[:], ids(w[2]))
		h.WriteRecord(s.clock(h), policyName, r)
	case "disk":
		h.badDisk = w[2] == "fail"
	case "release":
		var successor lease.NodeID
		if len(w) > 2 {
			successor = ids(w[2])[0]
		}
		h.Release(s.clock(h), policyName, successor, successor != 0)
	default:
		s.t.Fatalf("unknown command %q", w[0])
	}
}

func (s *player) duration(text string) time.Duration {
	d, err := time.ParseDuration(text)
	if err != nil {
		s.t.Fatal(err)
	}
	return d
}

func (s *player) sign(settings []string) {
	c, to := s.config, "a,b,c,d,e"
	c.Generation++
	c.Outgoing, c.Assigned = nil, nil
	for _, setting := range settings {
		switch key, value, _ := strings.Cut(setting, "="); key {
		case "candidates":
			c.Candidates = ids(value)
		case "voters":
			c.Voters = ids(value)
		case "slots":
			c.Slots, _ = strconv.Atoi(value)
		case "timing":
			c.Timing = timings[value]
		case "period":
			c.RecordsFrom = c.Generation
		case "barred":
			c.Barred = ids(value)
		case "available":
			c.Available = true
		case "joint":
			c.Outgoing = &lease.Outgoing{Voters: s.config.Voters, Timing: s.config.Timing, Since: s.config.Since}
			c.Since = c.Generation
		case "mode":
			if c.Mode = lease.Mode(value); c.Mode == lease.ModeBootstrapping {
				c.Since = c.Generation
			}
		case "assigned":
			h := s.host(value)
			c.Assigned = []lease.Assignment{{Holder: h.self}}
			if t := h.LeaseState(policyName); t != nil {
				c.Assigned[0].Token = t.Token
			}
		case "founders":
			c.Founders = nil
			for name := range strings.SplitSeq(value, ",") {
				c.Founders = append(c.Founders, s.host(name).self)
			}
		case "to":
			to = value
		default:
			s.t.Fatalf("unknown setting %q", setting)
		}
	}
	s.config = c
	for name := range strings.SplitSeq(to, ",") {
		if h := s.host(name); h.Node != nil {
			h.config = &c
			h.Configure(s.clock(h), &c)
		}
	}
}

func (s *player) run(d time.Duration) {
	for end := s.now + d; s.now < end; {
		s.now += time.Millisecond
		due := s.events
		s.events = nil
		for _, h := range s.hosts {
			if h.asleep {
				h.stopped += time.Millisecond
			}
		}
		s.heartbeat()
		for _, e := range due {
			if e.at > s.now {
				s.events = append(s.events, e)
				continue
			}
			e.do()
		}
		for _, h := range s.hosts {
			if h.up() {
				h.Tick(s.clock(h))
			}
		}
		s.collect()
	}
}

func (h *host) up() bool { return h.Node != nil && !h.asleep }

// heartbeat stands for the mesh's empty frames.
func (s *player) heartbeat() {
	for _, from := range s.hosts {
		for _, to := range s.hosts {
			if from != to && from.up() && to.up() && from.config != nil && s.links[[2]lease.NodeID{from.self.Node, to.self.Node}] == "" {
				to.Hear(s.clock(to), lease.Peer{Holder: from.self, Able: from.wants != lease.Ineligible})
			}
		}
	}
}

func (s *player) collect() {
	for _, h := range s.hosts {
		if h.Node == nil {
			continue
		}
		if state := describeLease(h.LeaseState(policyName)); state != h.shown {
			h.shown = state
			s.print("%c: %s", h.self.Node, orIdle(state))
		}
		for _, g := range h.Saves {
			s.save(h, g)
		}
		for _, e := range h.Sends {
			s.send(h.self, e)
		}
		h.Reset()
	}
}

func (s *player) save(h *host, g lease.Grant) {
	node := h.Node
	s.events = append(s.events, event{s.now + 2*time.Millisecond, func() {
		if h.Node != node {
			return
		}
		outcome := "fails to save"
		if !h.badDisk {
			outcome, h.disk[g.Slot] = "saves", g
		}
		if s.verbose {
			s.print("%c %s %s", h.self.Node, outcome, describeGrant(g))
		}
		h.Saved(s.clock(h), g.Slot, !h.badDisk)
	}})
}

func (s *player) send(from lease.Holder, e lease.Envelope) {
	to := s.hosts[e.To-'a']
	delivery := event{s.now + time.Millisecond, func() {
		if !to.up() {
			return
		}
		if s.verbose {
			s.print("%c > %c %s", from.Node, e.To, describeMessage(e.Message))
		}
		to.Receive(s.clock(to), from, &e.Message)
	}}
	switch s.links[[2]lease.NodeID{from.Node, e.To}] {
	case "":
		s.events = append(s.events, delivery)
	case "delay":
		s.kept = append(s.kept, delivery)
	}
}

func (s *player) print(format string, args ...any) {
	fmt.Fprintf(&s.out, "    %6.3f %s\n", s.now.Seconds(), fmt.Sprintf(format, args...))
}

func (s *player) expect(h *host, want string) {
	got := orIdle(describeLease(h.LeaseState(policyName)))
	matches := strings.HasPrefix(got, want)
	switch verb, _, _ := strings.Cut(want, " "); verb {
	case "reads":
		got = describeReading(h.ReadRecord(policyName))
		matches = got == want
	case "wrote":
		got = describeWrite(h.LastWrite(policyName))
		matches = got == want
	}
	if !matches {
		s.t.Errorf("at %v, %c: got %q, want %q", s.now, h.self.Node, got, want)
	}
}
