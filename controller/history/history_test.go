package history

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
)

// story feeds a log the steps that a planner takes. A version's digest is a word.
type story struct {
	Log
	inForce, applied string
	operation        uint64
}

func (s *story) step(inForce string, step Step) {
	step.Before, step.InForce, step.Applied, step.Active = s.inForce, inForce, s.applied, []uint64{s.operation}
	step.Changes = func() []api.Change { return []api.Change{{Field: strings.ReplaceAll(s.applied, "_", " ")}} }
	s.inForce = inForce
	s.Follow(step)
	s.Trim()
}

// tell takes "a" for an apply that works, "a!" for one that the planner rolls back, "a?" for one
// that fails and stays, "a." for one that waits, and "a<1" for a rollback to version 1.
func tell(words string) *story {
	s := &story{}
	for word := range strings.FieldsSeq(words) {
		var step Step
		word, to, _ := strings.Cut(word, "<")
		_, _ = fmt.Sscan(to, &step.Restores)
		before := s.inForce
		if s.applied == s.inForce {
			s.operation++
		}
		s.applied, step.Operation = strings.TrimRight(word, "!?."), s.operation
		if !strings.HasPrefix(word, "secret_") {
			step.Events = []api.Event{{Type: api.EventPolicyApplied}}
		}
		if strings.HasSuffix(word, ".") {
			s.step(before, step)
			continue
		}
		s.step(s.applied, step)
		end := api.Event{Type: api.EventOperationFailed, Operation: s.operation, Reason: api.CodeCrashed}
		if strings.HasSuffix(word, "!") {
			s.applied = before
			s.step(before, Step{Operation: s.operation})
		} else if word == s.applied {
			end.Type = api.EventOperationDone
		}
		s.step(s.applied, Step{Events: []api.Event{end}, Proven: !strings.HasSuffix(word, "?")})
	}
	return s
}

func TestStatesAndWhatARollbackUndoes(t *testing.T) {
	for words, want := range map[string]string{
		"a":             "done* | has no earlier version that worked",
		"a b":           "done done* | 1",
		"a b a":         "done done done* | 2",
		"a b?":          "done failed* | 1",
		"a b? c?":       "done failed failed* | 1",
		"a b c!":        "done done* rolled_back | version 3, is undone already",
		"a b! c":        "done rolled_back done* | 1",
		"a b c b<2":     "done done rolled_back done* | rolled back to version 2 already",
		"a b a<1 c":     "done rolled_back done done* | 3",
		"a b. c.":       "done* cancelled pending | 1",
		"a b secret_pw": "done done done* | was to a secret",
	} {
		s, got := tell(words), ""
		for _, v := range s.Versions() {
			got += string(v.State) + map[bool]string{true: "* ", false: " "}[v.InForce]
		}
		to, err := s.Undo("web")
		states, undo, _ := strings.Cut(want, "| ")
		if got != states || (undo != fmt.Sprint(to) && (err == nil || !strings.Contains(err.Error(), undo))) {
			t.Errorf("%s: got %s| %d, %v; want %s", words, got, to, err, want)
		}
	}
}

func TestFailuresDoNotPushOutTheLastVersionThatWorked(t *testing.T) {
	words := "a b"
	for i := range 2 * MaxVersions {
		words += fmt.Sprintf(" v%d?", i)
	}
	s := tell(words)
	if to, err := s.Undo("web"); to != 2 || len(s.Entries) != MaxVersions {
		t.Errorf("it goes to %d of %d versions: %v", to, len(s.Entries), err)
	}
}

func TestDiffNamesEachFieldOfEachService(t *testing.T) {
	version := func(env map[string]string, image, conf, key string) Content {
		mount := func(name, target string) api.Mount {
			return api.Mount{Kind: api.MountBind, Source: api.CarriedSource(name), Target: target, ReadOnly: true}
		}
		return Content{
			Policy: api.Policy{Name: "shop", Project: &api.Project{Services: []api.Service{
				{Name: "db", Image: "postgres", Env: env},
				{Name: "web", Image: image, Mounts: []api.Mount{mount("0", "/conf"), mount("1", "/key")}},
			}}},
			Files: api.Carried{{Path: "0", Kind: api.CarriedFolder}, {Path: "0/a", Content: []byte(conf)}, {Path: "1", Secret: "key", Content: []byte(key)}},
		}
	}
	before := version(map[string]string{"PIN": "12", "GONE": "x", "URL": "db://hunter2@db"}, "web:1", "one", "k1")
	after := version(map[string]string{"NEW": "", "URL": "db://db"}, "web:2", "\xff", "k2")
	after.Policy.Secrets = map[string]string{"PIN": "pin"}
	var got []string
	for _, c := range Diff(before, after, []string{"hunter2", "postgres"}) {
		got = append(got, fmt.Sprintf("%s: %s > %s", c.Field, *cmp.Or(c.Old, new("none")), *cmp.Or(c.New, new("none"))))
	}
	want := `secrets.PIN: none > pin
services.db.env.GONE: x > none
services.db.env.NEW: none > 
services.db.env.PIN: (secret) > none
services.db.env.URL: db://(secret)@db > db://db
services.web.files./conf/a: one > (1 bytes, SHA-256 a8100ae6aa19)
services.web.files./key: (secret) > (secret)
services.web.image: web:1 > web:2`
	if strings.Join(got, "\n") != want {
		t.Errorf("got\n%s", strings.Join(got, "\n"))
	}
	if !before.Exposes([]string{"hunter2"}, after) || before.Exposes([]string{"postgres"}, after) {
		t.Error("only a password that has left the settings exposes a version")
	}
}

func TestTheSampleLosesNothing(t *testing.T) {
	var stored struct {
		Log     Log     `json:"log"`
		Content Content `json:"content"`
	}
	var want, got any
	text, err := os.ReadFile("testdata/v1.json")
	if err := cmp.Or(err, json.Unmarshal(text, &stored), json.Unmarshal(text, &want)); err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal([]byte(compact(stored)), &got); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("it is written back as %s", compact(stored))
	}
}
