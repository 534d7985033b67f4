package server

import (
	"encoding/json"
	"flag"
	"maps"
	"net/http"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/invopop/jsonschema"
	validator "github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

var update = flag.Bool("update", false, "write openapi.json")

// bodies has the type that each route reads. What a route answers is found by calling it.
var bodies = map[string]any{
	"POST /v1/init":                       api.InitRequest{},
	"POST /v1/join":                       api.JoinRequest{},
	"POST /v1/restore":                    api.RestoreRequest{},
	"POST /v1/rebuild":                    api.RebuildRequest{},
	"PUT /v1/webhook":                     api.WebhookRequest{},
	"POST /v1/policies":                   api.ApplyRequest{},
	"PATCH /v1/policies/{name}":           api.Amendment{},
	"POST /v1/policies/{name}/rollback":   api.RollbackRequest{},
	"POST /v1/policies/{name}/move":       api.MoveRequest{},
	"POST /v1/policies/{name}/force":      api.ForceRequest{},
	"POST /v1/policies/{name}/exec":       api.ExecRequest{},
	"POST /v1/policies/{name}/exec-event": api.ExecEvent{},
	"PUT /v1/secrets/{name}":              api.SecretValue{},
	"PATCH /v1/nodes/{name}":              api.NodeSettings{},
	"POST /v1/join-tokens":                api.JoinTokenRequest{},
	"POST /v1/api-tokens":                 api.APITokenRequest{},
	"POST /v1/upgrade":                    api.UpgradeRequest{},
}

// row is a route as the manual's table has it.
type row struct{ access, takes, answer string }

func manualRows() map[string]row {
	rows := map[string]row{}
	pattern := regexp.MustCompile("(?m)^\\| `([A-Z]+ /\\S+)` \\| ([\\w-]+) \\|([^|]*)\\| (.*) \\|$")
	for _, m := range pattern.FindAllStringSubmatch(string(must(os.ReadFile("../../docs/reference/api.md"))), -1) {
		rows[m[1]] = row{m[2], m[3], m[4]}
	}
	return rows
}

// busyFake has something to say on every route.
func busyFake() *fake {
	f := newFake(1)
	f.reports[2] = &cluster.Report{Wall: time.Now(), History: []cluster.Change{{At: time.Now(), Slot: lease.Slot{Policy: "web"}}}}
	return f
}

type object = map[string]any

// schemas collects the named types that routes refer to.
type schemas object

type timingNumbers api.Timing

func special(t reflect.Type) *jsonschema.Schema {
	switch t {
	case reflect.TypeFor[api.Duration]():
		return &jsonschema.Schema{Type: "string", Examples: []any{"2.5s"}}
	case reflect.TypeFor[api.Bytes](), reflect.TypeFor[api.Listen]():
		return &jsonschema.Schema{AnyOf: []*jsonschema.Schema{{Type: "string"}, {Type: "integer"}}}
	case reflect.TypeFor[api.Timing]():
		numbers := (&jsonschema.Reflector{DoNotReference: true, Anonymous: true, Mapper: special}).Reflect(timingNumbers{})
		numbers.Version = ""
		return &jsonschema.Schema{AnyOf: []*jsonschema.Schema{{Type: "string"}, numbers}}
	}
	return nil
}

func (all schemas) of(value any) object {
	// Later releases add fields, so a client must allow for more.
	r := jsonschema.Reflector{Anonymous: true, AllowAdditionalProperties: true, Mapper: special}
	var schema object
	text := strings.ReplaceAll(string(must(json.Marshal(r.Reflect(value)))), "#/$defs/", "#/components/schemas/")
	must(0, json.Unmarshal([]byte(text), &schema))
	named, _ := schema["$defs"].(object)
	allowNull(reflect.TypeOf(value), named, map[reflect.Type]bool{})
	maps.Copy(all, named)
	delete(schema, "$defs")
	delete(schema, "$schema")
	return object{"application/json": object{"schema": schema}}
}

// allowNull marks the pointers that encoding/json writes as null, and the fields that it may leave out.
func allowNull(t reflect.Type, named object, seen map[reflect.Type]bool) {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice || t.Kind() == reflect.Map {
		t = t.Elem()
	}
	schema, ok := named[t.Name()].(object)
	if !ok || t.Kind() != reflect.Struct || seen[t] {
		return
	}
	seen[t] = true
	properties, required := schema["properties"].(object), []string{}
	for _, f := range reflect.VisibleFields(t) {
		name, omits, _ := strings.Cut(f.Tag.Get("json"), ",")
		if properties[name] == nil {
			continue
		}
		if omits == "" {
			required = append(required, name)
		}
		if omits == "" && f.Type.Kind() == reflect.Pointer {
			properties[name] = object{"anyOf": []any{properties[name], object{"type": "null"}}}
		}
		allowNull(f.Type, named, seen)
	}
	schema["required"] = required
}

func (all schemas) operation(t *testing.T, rt route, doc row) object {
	method, path, _ := strings.Cut(rt.pattern, " ")
	op := object{
		"operationId": strings.ToLower(method) + strings.NewReplacer("/v1", "", "/", "-", "{", "by-", "}", "", ".", "-").Replace(path),
		"description": "Access: " + doc.access + ".",
	}
	var parameters []object
	for _, m := range regexp.MustCompile(`\{(\w+)\}`).FindAllStringSubmatch(path, -1) {
		parameters = append(parameters, object{"name": m[1], "in": "path", "required": true, "schema": object{"type": "string"}})
	}
	for _, m := range regexp.MustCompile("`\\?(\\w+)=").FindAllStringSubmatch(doc.takes, -1) {
		parameters = append(parameters, object{"name": m[1], "in": "query", "schema": object{"type": "string"}})
	}
	if parameters != nil {
		op["parameters"] = parameters
	}

	var out any
	mux := http.NewServeMux()
	mux.HandleFunc(rt.pattern, func(_ http.ResponseWriter, r *http.Request) {
		var err error
		if out, err = rt.handle(r); err != nil {
			out = err
		}
	})
	ask(mux, rt.pattern, "", `{"no such field": 1}`)
	_, reads := out.(error)
	body, listed := bodies[rt.pattern]
	if listed {
		op["requestBody"] = object{"required": true, "content": all.of(body)}
	}
	if reads != listed {
		t.Errorf("%s: if it reads a body, add its type to `bodies` in openapi_test.go, and if not, take it out (%v)", rt.pattern, out)
	}
	ask(mux, rt.pattern, "", string(must(json.Marshal(body))))
	var content object
	switch out := out.(type) {
	case error:
		t.Errorf("%s: make busyFake answer it, and see that `bodies` has the right type: %v", rt.pattern, out)
	case http.Handler:
		content = object{"text/plain": object{"schema": object{"type": "string"}}}
	default:
		content = all.of(out)
	}
	op["responses"] = object{
		"200":     object{"description": regexp.MustCompile(`\[(.*?)\]\(.*?\)`).ReplaceAllString(doc.answer, "$1"), "content": content},
		"default": object{"$ref": "#/components/responses/Refusal"},
	}
	return op
}

func TestOpenAPIIsCurrent(t *testing.T) {
	all, paths, rows := schemas{}, map[string]object{}, manualRows()
	for _, rt := range newServer(busyFake()).routes() {
		doc, ok := rows[rt.pattern]
		if !ok {
			t.Fatalf("add a row to the table in docs/reference/api.md: | `%s` | read-only, admin or socket | body or `?query=` | answer |", rt.pattern)
		}
		method, path, _ := strings.Cut(rt.pattern, " ")
		if paths[path] == nil {
			paths[path] = object{}
		}
		paths[path][strings.ToLower(method)] = all.operation(t, rt, doc)
	}
	want := append(must(json.MarshalIndent(object{
		"openapi":  "3.1.0",
		"info":     object{"title": "Incumbent", "version": "1", "description": "Over TCP every call needs an API token. The Unix socket needs none."},
		"security": []object{{"token": []string{}}},
		"paths":    paths,
		"components": object{
			"securitySchemes": object{"token": object{"type": "http", "scheme": "bearer"}},
			"responses":       object{"Refusal": object{"description": "The cause and the remedy.", "content": all.of(api.ErrorResponse{})}},
			"schemas":         all,
		},
	}, "", " ")), '\n')
	if *update && !t.Failed() {
		must(0, os.WriteFile("openapi.json", want, 0o644))
	} else if string(openAPI) != string(want) {
		t.Error("a route or a type of package api has changed: run `go generate ./daemon/server`, and commit openapi.json")
	}
}

func TestRealAnswersFitTheDescription(t *testing.T) {
	compiler := validator.NewCompiler()
	must(0, compiler.AddResource("api.json", must(validator.UnmarshalJSON(strings.NewReader(string(openAPI))))))
	h := newServer(busyFake()).handler(trust)
	for _, path := range []string{"/v1/version", "/v1/overview", "/v1/policies", "/v1/policies/{name}/logs", "/v1/nodes", "/v1/events"} {
		pointer := strings.NewReplacer("/", "~1", "{", "%7B", "}", "%7D").Replace(path)
		schema := must(compiler.Compile("api.json#/paths/" + pointer + "/get/responses/200/content/application~1json/schema"))
		answer, err := validator.UnmarshalJSON(ask(h, "GET "+path, "", "").Body)
		if err == nil {
			err = schema.Validate(answer)
		}
		if err != nil {
			t.Errorf("%s: %v", path, err)
		}
		if schema.Validate(object{"policies": "none"}) == nil {
			t.Errorf("%s: the description allows anything", path)
		}
	}
}
