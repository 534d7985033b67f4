package controller

import (
	"maps"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

func TestAdoptingADatabaseHidesItsPasswordAndKeepsItWithItsData(t *testing.T) {
	w, n := newWorld(t, "n1", "n2", "n3")
	db := api.Service{
		Name: "db", Image: "web:1", Network: api.NetworkHost, Env: map[string]string{"PASSWORD": "hunter2", "MODE": "kept"},
		Mounts: []api.Mount{{Kind: api.MountVolume, Source: "pg", Target: "/data"}}, StopGrace: api.Duration(time.Minute),
	}
	w.edit(func() {
		w.containers = map[string]cluster.Inspection{"n1/db": {ID: "c1", Project: api.Project{Services: []api.Service{db}}}}
	})
	must(w.ctl.admin.SetSecret(t.Context(), "pw", []byte("hunter2")))
	policy := api.Policy{Name: "db", Adopt: "db", Secrets: map[string]string{"PASSWORD": "pw"}}
	if _, err := w.ctl.admin.Apply(t.Context(), api.ApplyRequest{Policies: []api.Policy{policy}}); api.CodeOf(err) != api.CodeLocalData {
		t.Fatalf("with three candidates, apply gave %v", err)
	}
	policy.Candidates = []string{"n1"}
	if got := w.apply(policy); !warned(got, api.CodeComposeNotice) {
		t.Errorf("apply warned of %+v", got.Warnings)
	}
	w.await("n1 has the policy", func() bool { return n[0].manifest("db") != nil })
	if env := n[0].manifest("db").Policy.Project.Services[0].Env; !maps.Equal(env, map[string]string{"MODE": "kept"}) {
		t.Errorf("the manifest has %v", env)
	}
	if again := w.apply(policy); again.Outcome != api.OutcomeUnchanged {
		t.Errorf("applied again: %+v", again)
	}
}
