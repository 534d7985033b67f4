package server

import (
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
)

func (f *fake) PolicyFile(_ ctx, name string, version uint64) (api.PolicyFile, error) {
	f.record("PolicyFile", name, version)
	const password = "hunter2"
	words, env := []string{password}, map[string]string{"KEY": password}
	service := api.Service{Name: "db", Env: env, Command: words, Labels: env, Files: []api.File{{Content: []byte(password)}}}
	return api.PolicyFile{
		Policy: api.Policy{
			Name: name, Env: env, Command: words, AddressCommand: words, Secrets: map[string]string{"TOKEN": "token-name"},
			Ready: &api.Probe{HTTP: "/?" + password}, Project: &api.Project{Services: []api.Service{service}},
		},
		Files: api.Carried{{Path: "0", Content: []byte(password)}},
	}, nil
}

func (f *fake) History(_ ctx, name string) ([]api.PolicyVersion, error) {
	return did[[]api.PolicyVersion](f, "History", name)
}

func (f *fake) RollBack(_ ctx, name string, r api.RollbackRequest) (api.RollbackResult, error) {
	return did[api.RollbackResult](f, "RollBack", name, r)
}

func TestOnlyAnAdminGetsAPolicysSettings(t *testing.T) {
	s := newServer(newFake(1))
	for token, whole := range map[string]bool{"root": true, "reader": false} {
		text := ask(s.handler(s.authorize), "GET /v1/policies/{name}/file", token, "").Body.String()
		shown := strings.Contains(text, "hunter2") || strings.Contains(text, "aHVudGVyMg")
		if shown != whole || !strings.Contains(text, `"KEY"`) || !strings.Contains(text, "token-name") {
			t.Errorf("%s got %s", token, text)
		}
	}
}
