package release_test

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/api/policyfile"
	"github.com/incumbent-ha/incumbent/controller"
	"github.com/incumbent-ha/incumbent/controller/records"
	"github.com/incumbent-ha/incumbent/daemon/host/enroll"
	"github.com/incumbent-ha/incumbent/daemon/state"
	"github.com/incumbent-ha/incumbent/gate/deadline"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/release"
	"github.com/incumbent-ha/incumbent/lease"
)

// Each folder of testdata has what a lab stored while it served the policies
// "db" and "web", with the secret "sample", just after an upgrade.

var discard = slog.New(slog.DiscardHandler)

func get[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func decode(text []byte) (v any) {
	d := json.NewDecoder(bytes.NewReader(text))
	d.UseNumber()
	get(0, d.Decode(&v))
	return v
}

// lost names a part of a sample that is not in what was read from it. A renamed
// field would otherwise be skipped in silence.
func lost(sample, read any, path string) string {
	switch sample := sample.(type) {
	case map[string]any:
		fields, _ := read.(map[string]any)
		for key, value := range sample {
			if where := lost(value, fields[key], path+"."+key); where != "" && key != laterField {
				return where
			}
		}
	case []any:
		items, _ := read.([]any)
		if len(items) != len(sample) {
			return path
		}
		for i := range sample {
			if where := lost(sample[i], items[i], fmt.Sprintf("%s[%d]", path, i)); where != "" {
				return where
			}
		}
	default:
		if !reflect.DeepEqual(sample, read) {
			return path
		}
	}
	return ""
}

// samples is a copy of one folder.
type samples struct {
	*testing.T
	dir string
}

func (s samples) path(name string) string { return filepath.Join(s.dir, name) }
func (s samples) read(name string) []byte { return get(os.ReadFile(s.path(name))) }

func (s samples) keeps(what string, sample []byte, read any) {
	s.Helper()
	if where := lost(decode(sample), decode(get(json.Marshal(read))), what); where != "" {
		s.Errorf("%s is no longer read as it was", where)
	}
}

func (s samples) node(dir string) *enroll.Node {
	id := get(cluster.ParseIdentity(s.read(dir + "/identity.json")))
	s.keeps("identity", s.read(dir+"/identity.json"), id)
	return get(enroll.Host{StateDir: s.path(dir), ConfigPath: s.path("config.yaml"), Machine: id.Machine}.Load())
}

func (s samples) openNode() {
	node := s.node("state")
	snapshot := node.Docs.Snapshot()
	var bundle cluster.Bundle
	get(0, json.Unmarshal(s.read("state/documents.json"), &bundle))
	s.keeps("documents", s.read("state/documents.json"), bundle)
	s.keeps("roster", bundle.Roster.Body, snapshot.Roster)
	for _, doc := range bundle.Manifests {
		s.keeps("manifest", doc.Body, get(snapshot.Chain.OpenManifest(doc)))
	}
	if secrets := get(snapshot.Secrets(snapshot.Manifests["web"])); len(secrets) != 1 || !node.Config.Has(api.RoleRunner) {
		s.Errorf("the node has %d secrets and the roles %v", len(secrets), node.Config.Roles)
	}

	_, saved, err := state.OpenGrants(s.path("state"))
	s.keeps("grants", s.read("state/grants.json"), map[string]any{"version": 1, "grants": get(saved, err)})
	s.keeps("history", s.read("state/history.json"), map[string]any{"version": 1, "changes": state.OpenHistory(s.path("state"), discard).Changes()})
	s.keeps("release", s.read("state/releases/state.json"), get(release.In(s.path("state")).Read()))

	paths := deadline.Paths{Run: s.path("run")}
	s.keeps("deadline record", s.read("run/fences/web.json"), get(deadline.ReadRecord(paths, "web")))
	if beat := deadline.ReadHeartbeat(paths, deadline.Clock{}, 0); !beat.Healthy || beat.At == 0 || beat.PID == 0 || beat.Version == "" {
		s.Errorf("the heartbeat is %+v", beat)
	}
	if reset := get(deadline.ReadReset(paths)); reset.Seconds != 20 {
		s.Errorf("the reset order is %+v", reset)
	}
}

func (s samples) openToken() {
	if token := get(cluster.ParseJoinToken(string(s.read("join-token")))); token.Encode() != strings.TrimSpace(string(s.read("join-token"))) {
		s.Errorf("the join token is %+v", token)
	}
}

// alone is a mesh on which nobody answers.
type alone struct{ controller.Mesh }

func (alone) Windows() []lease.Window { return nil }

func (alone) Remember(map[string]lease.Ballot) {}
func (alone) Report(context.Context, lease.NodeID) (*cluster.Report, error) {
	return nil, net.ErrClosed
}

func (s samples) openController() {
	node, ctx := s.node("controller"), s.Context()
	seat := get(controller.Open(controller.Options{
		Dir: s.path("controller"), Identity: node.Identity, Docs: node.Documents, Config: node.Config, Mesh: alone{}, Log: discard,
	}))
	running, end := context.WithCancel(ctx)
	ended := make(chan error)
	go func() { ended <- seat.Run(running, get(net.Listen("tcp", "127.0.0.1:0"))) }()
	c := get(seat.Leading(ctx))
	secrets, operations := get(c.Secrets(ctx)), get(c.Operations(ctx, api.OperationQuery{}))
	if len(secrets) != 1 || len(secrets[0].Policies) != 1 || len(operations) == 0 || operations[0].Policy != "db" {
		s.Errorf("the controller has the secrets %+v and the operations %+v", secrets, operations)
	}
	events, upgrade := get(c.Events(ctx, api.EventQuery{})), get(c.Upgrade(ctx))
	if events[len(events)-1].Type != api.EventUpgradeDone || upgrade.State != api.OperationDone || len(upgrade.Nodes) != 4 {
		s.Errorf("the controller has the events %+v and the upgrade %+v", events, upgrade)
	}
	versions, file := get(c.History(ctx, "web")), get(c.PolicyFile(ctx, "web", 0))
	if last := versions[len(versions)-1]; !last.InForce || !last.Kept || len(file.Pins) == 0 {
		s.Errorf("the controller has the history %+v and the file %+v", versions, file)
	}
	var printed bytes.Buffer
	get(0, policyfile.WriteWhole(&printed, file))
	if again := get(policyfile.Read("printed", &printed))[0]; !bytes.Equal(get(json.Marshal(again)), get(json.Marshal(file.Policy))) {
		s.Errorf("the policy %+v reads back as %+v", file.Policy, again)
	}
	end()
	get(0, <-ended)
}

func eachSample(t *testing.T, test func(samples)) {
	for _, entry := range get(os.ReadDir("testdata")) {
		if strings.HasPrefix(entry.Name(), "v") {
			t.Run(entry.Name(), func(t *testing.T) {
				s := samples{t, t.TempDir()}
				get(0, os.CopyFS(s.dir, os.DirFS(filepath.Join("testdata", entry.Name()))))
				test(s)
			})
		}
	}
}

func TestSamplesOfEarlierReleasesOpen(t *testing.T) {
	eachSample(t, func(s samples) {
		s.openNode()
		s.openToken()
		s.openController()
		backup := get(records.ParseBackup(s.read("backup")))
		get(0, records.Create(s.path("controller"), func(tx *records.Tx) error {
			backup.Fill(tx)
			return nil
		}))
		s.openController()
	})
}

const laterField = "fromALaterRelease"

// keyedByName are the objects whose keys are data, and not fields.
var keyedByName = map[string]bool{
	"pins": true, "secretVersions": true, "secrets": true, "env": true, "archives": true,
}

// widen adds a field to every object.
func widen(v any, key string) any {
	switch v := v.(type) {
	case map[string]any:
		for key, value := range v {
			widen(value, key)
		}
		if !keyedByName[key] {
			v[laterField] = []any{"unknown"}
		}
	case []any:
		for _, item := range v {
			widen(item, "")
		}
	}
	return v
}

func widened(text []byte) []byte { return get(json.Marshal(widen(decode(text), ""))) }

// A rollback starts the earlier release on whatever the later one has written.
func TestFieldsOfLaterReleasesAreSkipped(t *testing.T) {
	eachSample(t, func(s samples) {
		backup := get(records.ParseBackup(s.read("backup")))
		var signer cluster.Signer
		var bundle cluster.Bundle
		backup.Get("meta", "signer", &signer)
		get(0, json.Unmarshal(s.read("state/documents.json"), &bundle))
		for _, doc := range []*cluster.Signed{bundle.Roster, &bundle.Manifests[0], &bundle.Manifests[1]} {
			doc.Body = widened(doc.Body)
			doc.Signature = ed25519.Sign(signer.Key, fmt.Appendf(nil, "incumbent document 1 %q %d\n%s", doc.Kind, doc.Epoch, doc.Body))
		}
		get(0, os.WriteFile(s.path("state/documents.json"), get(json.Marshal(bundle)), 0o600))
		for _, pattern := range []string{"*.json", "*/*.json", "*/*/*.json"} {
			for _, path := range get(filepath.Glob(s.path(pattern))) {
				get(0, os.WriteFile(path, widened(get(os.ReadFile(path))), 0o600))
			}
		}
		get(0, records.Create(s.path("controller"), func(tx *records.Tx) error {
			for table, entries := range backup.Tables {
				for key, record := range entries {
					tx.Put(table, key, json.RawMessage(widened(record)))
				}
			}
			tx.Put(laterField, "key", 1)
			return nil
		}))
		s.openNode()
		s.openController()
	})
}
