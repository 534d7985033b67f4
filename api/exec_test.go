package api

import (
	"strings"
	"testing"
)

func TestAnEventGetsOnlyTheProgram(t *testing.T) {
	for word, want := range map[string]string{
		"psql": "psql", "/usr/bin/g++-1.2": "/usr/bin/g++-1.2", "mysql -phunter2": "mysql…", "PASSWORD=hunter2": "PASSWORD…",
		"postgres://u:hunter2@db": "postgres…", "a\nb": "a…", "\x1b[2J": "…", strings.Repeat("é", 100): strings.Repeat("é", 64) + "…",
	} {
		if got := ProgramOf(word); got != want || ProgramOf(got) != got {
			t.Errorf("%q gave %q, and that %q", word, got, ProgramOf(got))
		}
	}
}

func TestABadExecIsRefusedAndNotQuoted(t *testing.T) {
	sh := []string{"sh"}
	for _, r := range []ExecRequest{
		{}, {Command: []string{"", "hunter2"}}, {Command: []string{"sh", "hunter2\xff"}}, {Command: []string{"sh", "hunter2\x00"}},
		{Command: sh, Env: []string{"hunter2"}}, {Command: sh, Env: []string{"=hunter2"}}, {Command: sh, Workdir: "srv"},
		{Command: []string{"sh", strings.Repeat("hunter2", MaxExecRequest/7)}},
	} {
		if err := r.Check(); CodeOf(err) != CodeInvalid || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.80v: %v", r.Command, err)
		}
	}
	if err := (ExecRequest{Command: []string{"sh", ""}, Env: []string{"A="}, Workdir: "/"}).Check(); err != nil {
		t.Error(err)
	}
}
