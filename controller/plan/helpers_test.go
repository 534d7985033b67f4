package plan_test

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/controller/plan"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

type option func(*api.Policy)

func image(name string) option  { return func(p *api.Policy) { p.Image = name } }
func named(name string) option  { return func(p *api.Policy) { p.Name = name } }
func on(nodes ...string) option { return func(p *api.Policy) { p.Candidates = nodes } }
func timing(name string) option { return func(p *api.Policy) { p.Timing = api.Timing{Name: name} } }
func routed(p *api.Policy)      { p.Routes = []api.Route{{Listen: "80", Port: 8080}} }
func replicas(n int) option {
	return func(p *api.Policy) { p.Mode, p.Replicas = api.ModeReplicated, n }
}

func spec(options ...option) plan.Spec {
	p := api.Policy{Name: "web", Image: "v1"}
	for _, o := range options {
		o(&p)
	}
	return plan.Spec{Policy: p}
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

func within(t testing.TB, what string, got, least, most time.Duration) {
	t.Helper()
	if got < least || got > most {
		t.Fatalf("%s: took %s, want %s to %s", what, got, least, most)
	}
}

func (w *world) applySpec(s plan.Spec) api.ApplyResult {
	w.t.Helper()
	results, err := w.p.Apply(w.now(), []plan.Spec{s}, false)
	if err != nil {
		w.t.Fatal(err)
	}
	w.step()
	return results[0]
}

func (w *world) apply(options ...option) api.ApplyResult {
	w.t.Helper()
	return w.applySpec(spec(options...))
}

// deploy applies and waits for success.
func (w *world) deploy(options ...option) {
	w.t.Helper()
	w.succeeds(w.apply(options...).Operation)
	w.run(time.Second)
}

// started saves a command that must have been accepted, and returns its first operation.
func (w *world) started(ops []api.Operation, err error) uint64 {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
	w.step()
	if len(ops) == 0 {
		return 0
	}
	return ops[0].ID
}

func (w *world) do(ops []api.Operation, err error) {
	w.t.Helper()
	w.succeeds(w.started(ops, err))
}

func (w *world) move(to string) ([]api.Operation, error) {
	return w.p.Move(w.now(), api.MoveRequest{Policy: "web", To: to})
}

func (w *world) operation(id uint64) api.Operation {
	w.t.Helper()
	op, ok := w.p.Operation(id)
	if !ok {
		w.t.Fatalf("there is no operation %d", id)
	}
	return op
}

func (w *world) ends(id uint64) api.Operation {
	w.t.Helper()
	w.until("the operation ends", 15*time.Minute, func() bool { return w.operation(id).Finished() })
	return w.operation(id)
}

func (w *world) succeeds(id uint64) {
	w.t.Helper()
	if op := w.ends(id); op.State != api.OperationDone {
		w.t.Fatalf("%s failed: %v\n%s", op.Kind, op.Error, w.describe())
	}
}

// refuses checks that a call fails with a code and some words, and changes nothing.
func (w *world) refuses(code api.Code, words string, call func() ([]api.Operation, error)) {
	w.t.Helper()
	w.step()
	before := maps.Clone(w.records)
	_, err := call()
	if api.CodeOf(err) != code || !strings.Contains(err.Error(), words) {
		w.t.Fatalf("got %v (%s), want %s with %q", err, api.CodeOf(err), code, words)
	}
	if w.step() || !reflect.DeepEqual(before, w.records) {
		w.t.Fatalf("the refusal %q changed something", err)
	}
}

func (w *world) refusesApply(code api.Code, words string, specs ...plan.Spec) {
	w.t.Helper()
	w.refuses(code, words, func() ([]api.Operation, error) {
		_, err := w.p.Apply(w.now(), specs, false)
		return nil, err
	})
}

func (w *world) web() *cluster.Manifest { return w.manifests["web"] }
func (w *world) voters() string         { return w.names(w.web().Lease.Voters) }
func (w *world) standbys() string       { return w.names(w.web().Standbys) }

func (w *world) reason() api.Reason {
	if r := w.web().Notes.Reason; r != nil {
		return *r
	}
	return api.Reason{}
}

// boxesWhere names the hosts whose placement of web matches.
func (w *world) boxesWhere(match func(*box) bool) string {
	var names []string
	for _, h := range w.hosts {
		if b := h.boxes["web"]; b != nil && match(b) {
			names = append(names, h.name)
		}
	}
	return strings.Join(names, " ")
}

func (w *world) running() string { return w.boxesWhere(func(b *box) bool { return b.running }) }
func (w *world) placed() string  { return w.boxesWhere(func(b *box) bool { return b.workload != "" }) }

func (w *world) runsOn(nodes string, limit time.Duration) time.Duration {
	w.t.Helper()
	return w.until("running on "+nodes, limit, func() bool { return w.running() == nodes })
}

func (w *world) reaches(mode lease.Mode, limit time.Duration) time.Duration {
	w.t.Helper()
	return w.until("mode "+string(mode), limit, func() bool { return w.web().Lease.Mode == mode })
}

// undisturbed checks that no copy starts or stops during f.
func (w *world) undisturbed(f func()) {
	w.t.Helper()
	starts, running := len(w.starts), w.running()
	f()
	if len(w.starts) != starts || w.running() != running {
		w.t.Fatalf("ran on %q, then on %q after the starts %+v\n%s", running, w.running(), w.starts[starts:], w.describe())
	}
}

func (w *world) takeovers() []string {
	var list []string
	for _, e := range w.events {
		if e.TakeoverID != "" {
			list = append(list, string(e.Type)+" "+e.FromNodeID+">"+e.NodeID)
		}
	}
	return list
}

func warned(r api.ApplyResult, code api.Code) string {
	if i := slices.IndexFunc(r.Warnings, func(r api.Reason) bool { return r.Code == code }); i >= 0 {
		return r.Warnings[i].Message
	}
	return ""
}
