package cluster

import (
	"crypto/ed25519"
	"encoding/json"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lease"
)

func withSettings() api.Policy {
	private, variables := []string{"private"}, map[string]string{"private": "private"}
	return api.Policy{
		Name: "web", Command: private, Env: variables, Secrets: map[string]string{"private": "db"}, User: "private",
		Registry: &api.Registry{Username: "private"}, Ready: &api.Probe{HTTP: "/?private", Exec: private},
		Volume:      &api.Volume{Attach: private, Detach: private, Options: private},
		ColdStandby: &api.ColdStandby{Start: []string{"start-it"}, Stop: private, Reset: private},
		Project: &api.Project{Services: []api.Service{{
			Name: "app", Entrypoint: private, Command: private, Env: variables, Labels: variables,
			Health: &api.HealthCheck{Test: private}, Files: []api.File{{Target: "private"}},
		}}},
	}
}

func TestEachNodeReadsOnlyWhatItNeeds(t *testing.T) {
	signer, roster := &Signer{Key: ed25519.NewKeyFromSeed(make([]byte, 32))}, &Roster{}
	var nodes []*Identity
	for range 3 {
		id := NewIdentity()
		nodes, roster.Members = append(nodes, id), append(roster.Members, id.Member())
	}
	candidate, voter, relay := nodes[0], nodes[1], nodes[2]
	whole := Manifest{Policy: withSettings(), Salt: "private", Lease: lease.Config{
		Candidates: []lease.NodeID{candidate.ID()}, Voters: []lease.NodeID{candidate.ID(), voter.ID()},
	}}
	tombstone := whole
	tombstone.Deleted = true
	for name, c := range map[string]struct {
		m               Manifest
		exposure        Exposure
		decrypt         func(*Manifest) error
		settings, start bool
	}{
		"the controller":         {whole, ExposeNone, signer.Decrypt, true, true},
		"a candidate":            {whole, ExposeNone, candidate.Decrypt, true, true},
		"a voter":                {whole, ExposeNone, voter.Decrypt, false, true},
		"a relay":                {whole, ExposeNone, relay.Decrypt, false, false},
		"with an older voter":    {whole, ExposeStart, relay.Decrypt, false, true},
		"with an older runner":   {whole, ExposeAll, relay.Decrypt, true, true},
		"a tombstone, candidate": {tombstone, ExposeAll, candidate.Decrypt, false, false},
	} {
		sent, err := signer.Encrypt(c.m, roster, c.exposure)
		text, _ := json.Marshal(sent)
		var got Manifest
		if err != nil || json.Unmarshal(text, &got) != nil || c.decrypt(&got) != nil {
			t.Fatalf("%s cannot read it: %v", name, err)
		}
		text, _ = json.Marshal(got)
		if c.settings && (!reflect.DeepEqual(got.Policy, withSettings()) || got.Salt != whole.Salt) ||
			!c.settings && strings.Contains(string(text), "private") || slices.Contains(got.StartCommand(), "start-it") != c.start {
			t.Errorf("%s reads %s", name, text)
		}
	}
}

func TestVersion1Settings(t *testing.T) {
	text, err := os.ReadFile("testdata/v1/settings.json")
	var m Manifest
	if err != nil || json.Unmarshal(text, &m) != nil || !m.Policy.IsPublic() {
		t.Fatalf("the sample is %s, %v", text, err)
	}
	signer := &Signer{Key: ed25519.NewKeyFromSeed(make([]byte, 32))}
	if err := signer.Decrypt(&m); err != nil || m.Policy.Env["A"] != "b" || m.Salt != "s" {
		t.Errorf("got %+v, %v", m, err)
	}
}
