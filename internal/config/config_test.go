package config

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
)

func file(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func contents(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestNoFileGivesTheDefaults(t *testing.T) {
	for _, path := range []string{filepath.Join(t.TempDir(), "missing"), file(t, "# nothing\n"), file(t, "limits:\n")} {
		if c, err := Load(path); err != nil || !reflect.DeepEqual(c, Default()) {
			t.Errorf("got %+v, %v", c, err)
		}
	}
}

func TestTheManualHasEveryKeyWithItsDefault(t *testing.T) {
	example := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindStringSubmatch(contents(t, "../../docs/reference/config.md"))[1]
	want := Default()
	want.Name, want.Roles, want.Advertise = "n1", []api.Role{api.RoleRunner}, []string{"192.0.2.7"}
	want.RuntimeSocket, want.FaultDomain, want.Zone = want.Socket(), "rack-1-host-3", "east"
	if got, err := Load(file(t, example)); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v, %v\nwant %+v", got, err, want)
	}
	for _, path := range keysOf(reflect.TypeFor[Config](), "") {
		if key := path[strings.LastIndex(path, ".")+1:]; !regexp.MustCompile(`(?m)^ *` + key + ":").MatchString(example) {
			t.Errorf("docs/reference/config.md lacks %s", path)
		}
	}
}

func TestLoadKeepsTheDefaultsOfOmittedKeys(t *testing.T) {
	want := Default()
	want.Roles, want.Runtime = []api.Role{api.RoleController, api.RoleRelay}, RuntimeDocker
	want.Leases, want.Ports.Mesh = false, 1
	got, err := Load(file(t, "\ufeffroles: [Controller]\r\nruntime: Docker\r\nleases: No\r\nports: {mesh: 1}\r\n"))
	if err != nil || !reflect.DeepEqual(got, want) || got.Socket() != "/run/docker.sock" {
		t.Errorf("got  %+v, %v\nwant %+v", got, err, want)
	}
}

func TestMistakes(t *testing.T) {
	for text, want := range map[string]string{
		"faultdomain: a":                  `line 2: faultdomain: unknown key; did you mean "faultDomain"?`,
		"limits:\n  conections: 1":        `line 3: limits.conections: unknown key; did you mean "connections"?`,
		"roles: [runer]":                  `did you mean "runner"?`,
		"runtime: podman":                 `line 2: runtime: "podman" is not known; write containerd or docker`,
		"advertise: [10.0.0.1:7440]":      "line 2: advertise[0]: ",
		"leases: maybe":                   "line 2: leases: expected true or false",
		"ports: {link: 7441}":             "line 2: ports: controller and link are both TCP port 7441",
		"api: {listen: 7443, tls: false}": "line 2: api.tls: tokens would cross the network in the clear",
		"events: {webhook: hunter2}":      "line 2: events.webhook: this is not a web address",
		"events: {retention: 90}":         "line 2: events.retention: 90 has no unit",
		"version: 2\nnovelty: true":       "line 2: this config has version 2",
		"name: b":                         "line 2: name: already set on line 1; remove one",
		"---\nzone: b":                    "line 3: a config is one document",
	} {
		_, err := Load(file(t, "name: a\n"+text))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") || strings.Contains(err.Error(), "hunter2") ||
			strings.Contains(err.Error(), "put a line `---`") {
			t.Errorf("%q:\n got %v\nwant %s", text, err, want)
		}
	}
}

func save(path string, c Config) error { return File{Path: path}.Edit(func(old *Config) { *old = c }) }

func TestSaveKeepsWhatTheUserWrote(t *testing.T) {
	path := file(t, "# An old host.\nleases: false # until upgraded\nname: old # who it is\n")
	c, err := Load(path)
	if err != nil {
		t.Fatal(err)
	}
	c.Name, c.Roles, c.Advertise = "007", []api.Role{api.RoleRunner}, []string{"fd00::1"}
	if err := save(path, c); err != nil {
		t.Fatal(err)
	}
	const want = "# An old host.\nleases: false # until upgraded\nname: '007' # who it is\nadvertise: [\"fd00::1\"]\nroles: [runner]\n"
	if got := contents(t, path); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}

	c.Runtime = "podman"
	if err := save(path, c); err == nil || contents(t, path) != want {
		t.Errorf("a wrong config was saved: %v", err)
	}
}

func TestSaveMakesTheFile(t *testing.T) {
	path, c := filepath.Join(t.TempDir(), "incumbent", "config.yaml"), Default()
	c.Name, c.Leases, c.API.Listen = "n1", false, "7443"
	if err := save(path, c); err != nil {
		t.Fatal(err)
	}
	if got, err := Load(path); err != nil || !reflect.DeepEqual(got, c) || !strings.Contains(contents(t, path), "version: 1\n") {
		t.Errorf("got %+v, %v from:\n%s", got, err, contents(t, path))
	}
}

func TestALaterVersionOfTheNotedKeysIsNotReplaced(t *testing.T) {
	const record = `{"version": 2, "keys": {}}`
	f := File{StateDir: t.TempDir()}
	path := filepath.Join(f.StateDir, KeysFile)
	if err := errors.Join(os.WriteFile(path, []byte(record), 0o600), f.NoteKeys()); err != nil || contents(t, path) != record {
		t.Errorf("got %v, and %s", err, contents(t, path))
	}
}

func TestAfterARollbackALaterReleasesKeysAreSkippedAndATypoIsNot(t *testing.T) {
	const text = "novelty: {on: true}\nlimits: {flows: 7, handshakes: 9}\n"
	f := File{Path: file(t, text), StateDir: t.TempDir()}
	if _, err := f.Load(); err == nil || !strings.Contains(err.Error(), "novelty: unknown key") {
		t.Errorf("before the later release has run: %v", err)
	}
	// The record is as a later release leaves it, and this one must not take its keys out.
	const record = `{"version": 1, "keys": ["limits", "limits.flows", "limits.handshakes", "novelty", "novelty.on", "unused"]}`
	if err := errors.Join(os.WriteFile(filepath.Join(f.StateDir, KeysFile), []byte(record), 0o600), f.NoteKeys()); err != nil {
		t.Fatal(err)
	}
	c, err := f.Load()
	if err != nil || c.Limits.Handshakes != 9 || !slices.Equal(f.Skipped(), []string{"limits.flows", "novelty"}) {
		t.Errorf("got %+v, %v, skipping %v", c.Limits, err, f.Skipped())
	}
	if !slices.Contains(f.noted().Keys, "reset.device") {
		t.Errorf("this release's keys are not among %v", f.noted())
	}
	c.Name = "n1"
	if err := f.Enrol(c); err != nil || contents(t, f.Path) != text+"name: n1\n" {
		t.Errorf("got %v, and:\n%s", err, contents(t, f.Path))
	}
	for text, want := range map[string]string{
		"novelti: true": "novelti: unknown key", "limits: {flows: 7, handshakes: many}": "limits.handshakes: ", "novelty: 1\nruntime: podman": "podman",
	} {
		f.Path = file(t, text)
		if _, err := f.Load(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}
