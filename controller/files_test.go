package controller

import (
	"crypto/rand"
	"fmt"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/controller/records"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

func withFile(name, content string) api.ApplyRequest {
	mount := api.Mount{Kind: api.MountBind, Source: api.CarriedSource("0"), Target: "/conf", ReadOnly: true}
	policies := []api.Policy{{Name: name, Compose: "compose.yaml", Candidates: []string{"n1", "n2"}, Project: &api.Project{
		Services: []api.Service{{Name: "web", Image: "web:1", Network: api.NetworkHost, Mounts: []api.Mount{mount}}},
		Carried:  api.Carried{{Path: "0", Kind: api.CarriedRegular, Mode: 0o644, Content: []byte(content)}},
	}}}
	return api.ApplyRequest{Policies: policies, Files: api.CarriedBy(policies)}
}

func (w *world) applyFile(content string) api.Outcome {
	return must(w.ctl.admin.Apply(w.t.Context(), withFile("web", content))).Results[0].Outcome
}

func (w *world) storedValues() int {
	return len(must(w.ctl.admin.store.db.Backup(time.Now())).Tables[tableValues])
}

func (h *host) awaitFile(content string) {
	h.w.t.Helper()
	h.w.await(h.Hostname+" has the file "+content, func() bool {
		snap := h.node.Docs.Snapshot()
		m := snap.Manifests["web"]
		if m == nil {
			return false
		}
		values, _ := snap.Secrets(m)
		files, err := cluster.UnpackCarried(cluster.SecretValue(values[cluster.CarriedSecret("web")]), &m.Policy)
		return err == nil && string(files[0].Content) == content
	})
}

func TestFilesAreAHiddenSecretOfTheirPolicy(t *testing.T) {
	w, n := newWorld(t, "n1", "n2", "n3")
	admin, ctx := w.ctl.admin, t.Context()
	dry, bare, clashing := withFile("web", "one"), withFile("web", "one"), withFile("web", "one")
	dry.DryRun, bare.Files = true, nil
	clashing.Policies[0].Witness = "nobody"
	must(admin.Apply(ctx, dry))
	for what, req := range map[string]api.ApplyRequest{"with no files": bare, "with a wrong witness": clashing} {
		_, err := admin.Apply(ctx, req)
		wantCode(t, what, err, api.CodeInvalid)
	}
	if tables := must(admin.store.db.Backup(time.Now())).Tables; len(tables[tableValues])+len(tables[tableSecrets]) != 0 {
		t.Fatal("a dry run or a refused apply stored the files")
	}

	w.applyFile("one")
	n[1].awaitFile("one")
	first := n[1].manifest("web")
	if outcome := w.applyFile("one"); outcome != api.OutcomeUnchanged || w.storedValues() != 1 {
		t.Errorf("the same file was %s, and %d values are stored", outcome, w.storedValues())
	}
	w.applyFile("two")
	if n[1].awaitFile("two"); n[1].manifest("web").Workload == first.Workload {
		t.Error("an edit left the workload as it was")
	}
	if bundle, _, _, err := admin.documents(n[2].node.Self.ID, cluster.Index{}); err != nil || len(bundle.Manifests) != 1 || len(bundle.Secrets) != 0 {
		t.Errorf("n3 was sent %+v, %v", bundle, err)
	}
	if listed := must(admin.Secrets(ctx)); len(listed) != 0 {
		t.Errorf("the secrets are %+v", listed)
	}
	_, err := admin.SetSecret(ctx, cluster.CarriedSecret("web"), []byte("mine"))
	wantCode(t, "setting the files as a secret", err, api.CodeInvalid)
	must(admin.Delete(ctx, "web"))
	w.await("the files are forgotten", func() bool { return w.storedValues() == 0 })
}

func TestFilesThatARollbackRestoredKeepTheirVersion(t *testing.T) {
	w, _ := newWorld(t)
	var versions []uint64
	// One transaction, in which nothing is pruned, as while a rollout may still go back.
	err := w.ctl.admin.store.db.Update(func(tx *records.Tx) error {
		for _, content := range []string{"good", "bad", "good", "mended"} {
			req := withFile("web", content)
			drafts := must(newDrafts(req.Policies))
			if err := attachFiles(drafts, req.Files); err != nil {
				return err
			}
			drafts[0].nameFiles(tx)
			(&txn{Tx: tx}).keepFiles(drafts)
			versions = append(versions, drafts[0].SecretVersions[cluster.CarriedSecret("web")])
		}
		return nil
	})
	if err != nil || fmt.Sprint(versions) != "[1 2 1 3]" {
		t.Errorf("the versions are %v, %v", versions, err)
	}
}

func TestARestoreTakesLaterFilesBackFromACandidate(t *testing.T) {
	w, n := newWorld(t, "n1", "n2", "n3")
	w.applyFile("old")
	backup := must(w.ctl.admin.Backup(t.Context()))
	w.applyFile("new")
	n[0].awaitFile("new")
	n[1].awaitFile("new")
	w.ctl.destroy()
	w.takeOver(w.newHost("new"), backup)
	dry := withFile("web", "new")
	dry.DryRun = true
	w.await("the same files change nothing", func() bool {
		resp, err := w.ctl.admin.Apply(t.Context(), dry)
		return err == nil && resp.Results[0].Outcome == api.OutcomeUnchanged
	})
	if listed := must(w.ctl.admin.Secrets(t.Context())); len(listed) != 0 {
		t.Errorf("the secrets are %+v", listed)
	}
}

func TestAClustersFilesFitItsBackup(t *testing.T) {
	w, _ := newWorld(t)
	drafts := make([]*draft, maxCarried/api.MaxCarriedSize+1)
	for i := range drafts {
		drafts[i] = &draft{packed: make([]byte, api.MaxCarriedSize)}
		drafts[i].Policy.Name = rand.Text()
	}
	stored, more := drafts[1:], drafts[:1]
	_ = w.ctl.admin.store.db.Update(func(tx *records.Tx) error {
		for _, d := range stored {
			d.nameFiles(tx)
		}
		(&txn{Tx: tx}).keepFiles(stored)
		wantCode(t, "replacing a policy's files", checkRoomForFiles(tx, stored[:1]), "")
		wantCode(t, "one more policy", checkRoomForFiles(tx, more), api.CodeConflict)
		return nil
	})
}
