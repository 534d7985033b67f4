package policyfile

import (
	"bytes"
	"encoding/json"
	"math"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/incumbent-ha/incumbent/api"
)

func wholeFile(content []byte) api.PolicyFile {
	word := "x"
	if utf8.Valid(content) && len(content) < 1000 {
		word = string(content)
	}
	web := api.Service{
		Name: "web", Image: "web:1", Network: api.NetworkBridge, Entrypoint: []string{}, Command: []string{"null", "", word},
		Env: map[string]string{"A": "010", "B": "", "C": word, "<<": "~"}, StopGrace: api.NoGrace, MemorySwap: -1,
		Ulimits: []api.Ulimit{{Name: "nofile", Soft: -1, Hard: math.MaxInt64}},
		Mounts:  []api.Mount{{Kind: api.MountBind, Source: api.CarriedSource("0"), Target: "/conf", Name: "./conf", ReadOnly: true}},
		Files:   []api.File{{Target: "/config", Content: content[:min(len(content), 1000)], Mode: 0o444}},
		Health:  &api.HealthCheck{Test: []string{"CMD", "true"}},
	}
	return api.PolicyFile{
		Policy: api.Policy{
			Name: "shop", Compose: api.PathList("a.yaml", "b.yaml"), Project: &api.Project{Services: []api.Service{web}},
			Routes: []api.Route{{Listen: "80", Service: "web"}, {Listen: "53", Protocol: "udp", Service: "web"}},
		}.WithDefaults(),
		Pins: map[string]api.Pin{"web:1": {ID: "sha256:" + strings.Repeat("1", 64)}},
		Files: api.Carried{
			{Path: "0", Kind: api.CarriedFolder, Mode: 0o755, UID: math.MaxUint32},
			{Path: "0/file", Kind: api.CarriedRegular, Mode: 0o640, Content: content},
			{Path: "0/key", Kind: api.CarriedRegular, Secret: "key", Encrypted: []byte{1, 2}},
		},
	}
}

func yamlOf(t testing.TB, file api.PolicyFile) string {
	t.Helper()
	var text bytes.Buffer
	if err := WriteWhole(&text, file); err != nil {
		t.Fatal(err)
	}
	return text.String()
}

func readsBack(t *testing.T, content []byte) {
	t.Helper()
	file := wholeFile(content)
	want, _ := json.Marshal(file)
	printed := yamlOf(t, file)
	for _, text := range []string{printed, "\ufeff" + strings.ReplaceAll(printed, "\n", "\r\n"), string(want)} {
		all, err := read(text)
		if err != nil {
			t.Fatalf("%v\n%.3000s", err, text)
		}
		if got, _ := json.Marshal(api.PolicyFile{Policy: all[0], Pins: all[0].Pinned, Files: all[0].Project.Carried}); !bytes.Equal(got, want) {
			t.Fatalf("got  %.3000s\nwant %.3000s\n%.3000s", got, want, text)
		}
	}
}

func FuzzAWholeFileReadsBackTheSame(f *testing.F) {
	for _, seed := range []string{
		"", "a\n", "a", "a\n\n\n", "\n", " a\nb", "a\r\nb\r\n", "a\n\tb\n\t\n", "a \n ", "\x00\xff", "a\n---\n# b\n", "\ufeffa\n", "a\u2028b\n", "\x1b[2J\n", "a\n\u00a0\n", "null",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(readsBack)
}

func TestTheLargestFilesFitAPolicyFile(t *testing.T) {
	noise := make([]byte, api.MaxCarriedSize)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	for _, content := range [][]byte{noise, bytes.Repeat([]byte("a\n"), len(noise)/2), bytes.Repeat([]byte("abcde\n"), len(noise)/6)} {
		readsBack(t, content)
	}
}

func TestAWholeFileCanBeEdited(t *testing.T) {
	text := yamlOf(t, wholeFile([]byte("listen 80;\nroot /srv;\n")))
	edit := func(old, with string) ([]api.Policy, error) {
		if !strings.Contains(text, old) {
			t.Fatalf("there is no %q in\n%s", old, text)
		}
		return read(strings.ReplaceAll(text, old, with))
	}
	if all, err := edit("  listen 80;\n", "  listen 81;\n"); err != nil || string(all[0].Project.Carried[1].Content) != "listen 81;\nroot /srv;\n" {
		t.Errorf("an edit of the text gave %v", err)
	}
	if all, err := edit("mode: 0640", "mode: 0600"); err != nil || all[0].Project.Carried[1].Mode != 0o600 {
		t.Errorf("an edit of the mode gave %v", err)
	}
	for _, c := range [][3]string{
		{"mode: 0640", "mode: 644", "more than permissions"},
		{"mode: 0640", "mode: rw", "a mode such as"},
		{"mode: 0640", "content: YQ==", "remove one"},
		{"text: |", "content: |", "expected base64"},
		{"secret: key", "secret: key\n    text: new", "in place of its text"},
		{"path: 0/file", "path: ../file", "no plain relative path"},
		{"sha256:1", "sha256:", "give one of `digest` and `id`"},
	} {
		if _, err := edit(c[0], c[1]); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%q gave %v, want %q", c[1], err, c[2])
		}
	}
}

func TestWhatAReadOnlyTokenSeesIsNeverApplied(t *testing.T) {
	plain := api.PolicyFile{Policy: api.Policy{Name: "web", Image: "web:1", Command: []string{"/web", "hunter2"}}}
	for _, file := range []api.PolicyFile{wholeFile([]byte("hunter2")), plain} {
		text := yamlOf(t, file.ReadOnly())
		if _, err := read(text); strings.Contains(text, "hunter2") || err == nil || !strings.Contains(err.Error(), "admin rights") {
			t.Errorf("got %v for\n%s", err, text)
		}
	}
}

func TestEveryKindOfPolicyIsPrintedWhole(t *testing.T) {
	units := "{name: db, unit: [a, b.timer], unmanagedData: [], address: [192.0.2.1/24, '2001:db8::1/64'], timing: {renew: 200ms, term: 2s}}"
	for _, text := range append(examples(t), units) {
		all, err := read(text)
		if err != nil {
			t.Fatal(err)
		}
		for _, p := range all {
			printed := yamlOf(t, api.PolicyFile{Policy: p})
			if again, err := read(printed); err != nil || !reflect.DeepEqual(again[0], p) {
				t.Errorf("got %+v, %v from\n%s", again, err, printed)
			}
		}
	}
}
