package controller

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/api/policyfile"
	"github.com/incumbent-ha/incumbent/controller/history"
	"github.com/incumbent-ha/incumbent/controller/records"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

func imageID(digit string) cluster.Pin { return cluster.Pin{ID: "sha256:" + strings.Repeat(digit, 64)} }

func (w *world) build(digit string) { w.edit(func() { w.images["*/web:1"] = imageID(digit) }) }

// printed is what `get` prints.
func (w *world) printed(policy string, version uint64) string {
	var text bytes.Buffer
	must(0, policyfile.WriteWhole(&text, must(w.ctl.admin.PolicyFile(w.t.Context(), policy, version))))
	return text.String()
}

// applyText reads a file as the command line does, and sends it through JSON.
func (w *world) applyText(text string, dryRun bool) (api.ApplyResult, error) {
	policies := must(policyfile.Read("f", strings.NewReader(text)))
	var req api.ApplyRequest
	sent := api.ApplyRequest{Policies: policies, Files: api.CarriedBy(policies), Pins: api.PinnedBy(policies), DryRun: dryRun}
	must(0, json.Unmarshal(must(json.Marshal(sent)), &req))
	resp, err := w.ctl.admin.Apply(w.t.Context(), req)
	if err != nil {
		return api.ApplyResult{}, err
	}
	return resp.Results[0], nil
}

// applyShop applies a project with a carried file and, unless key is empty, a Compose secret.
func (w *world) applyShop(conf, key string) {
	req := withFile("web", conf)
	if p := req.Policies[0].Project; key != "" {
		p.Services[0].Mounts = append(p.Services[0].Mounts, api.Mount{Kind: api.MountBind, Source: api.CarriedSource("1"), Target: "/key", ReadOnly: true})
		req.Files["web"] = append(p.Carried, api.CarriedFile{Path: "1", Kind: api.CarriedRegular, Secret: "key", Content: []byte(key)})
	}
	must(w.ctl.admin.Apply(w.t.Context(), req))
}

// inForce is the image and the carried files in the published manifest.
func (w *world) inForce() (text string) {
	must(0, w.ctl.admin.store.view(func(tx *records.Tx) {
		c, _ := w.ctl.admin.store.current().inForce("web")
		c, _ = withFiles(tx, c)
		text = c.Pins["web:1"].ID[7:8]
		for _, f := range c.Files {
			text += " " + string(f.Content)
		}
	}))
	return text
}

func (w *world) awaitInForce(want string) {
	w.t.Helper()
	w.await(want+" is in force", func() bool { return w.inForce() == want })
}

func (w *world) causes() (text string) {
	for _, v := range must(w.ctl.admin.History(w.t.Context(), "web")) {
		text += fmt.Sprintf("%d %s %v; ", v.Number, v.Cause, v.Changed)
	}
	return text
}

func has(text, secret string) bool {
	return strings.Contains(text, secret) || strings.Contains(text, base64.StdEncoding.EncodeToString([]byte(secret)))
}

func (w *world) historyHas(text string) bool {
	tables := must(w.ctl.admin.store.db.Backup(time.Now())).Tables
	return has(string(must(json.Marshal([]any{tables[tableHistory], tables[tableVersions]}))), text)
}

func (w *world) rollBack(to uint64) (api.RollbackResult, error) {
	return w.ctl.admin.RollBack(w.t.Context(), "web", api.RollbackRequest{To: to})
}

func (w *world) remove(policy string) {
	op := must(w.ctl.admin.Delete(w.t.Context(), policy))[0]
	w.await("the delete ends", func() bool { return must(w.ctl.admin.Operation(w.t.Context(), op.ID)).Finished() })
}

func TestAPrintedPolicyNeedsNoOtherFile(t *testing.T) {
	w, _ := newWorld(t, "n1", "n2")
	w.build("1")
	w.applyShop("one\x00\xff", password)
	text := w.printed("web", 0)
	if has(text, password) || text != w.printed("web", 0) {
		t.Errorf("it has the secret, or differs each time:\n%s", text)
	}
	w.build("2")
	if r := must(w.applyText(text, false)); r.Outcome != api.OutcomeUnchanged {
		t.Errorf("it was %s:\n%s", r.Outcome, text)
	}
	public := must(w.ctl.admin.PolicyFile(t.Context(), "web", 0)).ReadOnly()
	if _, err := w.tryApply(public.Policy); err == nil || !strings.Contains(err.Error(), "admin rights") {
		t.Errorf("applying a read-only token's gave %v", err)
	}

	w.applyShop("two", password)
	w.remove("web")
	if _, err := w.ctl.admin.History(t.Context(), "web"); api.CodeOf(err) != api.CodeNotFound || w.historyHas("web") {
		t.Errorf("a deleted policy's history is stored, or gives %v", err)
	}
	must(w.applyText(text, false))
	w.awaitInForce("1 one\x00\xff " + password)
	if got := w.causes(); got != "1 create []; " {
		t.Errorf("the history is %s", got)
	}
}

func TestAPrintedAdoptionMakesNoSecondCopy(t *testing.T) {
	w, _ := newWorld(t, "n1", "n2")
	w.build("1")
	db := api.Service{Name: "db", Image: "web:1", Network: api.NetworkHost, Env: map[string]string{"MODE": "one"}}
	running := map[string]cluster.Inspection{"n1/db": {ID: "c1", Project: api.Project{Services: []api.Service{db}}}}
	w.edit(func() { w.containers = running })
	w.apply(api.Policy{Name: "web", Adopt: "db"})
	text := w.printed("web", 0)
	if r := must(w.applyText(text, false)); r.Outcome != api.OutcomeUnchanged {
		t.Errorf("it was %s:\n%s", r.Outcome, text)
	}
	if r := must(w.applyText(strings.Replace(text, "MODE: one", "MODE: two", 1), true)); len(r.Changes) != 1 || r.Changes[0].Field != "services.db.env.MODE" {
		t.Errorf("an edit changes %+v", r.Changes)
	}
	must(w.ctl.admin.Delete(t.Context(), "web"))
	_, err := w.applyText(text, false)
	wantCode(t, "beside the running container", err, api.CodeAdoptFailed)
	w.edit(func() { w.containers = nil })
	if r := must(w.applyText(text, false)); r.Outcome != api.OutcomeCreated || w.printed("web", 0) != text {
		t.Errorf("it was %s as\n%s", r.Outcome, w.printed("web", 0))
	}
}

func TestARollbackBringsBackImagesAndFilesButNoSecret(t *testing.T) {
	w, _ := newWorld(t, "n1", "n2")
	w.build("1")
	w.applyShop("one", "first key")
	w.build("2")
	w.applyShop("two", "second key")
	w.awaitInForce("2 two second key")
	if !w.historyHas("one") || w.historyHas("first key") {
		t.Error("the history lacks the old file, or has the old secret")
	}
	r := must(w.rollBack(1))
	w.awaitInForce("1 one second key")
	if text := string(must(json.Marshal(r))); has(text, "second key") || !strings.Contains(text, `"old":"two","new":"one"`) || !strings.Contains(text, "keeps its present value") {
		t.Errorf("the answer is %s", text)
	}
	_, err := w.rollBack(0)
	wantCode(t, "a second rollback", err, api.CodeConflict)
	if r := must(w.rollBack(1)); r.Outcome != api.OutcomeUnchanged {
		t.Errorf("the same rollback again was %s", r.Outcome)
	}

	w.applyShop("three", "")
	w.awaitInForce("2 three")
	_, err = w.rollBack(1)
	wantCode(t, "with its secret erased", err, api.CodeSecretMissing)
	_, err = w.applyText(w.printed("web", 1), false)
	wantCode(t, "printed with its secret erased", err, api.CodeSecretMissing)
}

func TestAPasswordThatBecomesASecretLeavesTheHistory(t *testing.T) {
	w, _ := newWorld(t, "n1", "n2")
	admin, ctx := w.ctl.admin, t.Context()
	w.apply(api.Policy{Name: "web", Image: "web:1", Env: map[string]string{"URL": "db://" + password}})
	w.setSecret("pw")
	named := api.Policy{Name: "web", Image: "web:1", Secrets: map[string]string{"PASSWORD": "pw"}}
	dry := must(admin.Apply(ctx, api.ApplyRequest{Policies: []api.Policy{named}, DryRun: true}))
	if text := string(must(json.Marshal(dry))); has(text, password) || !strings.Contains(text, "db://(secret)") {
		t.Errorf("the dry run says %s", text)
	}
	w.apply(named)
	w.await("it is erased", func() bool { return must(admin.History(ctx, "web"))[1].InForce && !w.historyHas(password) })

	must(admin.SetSecret(ctx, "pw", []byte("another")))
	w.apply(api.Policy{Name: "web", Image: "web:1"})
	w.await("the secret can be removed", func() bool { return admin.RemoveSecret(ctx, "pw") == nil })
	_, err := w.rollBack(2)
	wantCode(t, "with its secret removed", err, api.CodeSecretMissing)
	if got := w.causes(); !strings.Contains(got, "3 secret [secret pw]") {
		t.Errorf("the history is %s", got)
	}
}

func TestAPasswordLeavesTheHistoryOfAPolicyThatWasStopped(t *testing.T) {
	w, n := newWorld(t, "n1")
	admin, ctx := w.ctl.admin, t.Context()
	running.Store(n[0].node.Self.ID, true)
	finish := func(id uint64) {
		w.await("the operation ends", func() bool { return must(admin.Operation(ctx, id)).Finished() })
	}
	finish(w.apply(api.Policy{Name: "web", Image: "web:1", Env: map[string]string{"URL": "db://" + password}}).Operation)
	finish(must(admin.Stop(ctx, "web"))[0].ID)
	w.setSecret("pw")
	finish(w.apply(api.Policy{Name: "web", Image: "web:1", Secrets: map[string]string{"PASSWORD": "pw"}}).Operation)
	finish(must(admin.Start(ctx, "web"))[0].ID)
	w.await("it is erased", func() bool { return !w.historyHas(password) })
}

func TestHistoryBeginsWithWhatIsInForceAndOutlivesItsLeader(t *testing.T) {
	w, ctl, _, _ := threeControllers(t)
	w.build("1")
	w.applyShop("one", "")
	w.awaitInForce("1 one")
	// An earlier release leaves none.
	must(0, ctl.admin.store.commit(func(tx *records.Tx) error { tx.Clear(tableHistory); return nil }))
	if got := w.causes(); got != "1 found []; " {
		t.Errorf("the history is %s", got)
	}
	w.applyShop("two", "")
	w.awaitInForce("1 two")
	ctl.destroy()
	w.leader()
	must(onLeader(w, "key", func(ctx context.Context, c *Controller) (api.RollbackResult, error) {
		return c.RollBack(api.WithCaller(ctx, "root on n1"), "web", api.RollbackRequest{})
	}))
	w.awaitInForce("1 one")
	if last := must(w.ctl.admin.History(t.Context(), "web"))[2]; last.Restores != 1 || last.Caller != "root on n1" || !last.InForce || last.At.IsZero() {
		t.Errorf("the last version is %+v", last)
	}
}

func TestHistoryIsBoundedAndComesBackWithARestore(t *testing.T) {
	w, n := newWorld(t, "n1", "n2", "n3")
	w.build("1")
	p := api.Policy{Name: "web", Image: "web:1"}
	for i := range history.MaxVersions + 2 {
		p.StopTimeout = api.Duration(time.Duration(i+1) * time.Second)
		w.apply(p)
	}
	must(w.ctl.admin.Amend(t.Context(), "web", api.Amendment{PartitionMode: api.PartitionAvailable}))
	stored := func() int { return len(must(w.ctl.admin.store.db.Backup(time.Now())).Tables[tableVersions]) }
	before := w.causes()
	if !strings.HasPrefix(before, "4 apply [stopTimeout]") || !strings.HasSuffix(before, "23 apply [partitionMode]; ") || stored() != history.MaxVersions-1 {
		t.Errorf("%d are stored of %s", stored(), before)
	}
	must(0, w.ctl.admin.store.change(func(t *txn) error { t.boundHistory(1000); return nil }))
	if versions := must(w.ctl.admin.History(t.Context(), "web")); versions[0].Kept || !versions[len(versions)-2].Kept || stored() > 3 {
		t.Errorf("%d are stored of %+v", stored(), versions)
	}
	_, err := w.rollBack(4)
	wantCode(t, "to a version that is not kept", err, api.CodeNotFound)

	backup := must(w.ctl.admin.Backup(t.Context()))
	p.StopTimeout = api.Duration(time.Hour)
	w.apply(p)
	w.await("n1 has it", func() bool {
		return n[0].manifest("web") != nil && n[0].manifest("web").Policy.StopTimeout == p.StopTimeout
	})
	w.ctl.destroy()
	w.takeOver(w.newHost("new"), backup)
	w.await("the later version is found", func() bool { return strings.Contains(w.causes(), "23 apply [partitionMode]; 24 found") })
	w.await("it can go back", func() bool { _, err := w.rollBack(22); return err == nil })
}

func TestARollbackDoesNotUndoWhatItsCallerHasNotSeen(t *testing.T) {
	w, _ := newWorld(t, "n1")
	w.apply(api.Policy{Name: "web", Image: "web:1"})
	w.apply(api.Policy{Name: "web", Image: "web:1", StopTimeout: api.Duration(time.Minute)})
	drafts := must(newDrafts([]api.Policy{{Name: "web", Image: "web:1"}}))
	err := w.ctl.admin.apply(t.Context(), drafts, false, &rollback{policy: "web", to: 1, latest: 1}, nil, func([]api.ApplyResult) {})
	wantCode(t, "chosen before the second apply", err, api.CodeConflict)
}

func TestAnEncryptedSecretOpensOnlyInItsCluster(t *testing.T) {
	const sample = "AdYDSeLWQMgRAt/GQHEjNuOWutdT4z0vBAN5VahYy2X6ZpLJ451iSqIymnsiBpiuoQk2QGk2ta5/d36ic+3E9UWhbG7fLF/jA7Wv3E/uqQPXhQdqvTCJIoocdAiUXjzPHKgOuM1AzAo0"
	signer := &cluster.Signer{Key: ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))}
	files := map[string]api.Carried{"web": {{Secret: "key", Encrypted: must(base64.StdEncoding.DecodeString(sample))}}}
	if got := must(decryptFiles(signer, files))["web"][0]; string(got.Content) != "a\x01\x00" {
		t.Errorf("the sample is %+v", got)
	}
	_, err := decryptFiles(cluster.NewSigner(), files)
	wantCode(t, "under another key", err, api.CodeSecretMissing)
}

func TestATagThatIsReplacedAllThroughAPrintedFileGetsItsOwnImage(t *testing.T) {
	w, n := newWorld(t, "n1", "n2")
	w.build("1")
	w.applyShop("one", "")
	w.edit(func() { w.images["*/web:2"] = imageID("2") })
	must(w.applyText(strings.ReplaceAll(w.printed("web", 0), "web:1", "web:2"), false))
	w.await("web:2 is published", func() bool { m := n[0].manifest("web"); return m != nil && m.Pins["web:2"].ID != "" })
	if pin := n[0].manifest("web").Pins["web:2"]; pin != imageID("2") {
		t.Errorf("web:2 is pinned to %+v", pin)
	}
}

func TestAPrintedPolicyMakesNoFolderThatItsOwnFileWouldNot(t *testing.T) {
	w, _ := newWorld(t, "n1")
	data := api.Mount{Kind: api.MountBind, Source: "/mnt/db", Target: "/data", MustExist: true}
	p := api.Policy{Name: "web", Compose: "compose.yaml", Candidates: []string{"n1"}, Project: &api.Project{
		Services: []api.Service{{Name: "web", Image: "web:1", Network: api.NetworkHost, Mounts: []api.Mount{data}}},
	}}
	w.build("1")
	w.apply(p)
	text := w.printed("web", 0)
	if r := must(w.applyText(text, false)); r.Outcome != api.OutcomeUnchanged {
		t.Errorf("it was %s:\n%s", r.Outcome, text)
	}
	w.remove("web")
	must(w.applyText(text, false))
	w.awaitInForce("1")
	if made := w.ctl.admin.store.current().manifests["web"].Data.Make; len(made) > 0 {
		t.Errorf("it would start on an empty %v:\n%s", made, text)
	}
}
