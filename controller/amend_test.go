package controller

import (
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

func TestAmendKeepsThePinAndStrictTakesBackAutomaticFailover(t *testing.T) {
	w, n := newWorld(t, "n1", "n2", "n3")
	w.apply(api.Policy{Name: "web", Image: "web:1", PartitionMode: api.PartitionAvailable})
	w.edit(func() { w.images = map[string]cluster.Pin{"*/web:1": {ID: "sha256:two"}} })
	amend := func(policy string, a api.Amendment) error {
		_, err := w.ctl.admin.Amend(t.Context(), policy, a)
		return err
	}
	wantCode(t, "another policy", amend("wbe", api.Amendment{}), api.CodeNotFound)
	wantCode(t, "a wrong mode", amend("web", api.Amendment{PartitionMode: "lax"}), api.CodeInvalid)
	wantCode(t, "a wrong witness", amend("web", api.Amendment{Witness: "n9"}), api.CodeInvalid)
	must(0, amend("web", api.Amendment{PartitionMode: "Strict"}))
	w.await("n1 has the change", func() bool { m := n[0].manifest("web"); return m != nil && !m.Lease.Available })
	if m := n[0].manifest("web"); m.Pins["web:1"].ID != "sha256:one" || m.Policy.LegacyFailover != api.LegacyManual {
		t.Errorf("got %+v with %+v", m.Policy, m.Pins)
	}
	must(w.ctl.admin.Disable(t.Context(), "web"))
	wantCode(t, "a disabled policy", amend("web", api.Amendment{PartitionMode: api.PartitionAvailable}), api.CodeConflict)
}

func TestAStaleAmendmentChangesNothing(t *testing.T) {
	w, n := newWorld(t, "n1", "n2", "n3")
	w.apply(api.Policy{Name: "web", Image: "web:1", Candidates: []string{"n1", "n2"}})
	amend := func(a api.Amendment) error {
		_, err := w.ctl.admin.Amend(t.Context(), "web", a)
		return err
	}
	must(0, amend(api.Amendment{PartitionMode: "available", IfPartitionMode: "Strict", IfWitness: "auto"}))
	wantCode(t, "an old mode", amend(api.Amendment{Witness: "n3", IfPartitionMode: "strict", IfWitness: "auto"}), api.CodeConflict)
	// This passes only if the refused one has left the witness alone.
	must(0, amend(api.Amendment{Witness: "n3", IfPartitionMode: "available", IfWitness: "auto"}))
	wantCode(t, "an old witness", amend(api.Amendment{PartitionMode: "strict", IfWitness: "auto"}), api.CodeConflict)
	w.await("n1 has both changes", func() bool {
		m := n[0].manifest("web")
		return m != nil && m.Policy.Witness == "n3" && m.Policy.PartitionMode == api.PartitionAvailable
	})
}
