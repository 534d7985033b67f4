package plan_test

import (
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// hear runs the planner alone, on reports of a mirror that n1 holds and that n2 is in step with or has left.
func (w *world) hear(d time.Duration, inStep bool) {
	n1, n2, m := w.host("n1").self.Node, w.host("n2").self.Node, w.web()
	record := &lease.Record{Period: m.Lease.RecordsFrom, Token: 1, Writer: n1, InSync: [2]lease.NodeID{n1, n2}, Volume: m.Data.Mirror.ID}
	replicas := map[lease.NodeID]*cluster.MirrorReport{n1: {Primary: true, Saved: true, Peer: n2}, n2: {Peer: n1}}
	for _, r := range replicas {
		r.State, r.PeerState, r.Connected, r.Promotable, r.Record = cluster.ReplicaUpToDate, cluster.ReplicaUpToDate, inStep, true, record
	}
	if !inStep {
		replicas[n2] = &cluster.MirrorReport{Problem: &api.Reason{Code: api.CodeMirrorFailed, Message: "its disk has failed"}}
	}
	for end := w.clock + d; w.clock < end; w.clock += tick {
		for _, h := range w.hosts {
			report := w.report(h)
			part := report.Policies["web"]
			part.Mirror = replicas[h.self.Node]
			report.Policies["web"] = part
			w.p.Observe(w.now(), report)
		}
		w.step()
	}
}

func TestASpellOfOneCopyIsLoggedOnceAcrossRestarts(t *testing.T) {
	w := usual(t)
	s := spec(func(p *api.Policy) { p.Volume = &api.Volume{Size: 1 << 30, Path: "/data"} })
	s.Survey.Mirrors = map[lease.NodeID]cluster.MirrorFinding{}
	for _, h := range w.hosts {
		s.Survey.Mirrors[h.self.Node] = cluster.MirrorFinding{Capacity: 1 << 40}
	}
	w.applySpec(s)
	w.reaches(lease.ModeLease, time.Minute)
	w.events = nil

	w.hear(20*time.Second, true)
	w.hear(5*time.Second, false)
	w.hear(time.Second, true)
	for _, inStep := range []bool{false, false, true, true} {
		w.startController()
		w.hear(30*time.Second, inStep)
	}
	var got []string
	for _, e := range w.events {
		if strings.HasPrefix(string(e.Type), "data_") {
			got = append(got, string(e.Type)+": "+e.Message)
		}
	}
	const protected = "data_protected: n1 and n2 both have every acknowledged write"
	equal(t, "events", got, []string{protected, "data_degraded: only n1 has the data: n2: its disk has failed", protected})
}
