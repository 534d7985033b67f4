package policyfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/incumbent-ha/incumbent/api"
)

func read(text string) ([]api.Policy, error) { return Read("f", strings.NewReader(text)) }

func mustRead(t *testing.T, text string) []api.Policy {
	t.Helper()
	policies, err := read(text)
	if err != nil {
		t.Fatalf("%v\nin:\n%s", err, text)
	}
	return policies
}

const least = "name: web\nimage: web:1\n"

func TestDefaults(t *testing.T) {
	var out strings.Builder
	if err := Write(&out, mustRead(t, least+"ports: [80:8080]\nready: {http: /}\nroutes: [{listen: 81}]\n")); err != nil {
		t.Fatal(err)
	}
	const want = `name: web
image: "web:1"
network: bridge
ports: ["80:8080"]
mode: failover
replicas: 1
witness: auto
partitionMode: strict
legacyFailover: manual
timing: default
failbackAfter: never
stopTimeout: 10s
ready:
  http: /
  port: 81
  interval: 1s
  timeout: 2s
  startTimeout: 2m
  successThreshold: 1
  failureThreshold: 3
routes:
  - listen: 81
    port: 81
    protocol: tcp
`
	if out.String() != want {
		t.Errorf("got:\n%s\nwant:\n%s", out.String(), want)
	}
}

func TestValuesAreTakenAsWritten(t *testing.T) {
	p := mustRead(t, least+`
env: {A: 1.10, B: 010, C: no, D: 1e3, E: 2024-01-02, F: "", G: "null", H: 12:30}
command: [sleep, 0600]
user: 0
memory: 1.5g
timing: {term: 1m30s}
failbackAfter: Never
partitionMode: available
candidates:
`)[0]
	env := map[string]string{"A": "1.10", "B": "010", "C": "no", "D": "1e3", "E": "2024-01-02", "F": "", "G": "null", "H": "12:30"}
	timing := api.Timing{
		Renew: api.Duration(200 * time.Millisecond), Term: api.Duration(90 * time.Second), Margin: api.Duration(200 * time.Millisecond),
	}
	got := []any{p.Env, p.Command, p.User, p.Memory, p.Timing, p.FailbackAfter, p.LegacyFailover, len(p.Candidates)}
	want := []any{env, []string{"sleep", "0600"}, "0", api.Bytes(1536 << 20), timing, api.Duration(0), api.LegacyAuto, 0}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %v\nwant %v", got, want)
	}
}

// This holds the parser to the version that compose-go uses. Version 3 refuses the first two of these, and 4.0.0 the rest.
func TestArgumentsNeedNoQuotes(t *testing.T) {
	got := mustRead(t, least+`command: [http://a/?b, :8080, -, "it\'s"]#comment`)[0].Command
	if want := []string{"http://a/?b", ":8080", "-", "it's"}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestJSONEscapes(t *testing.T) {
	got := mustRead(t, `{"name": "a", "image": "x", "user": "0", "command": ["\ud83d\ude00 \/ \\", "`+"\u0085\u2028\x7f"+`"]}`)[0].Command
	if want := []string{"😀 / \\", "\u0085\u2028\x7f"}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const plain = "name: a\nimage: x\nmode: replicated\nreplicas: 2\ntiming: fast\ncandidates: [n1, n2]\nenv:\n  TEXT: |\n    é\n    two\n" +
		"---\nname: b\nimage: x\n"
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)
	want := mustRead(t, plain)
	for name, text := range map[string]string{
		"CRLF":            strings.ReplaceAll(plain, "\n", "\r\n"),
		"BOM":             "\ufeff" + plain,
		"UTF-16":          utf16,
		"no last newline": strings.TrimSuffix(plain, "\n"),
		"empty documents": "---\n# nothing\n---\n" + strings.Replace(plain, "---", "---\n\n---", 1) + "---\n",
		"lines of tabs":   "\t\n" + strings.ReplaceAll(plain, "x\n", "x\r\n\t \t\r\n") + "\t",
		"files joined":    "\ufeff" + strings.Replace(plain, "---\n", "---\n\ufeff", 1),
		"a YAML version":  "%YAML 1.2\n---\n" + plain,
		"JSON values in a row": "\t" + `{"name": "a", "image": "x", "mode": "replicated", "replicas": 2, "timing": "fast",` + "\n" +
			`"candidates": ["n1", "n2"], "env": {"TEXT": "é\ntwo\n"}}` + "\n\t\n" + `[] {"name": "b", "image": "x"}` + "\n\t",
		"letter case": strings.NewReplacer("replicated", "Replicated", "fast", "FAST", "n1", "N1").Replace(plain),
		"anchors": "- {x-base: &base {image: x, name: overridden}, <<: *base, name: a, mode: replicated, replicas: 2, timing: fast,\n" +
			"   candidates: [n1, n2], env: {TEXT: \"é\\ntwo\\n\"}}\n- {name: b, <<: [*base]}\n",
		"JSON with tabs": "[\n\t{\n\t\t\"name\":\"a\", \"image\": \"x\", \"mode\": \"replicated\", \"replicas\": 2.0, \"timing\": \"fast\",\n" +
			"\t\t\"candidates\": [\"n1\", \"n2\"], \"env\": {\"TEXT\": \"\\u00e9\\ntwo\\n\"}, \"ready\": null\n\t},\n" +
			"\t{\"name\": \"b\", \"image\": \"x\"}\n]",
	} {
		if got, err := read(text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestAMistakeInJSONKeepsItsLine(t *testing.T) {
	for text, want := range map[string]string{
		"{\"name\": \"a\", \"image\": \"x\"}\n\n  {\"name\": \"b\",\n\"imgae\": \"x\"}": "line 4: imgae: unknown key",
		"{\n\t\"name\": \"a\",\n\t// why\n\t\"image\": \"x\"\n}":                        "line 3: `//` begins no comment",
		"{\"name\": \"a\",\n\"image\": \"x\", // why\n\"user\": \"u\"}":                 "line 2: `//` begins no comment",
		"[{\n  \"name\": \"a\",\n  // why\n  \"image\": \"x\"\n}]":                      "line 3: `//` begins no comment",
		"{\"name\": \"a\"}\n{\n\"name\": \"b\"\n\"image\": \"x\"\n}":                    "line 4: not valid JSON: ",
		"{\"name\": \"a\"}\n\n{\n\"name\": \"b\"\n":                                     "line 3: the bracket opened here is not closed",
		"{\"name\": \"a\"}\n{\"name\": \"b\",\n}":                                       "line 3: not valid JSON: ",
		"```json\n{}\n```\n": "line 1: this is Markdown",
	} {
		if _, err := read(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q:\n got %v\nwant %s", text, err, want)
		}
	}
}

func TestAListenIsReadInAnySpelling(t *testing.T) {
	routes := mustRead(t, least+"routes: [{listen: 80.0}, {listen: 081}, {listen: 'UNIX:/Run/a', port: 1}]")[0].Routes
	if got := fmt.Sprintf("%s %s %s", routes[0].Listen, routes[1].Listen, routes[2].Listen); got != "80 81 unix:/Run/a" {
		t.Errorf("got %s", got)
	}
}

// Each mistake follows a valid first two lines, and must draw exactly one message.
var mistakes = []struct{ text, want string }{
	{"candidtes: [a]", `line 3: candidtes: unknown key; did you mean "candidates"?`},
	{"stop_timeout: 1s", `line 3: stop_timeout: unknown key; did you mean "stopTimeout"?`},
	{"mode:\u00a0failover\nuser: a", "line 3: the line has a no-break space"},
	{"zzz: 1", "line 3: zzz: unknown key; the keys here are name, image, "},
	{"routes:\n  - listen: 80\n    prot: udp", `line 5: routes[0].prot: unknown key; did you mean "p`},
	{"environment: {A: b}", `did you mean "env"?`},
	{"project: {services: [{name: a, image: a, network: host}]}", "line 3: project: a project comes from"},
	{"mode: failovr", `line 3: mode: "failovr" is not failover or replicated; did you mean "failover"?`},
	{"timing: patent", `line 3: timing: "patent" is not fast, default or patient; did you mean "patient"?`},
	{"stopTimeout: 30", "line 3: stopTimeout: 30 has no unit; write 30ms, 30s or 30m"},
	{"stopTimeout: soon", `line 3: stopTimeout: "soon" is not a duration`},
	{"stopTimeout: -1s", "line 3: stopTimeout: -1s is out of range"},
	{"stopTimeout: 0s", "line 3: stopTimeout: it cannot be zero"},
	{"failbackAfter: 0", "line 3: failbackAfter: zero could mean at once or never"},
	{"replicas: 0", "line 3: replicas: it cannot be zero"},
	{"replicas: 2", "line 3: replicas: failover mode runs one copy"},
	{"replicas: 1.5", `line 3: replicas: expected a whole number, found "1.5"`},
	{"mode: replicated", "line 3: mode: replicated mode needs the number of copies"},
	{"mode: replicated\nreplicas: 33", "line 4: replicas: 33 is out of range; write a value from 1 to 32"},
	{"mode: replicated\nreplicas: 3\ncandidates: [a, b]", "line 4: replicas: 3 replicas need as many candidates"},
	{"mode: replicated\nreplicas: 2\naddress: 192.0.2.1/24", "line 5: address: one address cannot follow 2 replicas"},
	{"timing:\n  renew: 1s\n  term: 2s", "line 5: timing.term: 2s would let one lost renewal stop the copy"},
	{"timing: {margin: 1ms}", "line 3: timing.margin: 1ms is out of range"},
	{"candidates: n1, n2", "line 3: candidates: expected a list, found \"n1, n2\"; write it like [n1, n2]"},
	{"candidates:\n- a\n- A", `line 5: candidates[1]: "a" is named twice`},
	{"candidates: [a, b]\nwitness: a", "line 4: witness: a is a candidate"},
	{"env:\n  A:\n  B: b", "line 4: env.A: the value is missing"},
	{"env: [A=b]", "line 3: env: expected `NAME: value` pairs, found a list"},
	{"env: {A: !secret b}", `line 3: env.A: YAML takes "!secret" for a tag`},
	{"env:\n  A: {{ b }}", "line 4: env.A: expected one value, found keys"},
	{"env: {A: b}\nsecrets: {A: c}", "line 4: secrets.A: `env` sets this variable too"},
	{"secrets: {A: 'postgres://u:hunter2@db'}", "line 3: secrets.A: give a secret's name here"},
	{"registry: {username: u, password: hunter2}", "line 3: registry.password: a password does not belong in a policy"},
	{"mounts: [data:/data]", "line 3: mounts[0]: "},
	{"mounts: [/run/incumbent:/run/incumbent/]", "line 3: mounts[0]: the copy's lease is in /run/incumbent"},
	{"network: host\nports: [80:80]", "line 4: ports: on the host's network"},
	{"memory: 512", "line 3: memory: 512B is out of range"},
	{"memory: lots", `line 3: memory: "lots" is not a size`},
	{"cpus: NaN", "line 3: cpus: NaN is out of range"},
	{"capabilities: [net_admn]", `did you mean "NET_ADMIN"?`},
	{"compose: c.yaml", "line 1: a policy has one workload"},
	{"ready: {http: /}", "line 3: ready: an http probe needs its port"},
	{"ready: {http: 'http://localhost/', port: 1}", "line 3: ready.http: "},
	{"ready: {tcp: 1, exec: [a]}", "line 3: ready: give exactly one of"},
	{"routes: [{listen: 70000}]", `line 3: routes[0].listen: "70000" is not a place to listen`},
	{"routes: [{listen: 'unix:/a;b', port: 1}]", "is not a plain absolute path"},
	{"routes:\n- listen: 80\n- listen: 10.0.0.1:80", "line 5: routes[1].listen: an earlier route already listens"},
	{"address: 192.0.2.10", "line 3: address: \"192.0.2.10\" is not an address with its prefix length"},
	{"address: 192.0.2.0/24", "line 3: address: 192.0.2.0/24 is a network"},
	{"priority: 100", "line 3: priority: unknown key; list the nodes in `candidates`"},
	{"healthcheck: {http: /}", "each host's own service in `check`"},
	{"check: {https: /}", "line 3: check.https: unknown key; `http` speaks no TLS"},
	{"image: other", "line 3: image: already set on line 2"},
	{"---\nname: web\nimage: x", `line 4: name: the policy on line 1 is also called "web"`},
	{"---\nname: My_Web\nimage: x", `line 4: name: "My_Web" is not a valid name; use lower-case letters, digits and inner hyphens, as in "my-web"`},
	{"---\nname: ../x\nimage: x", "line 4: name: "},
	{"---\nname: b\nimage: Not An Image", "line 5: image: "},
	{"---\nname: b\nimgae: x", `line 5: imgae: unknown key; did you mean "image"?`},
	{"---\nname: b\nadopt: c\nuser: d", "line 6: user: this goes only with `image`"},
	{"---\njust words", "line 4: expected keys such as `name: ...`"},
	{"env:\n\tA: b", "line 4: the line is indented with a tab"},
	{"env:\n  A: b\n\tB: c", "line 5: the line is indented with a tab"},
	{"candidates: [a, b\nmode: failover", "line 3: the bracket opened here is not closed"},
	{"user: \"abc\nmode: failover", "line 3: the quote opened here is not closed"},
	{"mode:failover\nuser: a", "line 3: a key needs a colon and a space"},
	{"  mode: failover", "line 3: a colon is out of place"},
	{"env:\n    A: b\n  B: c", "line 5: the line does not fit in"},
	{"env: *nowhere", "line 3: no anchor is called \"nowhere\"; "},
	{"env:\n  A: *.example.com", "line 4: no anchor is called \".example.com\"; put a value that begins with * in quotes"},
	{"env:\n  A: @home", "line 4: YAML reserves a character here; put a value that begins with"},
	{"env: {A: \"\xe9\"}", "line 3: the file is not UTF-8 text"},
	{"user: a\n\x1a", "line 4: the line has the control character U+001A"},
	{"command: /web --port 80", "write it like [/web, --port, 80]"},
	{"command: /web --hosts a,b -c \"x y\"", `write it like [first, "second entry"]`},
	{"command: echo hello, world", `write it like [first, "second entry"]`},
	{"command: /web " + strings.Repeat("--long ", 20), `write it like [first, "second entry"]`},
	{"command: [/web --port 80]", "line 3: command[0]: this is taken for one program's name; put commas between"},
	{"ready:\n  exec: [pg_isready -U app]", "line 4: ready.exec[0]: this is taken for one program's name"},
	{"address: 192.0.2.255/24", "line 3: address: 192.0.2.255 is the broadcast address"},
	{"capabilities: [all]", "line 3: capabilities[0]: there is no ALL; name each"},
	{"failbackAfter: off", "line 3: failbackAfter: \"off\" is not a duration; write it like 500ms, 10s, 5m, 2h or 30d, or never"},
	{"workdir: /a", `did you mean "workingDir"?`},
	{"cap_add: [KILL]", `did you mean "capabilities"?`},
}

func TestMistakes(t *testing.T) {
	for _, m := range mistakes {
		policies, err := read(least + m.text + "\n")
		bad, _ := errors.AsType[api.Invalid](err)
		if policies != nil || len(bad) != 1 || !strings.Contains(err.Error(), m.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q:\n got %v\nwant %s", m.text, err, m.want)
		}
	}
}

func TestEveryMistakeIsFoundAtOnce(t *testing.T) {
	_, err := read(least + "mode: x\nzzz: 1\nstopTimeout: 3\n---\nname: b\n")
	bad, _ := errors.AsType[api.Invalid](err)
	var lines []int
	for _, p := range bad {
		lines = append(lines, p.Line)
	}
	if !reflect.DeepEqual(lines, []int{3, 4, 5, 7}) {
		t.Errorf("got %v", err)
	}
}

func TestLimits(t *testing.T) {
	bomb := least + "x-0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 12; i++ {
		bomb += fmt.Sprintf("x-%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 9))
	}
	for want, text := range map[string]string{
		"line 1: the bracket":      "{name: web,\n image: x",
		"has no policy":            "# nothing\n",
		"larger than 8 MiB":        least + strings.Repeat("#", MaxSize),
		"aliases are expanded":     bomb,
		"200000 values":            least + "x-a: &a " + strings.Repeat("x", 1<<19) + "\ncommand: [" + strings.Repeat("*a,", 1000) + "]",
		"nested more than 32 deep": least + "env: " + strings.Repeat("[", 40) + strings.Repeat("]", 40),
		"exceeded max depth":       strings.Repeat("[", 1<<19),
		"an alias contains itself": "&a {name: web, <<: *a}",
		"at most 1000":             strings.Repeat("- {}\n", 1001),
		"and 80 more":              least + "command: [a," + strings.Repeat("[],", 5000) + "]",
	} {
		if _, err := read(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %.300v, want %s", err, want)
		}
	}
}

// FuzzRead holds that whatever is accepted survives both ways that a policy
// travels: printed by validate, and sent to the controller as JSON.
func FuzzRead(f *testing.F) {
	for _, example := range examples(f) {
		f.Add(example)
	}
	for _, m := range mistakes {
		f.Add(least + m.text)
	}
	f.Add(least + `env: {"<<": "1", "~": "a: b", "no": " #", "a": "\e[1m\u0085\n"}`)
	f.Fuzz(func(t *testing.T, text string) {
		policies, err := read(text)
		if err != nil {
			if _, ok := errors.AsType[api.Invalid](err); !ok {
				t.Fatalf("%T: %v", err, err)
			}
			return
		}
		want, err := json.Marshal(policies)
		if err != nil {
			t.Fatal(err)
		}
		var printed strings.Builder
		if err := Write(&printed, policies); err != nil {
			t.Fatal(err)
		}
		var sent []api.Policy
		if err := json.Unmarshal(want, &sent); err != nil {
			t.Fatal(err)
		}
		for i := range sent {
			sent[i] = sent[i].WithDefaults()
		}
		for _, again := range [][]api.Policy{mustRead(t, printed.String()), mustRead(t, string(want)), sent} {
			if got, _ := json.Marshal(again); string(got) != string(want) {
				t.Fatalf("got  %s\nwant %s", got, want)
			}
		}
	})
}
