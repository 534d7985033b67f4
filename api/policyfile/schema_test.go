package policyfile

import (
	"bytes"
	"encoding/json"
	"flag"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/invopop/jsonschema"
	validator "github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v4"

	"github.com/incumbent-ha/incumbent/api"
)

var update = flag.Bool("update", false, "write policy.schema.json")

func manual(t testing.TB) string {
	t.Helper()
	text, err := os.ReadFile("../../docs/reference/policy.md")
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func examples(t testing.TB) []string {
	t.Helper()
	var all []string
	for _, m := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(manual(t), -1) {
		all = append(all, m[1])
	}
	if len(all) < 4 {
		t.Fatalf("found only %d examples in the manual", len(all))
	}
	return all
}

func anyOf(types ...string) *jsonschema.Schema {
	s := &jsonschema.Schema{}
	for _, name := range types {
		s.AnyOf = append(s.AnyOf, &jsonschema.Schema{Type: name})
	}
	return s
}

type timingNumbers api.Timing

func reflected(v any) *jsonschema.Schema {
	r := jsonschema.Reflector{DoNotReference: true, Anonymous: true, Mapper: func(t reflect.Type) *jsonschema.Schema {
		switch t {
		case reflect.TypeFor[api.Duration]():
			return &jsonschema.Schema{Type: "string", Pattern: `^([0-9.]+ ?(ns|us|ms|s|m|h|d|w) ?)+$`}
		case reflect.TypeFor[api.Bytes](), reflect.TypeFor[api.Listen]():
			return anyOf("string", "integer")
		case reflect.TypeFor[api.List]():
			return &jsonschema.Schema{AnyOf: []*jsonschema.Schema{{Type: "string"}, {Type: "array", Items: &jsonschema.Schema{Type: "string"}}}}
		case reflect.TypeFor[[]string]():
			return &jsonschema.Schema{Type: "array", Items: anyOf("string", "number")}
		case reflect.TypeFor[map[string]string]():
			return &jsonschema.Schema{Type: "object", AdditionalProperties: anyOf("string", "number", "boolean")}
		case reflect.TypeFor[api.Timing]():
			numbers := reflected(timingNumbers{})
			numbers.Required = nil
			return &jsonschema.Schema{AnyOf: []*jsonschema.Schema{
				{Enum: []any{api.TimingFast, api.TimingDefault, api.TimingPatient}}, numbers,
			}}
		}
		return nil
	}}
	s := r.Reflect(v)
	s.Version = ""
	return s
}

// generate takes each key's description from the manual, and so fails if the manual and the types disagree.
func generate(t *testing.T) []byte {
	meanings := map[string]string{}
	for _, m := range regexp.MustCompile("(?m)^\\| `([\\w.]+)` \\|[^|]*\\| (.*) \\|$").FindAllStringSubmatch(manual(t), -1) {
		meanings[m[1]] = m[2]
	}
	refine := map[string]func(*jsonschema.Schema){
		"name": func(s *jsonschema.Schema) { s.Pattern = `^[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?$` },
		"compose": func(s *jsonschema.Schema) {
			s.Type, s.AnyOf = "", []*jsonschema.Schema{{Type: "string"}, {Type: "array", Items: &jsonschema.Schema{Type: "string"}, MinItems: new(uint64(1))}}
		},
		"network":         func(s *jsonschema.Schema) { s.Enum = []any{api.NetworkHost, api.NetworkBridge} },
		"mode":            func(s *jsonschema.Schema) { s.Enum = []any{api.ModeFailover, api.ModeReplicated} },
		"partitionMode":   func(s *jsonschema.Schema) { s.Enum = []any{api.PartitionStrict, api.PartitionAvailable} },
		"legacyFailover":  func(s *jsonschema.Schema) { s.Enum = []any{api.LegacyManual, api.LegacyAuto} },
		"routes.protocol": func(s *jsonschema.Schema) { s.Enum = []any{api.ProtocolTCP, api.ProtocolUDP} },
		"volume.driver": func(s *jsonschema.Schema) {
			s.Enum = []any{api.DriverMirror, api.DriverReservation, api.DriverGCE, api.DriverExec, api.DriverShared}
		},
		"volume.filesystem":  func(s *jsonschema.Schema) { s.Enum = []any{api.FilesystemExt4, api.FilesystemXFS} },
		"volume.onDiskLoss":  func(s *jsonschema.Schema) { s.Enum = []any{api.LossRelease, api.LossReboot, api.LossPoweroff} },
		"coldStandby.driver": func(s *jsonschema.Schema) { s.Enum = []any{api.DriverGCE, api.DriverExec} },
		"replicas":           func(s *jsonschema.Schema) { s.Minimum, s.Maximum = "1", "32" },
		"failbackAfter":      func(s *jsonschema.Schema) { s.Pattern = "^never$|" + s.Pattern },
		"user":               func(s *jsonschema.Schema) { s.Type, s.AnyOf = "", anyOf("string", "integer").AnyOf },
	}
	var describe func(s *jsonschema.Schema, prefix string)
	describe = func(s *jsonschema.Schema, prefix string) {
		for _, inner := range append([]*jsonschema.Schema{s.Items}, s.AnyOf...) {
			if inner != nil {
				describe(inner, prefix)
			}
		}
		for p := s.Properties.Oldest(); p != nil; p = p.Next() {
			key := prefix + p.Key
			if p.Value.Description = meanings[key]; p.Value.Description == "" {
				t.Errorf("docs/reference/policy.md has no row for %s", key)
			}
			delete(meanings, key)
			if f := refine[key]; f != nil {
				f(p.Value)
			}
			describe(p.Value, key+".")
		}
	}
	policy := reflected(api.Policy{})
	// What `get` adds is described as a whole.
	policy.Properties.Set("project", &jsonschema.Schema{Type: "object", Required: []string{"services"}})
	policy.Properties.Set("pins", &jsonschema.Schema{Type: "object"})
	policy.Properties.Set("files", &jsonschema.Schema{Type: "array"})
	describe(policy, "")
	for key := range meanings {
		t.Errorf("docs/reference/policy.md describes %s, which is not a key", key)
	}
	policy.PatternProperties = map[string]*jsonschema.Schema{`^(x-|\$schema$)`: jsonschema.TrueSchema}
	anyKey := func(keys ...string) (all []*jsonschema.Schema) {
		for _, key := range keys {
			all = append(all, &jsonschema.Schema{Required: []string{key}})
		}
		return all
	}
	workloads := []string{"image", "compose", "adopt", "unit"}
	addressOnly := &jsonschema.Schema{AnyOf: anyKey("address", "addressCommand"), Not: &jsonschema.Schema{AnyOf: anyKey(workloads...)}}
	policy.OneOf = append(anyKey(workloads...), addressOnly)
	one := &jsonschema.Schema{Ref: "#/$defs/policy"}
	text, err := json.MarshalIndent(&jsonschema.Schema{
		Version: jsonschema.Version, Title: "Incumbent policy file",
		If: &jsonschema.Schema{Type: "array"}, Then: &jsonschema.Schema{Items: one}, Else: one,
		Definitions: jsonschema.Definitions{"policy": policy},
	}, "", "  ")
	if err != nil {
		t.Fatal(err)
	}
	return append(text, '\n')
}

func TestSchemaIsCurrent(t *testing.T) {
	want := generate(t)
	if *update {
		if err := os.WriteFile("policy.schema.json", want, 0o644); err != nil {
			t.Fatal(err)
		}
	} else if Schema != string(want) {
		t.Error("policy.schema.json is stale; run `go generate ./api/policyfile`")
	}
}

func TestSchemaAgreesWithTheReader(t *testing.T) {
	doc, err := validator.UnmarshalJSON(strings.NewReader(Schema))
	if err != nil {
		t.Fatal(err)
	}
	compiler := validator.NewCompiler()
	if err := compiler.AddResource("policy.json", doc); err != nil {
		t.Fatal(err)
	}
	schema := compiler.MustCompile("policy.json")
	cases := map[string]bool{
		"{name: web, image: a, failbackAfter: never, user: 33, env: {A: 1}, x-a: 1}": true,
		"{name: web, address: [192.0.2.10/24, '2001:db8::10/64'], check: {tcp: 80}}": true,
		"{name: web, image: a, address: 192.0.2.10/24}":                              true,
		"{name: web, image: a, unit: a.service}":                                     false,

		"{name: web, compose: [a.yaml, b.yaml]}":       true,
		"{name: web, compose: []}":                     false,
		"{name: web}":                                  false,
		"{name: Web, image: a}":                        false,
		"{name: web, image: a, compose: b}":            false,
		"{name: web, image: a, colour: red}":           false,
		"{name: web, image: a, project: {}}":           false,
		"{name: web, image: a, stopTimeout: 30}":       false,
		"{name: web, image: a, timing: slow}":          false,
		"[{name: web, image: a, routes: [{port: 1}]}]": false,
	}
	for _, example := range examples(t) {
		cases[example] = true
	}
	for text, valid := range cases {
		var value any
		if err := yaml.Unmarshal([]byte(text), &value); err != nil {
			t.Fatal(err)
		}
		data, _ := json.Marshal(value)
		value, _ = validator.UnmarshalJSON(bytes.NewReader(data))
		if err := schema.Validate(value); (err == nil) != valid {
			t.Errorf("schema on %s: %v, want valid=%v", text, err, valid)
		}
		if _, err := read(text); (err == nil) != valid {
			t.Errorf("reader on %s: %v, want valid=%v", text, err, valid)
		}
	}
}
