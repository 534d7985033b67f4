package controller

import (
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/controller/plan"
	"github.com/incumbent-ha/incumbent/controller/records"
	"github.com/incumbent-ha/incumbent/controller/roll"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

func withPassword(password string, candidates ...string) api.Policy {
	return api.Policy{Name: "web", Image: "web:1", Candidates: candidates, Env: map[string]string{"PASSWORD": password}}
}

// awaitPassword waits for a node's manifest to show it, or with "" to show none.
func (h *host) awaitPassword(password string) {
	h.w.t.Helper()
	h.w.await(h.Hostname+" reads the password "+password, func() bool {
		m := h.manifest("web")
		return m != nil && m.Policy.Env["PASSWORD"] == password
	})
}

func TestSettingsAreEncryptedOnceEveryCandidateCanReadThem(t *testing.T) {
	w, n := newWorld(t, "n1", "n2", "n3")
	w.apply(withPassword("hunter2", "n1", "n2"))
	n[1].awaitPassword("hunter2")
	n[2].awaitPassword("")
	first := n[1].manifest("web")
	guess := plan.Spec{Policy: first.Policy, Pins: first.Pins, Data: first.Data}
	if guess.Workload() == first.Workload || n[2].manifest("web").Salt != "" {
		t.Error("another node can test a guess against the digest")
	}
	if guess.Salt = first.Salt; guess.Workload() != first.Workload {
		t.Error("the guess was not the right one")
	}

	released.Store(n[1].node.Self.ID, true)
	n[2].awaitPassword("hunter2")
	if why := n[2].manifest("web").Notes.Exposed; why == nil || !strings.Contains(why.Message, "n2") {
		t.Errorf("status would say %+v", why)
	}
	released.Delete(n[1].node.Self.ID)
	n[2].awaitPassword("")

	c := w.ctl.admin
	must(c.changeRoll(t.Context(), func(*roll.Roll, roll.View) (*roll.Roll, error) {
		staged := api.NodeUpgrade{Version: "0.0.1", UpdatePhase: api.UpdateQueued}
		return &roll.Roll{ID: 1, Steps: []roll.Step{{NodeUpgrade: staged, Node: n[0].node.Self.ID, Lacks: cluster.Features}}}, nil
	}))
	n[2].awaitPassword("hunter2")
	must(c.CancelUpgrade(t.Context()))
	n[2].awaitPassword("")

	w.ctl.restart()
	slower := withPassword("hunter2", "n1", "n2")
	slower.StopTimeout = 1e9
	w.apply(slower)
	w.await("n1 has the change", func() bool { return n[0].manifest("web").Policy.StopTimeout == slower.StopTimeout })
	if got := n[0].manifest("web").Workload; got != first.Workload {
		t.Errorf("the workload went from %s to %s", first.Workload, got)
	}
}

func TestARestoredControllerReadsLaterSettingsWithNoCandidateUp(t *testing.T) {
	w, n := newWorld(t, "n1", "n2", "n3", "n4")
	backup := must(w.ctl.admin.Backup(t.Context()))
	w.apply(withPassword("hunter2", "n1"))
	n[1].awaitPassword("")
	n[0].destroy()
	w.ctl.destroy()
	w.takeOver(n[1], backup)
	if got := w.apply(withPassword("hunter2", "n1")); got.Outcome != api.OutcomeUnchanged {
		t.Errorf("applied again: %+v", got)
	}
}

// A save can fail after its commit. Nothing then advances that roll, and it cannot be cancelled.
func TestARollbackThatFailedToStartExposesNoSettings(t *testing.T) {
	w, n := newWorld(t, "n1", "n2")
	must(0, w.ctl.admin.store.commit(func(tx *records.Tx) error {
		tx.Put(tableMeta, keyRoll, &roll.Roll{ID: 1})
		tx.Delete(tableMeta, keyEncrypting)
		return nil
	}))
	w.apply(withPassword("hunter2", "n1"))
	w.await("n2 has the manifest", func() bool { return n[1].manifest("web") != nil })
	if got := n[1].manifest("web").Policy.Env["PASSWORD"]; got != "" {
		t.Errorf("a node that is no candidate reads %q", got)
	}
}
