package compose

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
)

func lines(n int, line func(i int) string) string {
	var b strings.Builder
	for i := range n {
		b.WriteString(line(i) + "\n")
	}
	return b.String()
}

func web(settings string) string { return "services:\n  web: {image: web, " + settings + "}\n" }

func TestServicesThatDependOnAllBeforeThem(t *testing.T) {
	var before []string
	policy, _, err := fill(t, api.Policy{}, one("services:\n"+lines(api.MaxServices, func(i int) string {
		name := fmt.Sprint("s", api.MaxServices-i)
		line := fmt.Sprintf("  %s: {image: web, depends_on: [%s]}", name, strings.Join(before, ","))
		before = append(before, name)
		return line
	})))
	if err != nil {
		t.Fatal(err)
	}
	for i, s := range policy.Project.Services {
		if s.Name != before[i] || len(s.DependsOn) != i {
			t.Errorf("service %d is %s, with %d dependencies", i, s.Name, len(s.DependsOn))
		}
	}
}

func TestWhatIsOverALimitIsRefusedByName(t *testing.T) {
	// Unchecked, these would end too, so a missing limit fails the test and harms nothing.
	doubling := "V0=12345678\n" + lines(22, func(i int) string { return fmt.Sprintf("V%d=${V%d}${V%[2]d}", i+1, i) })
	nested := strings.Repeat("${A:-", maxDefaults+1) + strings.Repeat("}", maxDefaults+1)
	large := strings.Repeat("#", maxFileSize+1)
	other := "\n  other: {image: web, "
	for _, c := range []struct{ compose, file, text, says string }{
		{web("env_file: a.env"), "a.env", doubling, "a.env: its variables expand to more than the limit of 4MiB"},
		{web("label_file: a.env"), "a.env", doubling, "a.env: its variables expand"},
		{web(""), ".env", doubling, ".env: its variables expand"},
		{web("command: [" + strings.Repeat("$A,", 9) + "]"), ".env", "A=" + large[:500_000], "compose.yaml: its variables expand"},
		{web("user: '" + nested + "'"), "", "", "services.web.user: more than the limit of 256"},
		{web("user: '" + strings.Repeat("${A-}", maxDefaults+1) + "'"), "", "", "limit of 256"},
		{web("env_file: a.env"), "a.env", "\nB=" + nested, "a.env: more than the limit of 256"},
		{web("env_file: a.env"), "a.env", large, "a.env is larger than the limit of 1MiB"},
		{"include: [a.yaml]", "a.yaml", large, "a.yaml is larger than the limit of 1MiB"},
		{web("extends: {file: a.yaml, service: web}"), "a.yaml", large, "a.yaml is larger than the limit of 1MiB"},
		{"include: [" + strings.Repeat("a.yaml,", maxFollowed+1) + "]", "a.yaml", web(""), "limit of 1000 times"},
		{web("depends_on: [other]") + other + "links: [web]}", "", "", "cycle detected: other -> web -> other"},
		{web("depends_on: [db]"), "", "", `depends on undefined service "db"`},
		{web("depends_on: [other]") + other + "profiles: [debug]}", "", "", "whose profile is not chosen"},
	} {
		files := one(c.compose)
		if c.file != "" {
			files[c.file] = c.text
		}
		if _, _, err := fill(t, api.Policy{}, files); err == nil || !strings.Contains(err.Error(), c.says) {
			t.Errorf("%.60q: got %.300v, want %q", c.compose, err, c.says)
		}
	}
}

func TestFilesOfVariablesKeepComposesOrder(t *testing.T) {
	pipe := filepath.Join(t.TempDir(), "pipe")
	if err := syscall.Mkfifo(pipe, 0o600); err != nil {
		t.Fatal(err)
	}
	go func() { _ = os.WriteFile(pipe, []byte("PIPED=yes\n"), 0o600) }()
	policy, _, err := fill(t, api.Policy{}, map[string]string{
		"compose.yaml": "include: [/dev/null]\n" + web("environment: {OWN: own, DOT: }, labels: {l: own}, label_file: [a.labels, b.labels], "+
			"env_file: [/dev/null, a.env, {path: none.env, required: false}, b.env, "+pipe+"], depends_on: {off: {condition: service_started, required: false}}") +
			"  worker: {image: web, env_file: " + pipe + "}\n  off: {image: web, profiles: [debug], env_file: none.env}\n",
		".env": "DOT=dot\nBOTH=dot\n", "a.env": "OWN=a\nBOTH=a\nA=a\nLATER=a\n", "b.env": "LATER=b\nALL=$OWN $BOTH $A $LATER\n",
		"a.labels": "l=a\nm=a\n", "b.labels": "n=${m}b\n",
	})
	if err != nil {
		t.Fatal(err)
	}
	s := policy.Project.Services
	env := map[string]string{"OWN": "own", "DOT": "dot", "BOTH": "a", "A": "a", "LATER": "b", "ALL": "own dot a b", "PIPED": "yes"}
	if !maps.Equal(s[0].Env, env) || s[1].Env["PIPED"] != "yes" || !maps.Equal(s[0].Labels, map[string]string{"l": "own", "m": "a", "n": "ab"}) {
		t.Errorf("got %v, %v and %v", s[0].Env, s[1].Env, s[0].Labels)
	}
}
