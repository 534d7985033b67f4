package state

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

type node struct {
	*Documents
	id  *cluster.Identity
	dir string
}

// world has two candidates, a and b, and a witness.
type world struct {
	t             *testing.T
	signer        *cluster.Signer
	roster        cluster.Roster
	a, b, witness node
}

func newWorld(t *testing.T) *world {
	w := &world{t: t, signer: cluster.NewSigner()}
	nodes := []*node{&w.a, &w.b, &w.witness}
	for _, n := range nodes {
		n.id, n.dir = cluster.NewIdentity(), t.TempDir()
		n.id.Cluster = w.signer.Chain.Cluster()
		w.roster.Members = append(w.roster.Members, n.id.Member())
	}
	first := w.nextRoster()
	for _, n := range nodes {
		n.Documents = must(CreateDocuments(n.dir, n.id, first))
	}
	return w
}

func (w *world) nextRoster() cluster.Bundle {
	w.roster.Revision++
	return cluster.Bundle{Chain: w.signer.Chain, Roster: new(must(w.signer.SignRoster(&w.roster)))}
}

// manifest comes with a secret whose version is the revision.
func (w *world) manifest(name string, revision uint64) cluster.Bundle {
	m := &cluster.Manifest{
		Revision: revision, Policy: api.Policy{Name: name}, SecretVersions: map[string]uint64{"db": revision},
		Lease: lease.Config{Candidates: []lease.NodeID{w.a.id.ID(), w.b.id.ID()}},
	}
	return cluster.Bundle{
		Chain: w.signer.Chain, Manifests: []cluster.Signed{must(w.signer.SignManifest(m))},
		Secrets: []cluster.Secret{{SecretRef: cluster.SecretRef{Name: "db", Version: revision}, Value: fmt.Appendf(nil, "value%d", revision)}},
	}
}

func (w *world) give(n node, b cluster.Bundle) {
	w.t.Helper()
	if err := n.Import(b); err != nil {
		w.t.Fatal(err)
	}
}

// pull returns all that crossed the network.
func (w *world) pull(to, from node) (wire []byte) {
	w.t.Helper()
	err := to.Pull(w.t.Context(), func(_ context.Context, req []byte) ([]byte, error) {
		if len(req) >= 800 {
			w.t.Errorf("a request has %d bytes", len(req))
		}
		answer, err := from.Answer(to.id.ID(), req)
		wire = append(wire, answer...)
		return answer, err
	})
	if err != nil {
		w.t.Fatal(err)
	}
	return wire
}

func (n node) revision(name string) uint64 { return n.Snapshot().stamp(name).Revision }

func (n node) secret(name string) string {
	values, _ := n.Snapshot().Secrets(n.Snapshot().Manifests[name])
	return values["db"]
}

func TestOnlyANewerRevisionReplacesAManifest(t *testing.T) {
	w := newWorld(t)
	old := w.a.Snapshot()
	w.give(w.a, w.manifest("web", 5))
	select {
	case <-old.Replaced():
	default:
		t.Error("the change was not announced")
	}
	now := w.a.Snapshot()
	if change := now.Since(old); change.Roster || !slices.Equal(change.Policies, []string{"web"}) || now.Digest == old.Digest {
		t.Errorf("the change is %+v", change)
	}
	w.give(w.a, w.manifest("web", 4))
	w.give(w.a, w.manifest("web", 5))
	if w.a.Snapshot() != now {
		t.Error("an old or repeated manifest changed the store")
	}
	w.a.Documents = must(OpenDocuments(w.a.dir, w.a.id))
	if w.a.Digest() != now.Digest || w.a.secret("web") != "value5" {
		t.Error("the store differs after a restart")
	}
	if mode := must(os.Stat(filepath.Join(w.a.dir, DocumentsFile))).Mode(); mode != 0o600 {
		t.Errorf("the file has mode %v", mode)
	}
}

func TestWhatCannotBeSavedIsNotHandedOut(t *testing.T) {
	w := newWorld(t)
	if err := os.RemoveAll(w.a.dir); err != nil {
		t.Fatal(err)
	}
	if err := w.a.Import(w.manifest("web", 1)); err == nil || w.a.revision("web") != 0 {
		t.Errorf("got %v and revision %d", err, w.a.revision("web"))
	}
}

func TestAForgedManifestKeepsNoOtherOut(t *testing.T) {
	w := newWorld(t)
	bundle := w.manifest("web", 1)
	forged := must(cluster.NewSigner().SignManifest(&cluster.Manifest{Revision: 9, Policy: api.Policy{Name: "web"}}))
	bundle.Manifests = append(bundle.Manifests, forged)
	if err := w.a.Import(bundle); err == nil || w.a.revision("web") != 1 {
		t.Errorf("got %v and revision %d", err, w.a.revision("web"))
	}
}

func TestANodeThatWasAwayFollowsRotationsAndThenRefusesTheOldKey(t *testing.T) {
	w := newWorld(t)
	w.give(w.b, w.manifest("web", 1))
	stolen := w.manifest("web", 100)
	w.signer = w.signer.Rotate().Rotate()
	w.give(w.a, w.nextRoster())
	w.give(w.a, w.manifest("web", 1))
	w.pull(w.b, w.a)
	w.give(w.b, stolen)
	if w.b.Digest() != w.a.Digest() || w.b.revision("web") != 1 {
		t.Errorf("b has %+v", w.b.Snapshot().Index())
	}
}

func TestSecretsReachCandidatesAndNobodyElse(t *testing.T) {
	w := newWorld(t)
	w.give(w.a, w.manifest("web", 1))
	if wire := w.pull(w.witness, w.a); bytes.Contains(wire, []byte(`"secrets"`)) {
		t.Errorf("the witness was sent %s", wire)
	}
	w.pull(w.b, w.witness)
	without := w.b.Snapshot()
	if w.b.secret("web") != "" || !slices.Equal(without.Sources(), []lease.NodeID{w.a.id.ID()}) || len(without.Index().Lacks) != 1 {
		t.Errorf("b should lack the secret and know where to ask: %+v", without.Index())
	}
	w.pull(w.b, w.a)
	if w.b.secret("web") != "value1" || len(w.b.Snapshot().Since(without).Policies) != 1 {
		t.Error("the secret did not arrive as a change of its policy")
	}
	w.give(w.b, w.manifest("web", 2))
	w.give(w.witness, w.manifest("web", 2))
	if b, witness := w.b.Snapshot().secrets, w.witness.Snapshot().secrets; len(b) != 1 || len(witness) != 0 {
		t.Errorf("b keeps %d values and the witness %d", len(b), len(witness))
	}
	w.roster.Members = slices.Delete(w.roster.Members, 1, 2)
	removal := w.nextRoster()
	w.give(w.a, removal)
	w.give(w.b, removal)
	if _, err := w.a.Answer(w.b.id.ID(), []byte(`{"version":1}`)); err == nil || w.b.secret("web") != "" {
		t.Error("a removed node was answered, or kept its secret")
	}
}

func TestManyManifestsAndUnknownFieldsPassBetweenPeers(t *testing.T) {
	w := newWorld(t)
	body := `{"revision":1,"policy":{"name":"later"},"fromALaterRelease":"` + strings.Repeat("x", answerBudget) + `"}`
	later := cluster.Signed{Version: 1, Kind: cluster.KindManifest, Body: []byte(body)}
	later.Signature = ed25519.Sign(w.signer.Key, []byte("incumbent document 1 \"manifest\" 0\n"+body))
	all := cluster.Bundle{Manifests: []cluster.Signed{later}}
	for i := range 100 {
		all.Manifests = append(all.Manifests, w.manifest(fmt.Sprintf("p%039d", i), 1).Manifests...)
	}
	w.give(w.a, all)
	w.pull(w.witness, w.a)
	w.witness.Documents = must(OpenDocuments(w.witness.dir, w.witness.id))
	w.pull(w.b, w.witness)
	if got := w.b.Snapshot(); len(got.Manifests) != 101 || got.Digest != w.a.Digest() || string(got.manifests["later"].Body) != body {
		t.Errorf("b has %d manifests", len(got.Manifests))
	}
}
