package view

import (
	"fmt"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

func (w *world) answered(t *testing.T) api.PolicyStatus {
	t.Helper()
	return w.Answered(w.status(t))
}

func TestAnswers(t *testing.T) {
	onDisk := func(driver string) func(*world) {
		return func(w *world) { w.m.Policy.Volume = &api.Volume{Driver: driver} }
	}
	cache := func(w *world) { w.m.Data.Places = append(w.m.Data.Places, api.Place{Name: "cache", Unmanaged: true}) }
	for _, c := range []struct {
		name   string
		world  func() *world
		change func(*world)
		want   string
	}{
		{"all is well", healthy, func(*world) {}, "yes, on n1 | yes, n2 takes over | none declared"},
		{"no vote to spare", healthy, func(w *world) { w.silence(n3) }, "yes, on n1 | not if n1 or n2 dies | none declared"},
		{"the holder is silent", healthy, func(w *world) { w.silence(n1) }, "unknown | unknown | none declared"},
		{"the copy is not ready", healthy, func(w *world) { w.on(n1).Copy.Ready = false }, "not yet |  | none declared"},
		{
			"the copy has failed before", healthy, func(w *world) { w.on(n1).Copy.Ready, w.on(n1).Fault = false, &api.Reason{Code: api.CodeCrashed} },
			"no, trying again |  | none declared",
		},
		{"stopped", healthy, func(w *world) { w.m.Stopped = true; w.idle(n1) }, "stopped |  | none declared"},
		{
			"a copy on every candidate", healthy, func(w *world) { w.m.Lease.Slots = 3; w.holds(n2, 1, 100); w.holds(n3, 2, 100) },
			"yes, on n1, n2 and n3 | with fewer copies | none declared",
		},
		{
			"two copies that need each other's vote", healthy, func(w *world) { w.m.Lease.Slots = 3; w.holds(n2, 2, 100); w.silence(n3) },
			"2 of 3, on n1 and n2 | not if n1 or n2 dies | none declared",
		},
		{
			"data on one host", healthy,
			func(w *world) {
				w.m.Lease.Candidates = w.m.Lease.Candidates[:1]
				w.m.Data.Homes, w.m.Data.Places = w.m.Lease.Candidates, []api.Place{{Name: "db"}}
			},
			"yes, on n1 | not if n1 dies | no, only on n1",
		},
		{
			"two copies of one", healthy, func(w *world) { w.m.Lease.Available = true; w.holds(n3, 0, 0) },
			"too many copies, on n1 and n3 | yes | none declared",
		},
		{"a holder with no disk", mirrored, (*world).diskless, "yes, on n1 | not if n2 dies | no, only on n2"},
		{"only unmanaged data", healthy, cache, "yes, on n1 | yes, n2 takes over | left to you"},
		{"a fenced disk", healthy, onDisk(api.DriverReservation), "yes, on n1 | yes, n2 takes over | on a shared disk"},
		{"an unfenced disk", healthy, onDisk(api.DriverShared), "yes, on n1 | yes, n2 takes over | on an unguarded shared disk"},
		{"a mirror", mirrored, func(*world) {}, "yes, on n1 | yes, n2 takes over | yes, on n1 and n2"},
		{"a mirror and unmanaged data", mirrored, cache, "yes, on n1 | yes, n2 takes over | yes, on n1 and n2, except cache"},
		{"a mirror that fills", mirrored, (*world).filling, "yes, on n1 | not if n1 dies | not yet, 42% copied"},
		{"a mirror with no peer", mirrored, (*world).alone, "yes, on n1 | not if n1 dies | no, only on n1"},
		{"a mirror that waits", mirrored, (*world).stranded, "no |  | out of reach"},
	} {
		w := c.world()
		c.change(w)
		a := w.answered(t).Answers
		if got := fmt.Sprintf("%s | %s | %s", a.Serving.Text, a.Survives.Text, a.DataSafe.Text); got != c.want {
			t.Errorf("%s:\n got %s\nwant %s", c.name, got, c.want)
		}
	}
}

func TestAnOnlyIngressIsAHostThatCannotBeLost(t *testing.T) {
	w := healthy()
	w.m.Policy.Routes = []api.Route{{Listen: "80"}}
	st := w.answered(t)
	if a := st.Answers.Survives; st.Failover.State != api.FailoverReady || a.Text != "not if edge dies" || a.Reason == nil || a.Reason.Code != api.CodeNoIngress {
		t.Errorf("failover is %s, and the answer %+v", st.Failover.State, a)
	}
}

func TestNoAnswerIsBetterThanTheStatus(t *testing.T) {
	check := func(name string, w *world, change func(*world)) {
		change(w)
		st := w.answered(t)
		good := func(a api.Answer) bool { return a.Tone == api.ToneGood }
		if good(st.Answers.Serving) && !st.Serves() {
			t.Errorf("%s: it is %s, and the answer %q", name, st.State, st.Answers.Serving.Text)
		}
		if good(st.Answers.Survives) && st.Failover.State != api.FailoverReady {
			t.Errorf("%s: its failover is %s, and the answer %q", name, st.Failover.State, st.Answers.Survives.Text)
		}
		if good(st.Answers.DataSafe) && st.Data.State != api.DataProtected {
			t.Errorf("%s: its data is %s, and the answer %q", name, st.Data.State, st.Answers.DataSafe.Text)
		}
	}
	for _, s := range situations {
		check(s.name, healthy(), s.change)
	}
	for _, s := range mirrorSituations {
		check(s.name, mirrored(), s.change)
	}
}

// diskless has the holder serve from its peer's disk.
func (w *world) diskless() {
	w.disk(n1).State, w.disk(n1).Problem = cluster.ReplicaDetached, failed("its disk has failed")
	w.disk(n2).PeerState = cluster.ReplicaDetached
}

func TestNoDrainOfTheOnlyDataIsCalledHarmless(t *testing.T) {
	w := mirrored()
	w.diskless()
	if all, err := w.Drain("n2"); err != nil || all[0].Outcome != api.DrainMayGoDown {
		t.Errorf("the holder's only disk: %+v, %v", all, err)
	}
	for _, s := range mirrorSituations {
		w := mirrored()
		s.change(w)
		all, _ := w.Drain("n1")
		if len(all) > 0 && w.Reports[n1] == nil && strings.Contains(all[0].Message, "is filled") {
			t.Errorf("%s: n1 is silent, and the forecast is %+v", s.name, all[0])
		}
	}
}

func TestADrainDoesNotAskForARemovedNodeBack(t *testing.T) {
	w := healthy()
	w.remove(n3)
	w.status(t)
	effects, err := w.Drain("n2")
	if err != nil || len(effects) != 1 || !strings.Contains(effects[0].Message, "n3 was removed") {
		t.Errorf("got %+v, %v", effects, err)
	}
}
