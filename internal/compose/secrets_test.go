package compose

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
)

var withPassword = api.Policy{Secrets: map[string]string{"PW": "db", "OTHER": "other"}}

func TestASecretIsFilledInWhereverTextReachesAContainer(t *testing.T) {
	t.Setenv("PW", "clear-in-the-shell")
	policy, notices, err := fill(t, withPassword, map[string]string{
		".env":    "PW=clear-in-dotenv\nDERIVED=d:${PW}\n",
		"app.env": "PW=clear-in-file\nFROM_FILE=f:${PW}\n",
		"compose.yaml": `services:
  app:
    image: x
    env_file: app.env
    environment: {A: "$PW", B: "u:${PW}@db", C: "${PW:-d}", D: "${PW:?e}", E: "${DERIVED}", F: "$${PW}", G: "${UNSET:-${PW}}"}
    entrypoint: [/e, "${PW}"]
    command: run --password=${PW} now
    healthcheck: {test: "check ${PW}"}
    labels: {l: "${PW}"}
    configs: [inline, variable]
configs: {inline: {content: "pw=${PW}"}, variable: {environment: PW}}
`})
	if text, _ := json.Marshal([]any{policy, notices}); err != nil || strings.Contains(string(text), "clear-in") || !policy.AimsSecrets() {
		t.Fatalf("got %s, %v", text, err)
	}
	value := `a b"$OTHER ${OTHER} ` + api.SecretMark("OTHER")
	s := policy.Project.Services[0].WithSecrets(map[string]string{"PW": value, "OTHER": "o"})
	got := fmt.Sprintf("%q %q %q %q %q %q %q", s.Env, s.Entrypoint, s.Command, s.Health.Test, s.Labels, s.Files[0].Content, s.Files[1].Content)
	want := `map["A":"=" "B":"u:=@db" "C":"=" "D":"=" "E":"d:=" "F":"${PW}" "FROM_FILE":"f:=" "G":"=" "OTHER":"o" "PW":"="] ` +
		`["/e" "="] ["run" "--password==" "now"] ["CMD-SHELL" "check ="] map["l":"="] "pw==" "="`
	if got = strings.ReplaceAll(got, strings.ReplaceAll(value, `"`, `\"`), "="); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestASecretGoesToTheServicesThatNameIt(t *testing.T) {
	policy, _, err := fill(t, withPassword, one(`services:
  a: {image: x, environment: [PW]}
  b: {image: x, environment: {URL: "u:${PW}@db"}}
  c: {image: x, command: [sh, -c, "login $$PW"]}
  d: {image: x, command: [sh, -c, "ls $$PWD"]}`))
	if err != nil {
		t.Fatal(err)
	}
	for _, s := range policy.Project.Services {
		env := s.WithSecrets(map[string]string{"PW": "p", "OTHER": "o"}).Env
		if _, has := env["PW"]; has != (s.Name != "d") || env["OTHER"] != "o" {
			t.Errorf("%s has %v", s.Name, env)
		}
	}
	earlier := api.Policy{Secrets: policy.Secrets, Project: &api.Project{Services: []api.Service{{Name: "a"}, {Name: "d"}}}}
	if lost := policy.SecretsLostSince(&earlier); len(lost) != 1 || !strings.HasPrefix(lost[0], "d no longer gets the secret PW") {
		t.Errorf("the warnings are %q", lost)
	}
	if lost := policy.SecretsLostSince(&policy); lost != nil {
		t.Errorf("applied again, it warns %q", lost)
	}
	// Such a project is as earlier releases made it, so applying it again changes nothing.
	if policy, _, err = fill(t, withPassword, one("services: {a: {image: x, environment: {PW: '${PW}'}}}")); err != nil || policy.AimsSecrets() {
		t.Errorf("got %+v, %v", policy.Project, err)
	}
}

func TestASecretIsRefusedWhereItCannotBeFilledIn(t *testing.T) {
	for _, settings := range []string{
		`image: "x:${PW}"`, `image: x, ports: ["${PW}:80"]`, `image: x, user: "${PW}"`, `image: x, volumes: ["/srv/${PW}:/d"]`,
		`image: x, labels: ["${PW}=a"]`, `image: x, hostname: "${PW}"`, `image: x, restart: "${PW}"`,
		`image: x, stop_grace_period: "${PW}"`, `image: x, read_only: "${PW}"`, `image: x, env_file: "${PW}"`,
	} {
		if _, _, err := fill(t, withPassword, one("services: {a: {"+settings+"}}")); err == nil || !strings.Contains(err.Error(), "${PW} is one of the policy's secrets") {
			t.Errorf("%s: got %v", settings, err)
		}
	}
	if _, _, err := fill(t, withPassword, one(`services: {a: {image: x, mem_limit: "${PW}"}}`)); err == nil || !strings.Contains(err.Error(), "policy's secrets") {
		t.Errorf("as a size: got %v", err)
	}
}

func TestAVariableCanAddToItsOwnSecret(t *testing.T) {
	policy, _, err := fill(t, withPassword, one("services: {a: {image: x, environment: {PW: '${PW}?tls=on'}}}"))
	if err != nil {
		t.Fatal(err)
	}
	if got := policy.Project.Services[0].WithSecrets(map[string]string{"PW": "db"}).Env["PW"]; got != "db?tls=on" {
		t.Errorf("got %q", got)
	}
}
