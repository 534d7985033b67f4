package controller

import (
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/controller/records"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

func (h *host) tryRestore(backup []byte, gone ...string) (api.RestoreResponse, error) {
	reach := cluster.Reach{Report: h.w.Report, Listen: func(int) (net.Listener, error) {
		file := must(h.port.File())
		defer file.Close()
		return net.FileListener(file)
	}}
	_, resp, err := h.Restore(h.w.t.Context(), api.RestoreRequest{Backup: backup, Gone: gone}, h.node, reach, Restore)
	return resp, err
}

func (h *host) restore(backup []byte, gone ...string) error {
	_, err := h.tryRestore(backup, gone...)
	return err
}

// takeOver restores a backup and returns once the new controller takes commands.
func (w *world) takeOver(h *host, backup []byte) {
	w.t.Helper()
	if err := h.restore(backup); err != nil {
		w.t.Fatal(err)
	}
	h.restart()
	w.ctl = h
	w.awaitRecovery()
}

func (w *world) awaitRecovery() {
	w.t.Helper()
	w.await("the controller has caught up", func() bool {
		c := w.ctl.admin
		c.store.mu.Lock()
		defer c.store.mu.Unlock()
		return !c.store.planner.Recovering()
	})
}

func TestARestoreKeepsWhatHappenedAfterTheBackup(t *testing.T) {
	for _, where := range []string{"new", "ctl", "n1"} {
		t.Run(where, func(t *testing.T) {
			w, n := newWorld(t, "n1", "n2", "n3", "gone")
			must(w.ctl.admin.SetSecret(t.Context(), "db", []byte("old")))
			policy := api.Policy{Name: "web", Image: "web:1", Candidates: []string{"n1", "n2", "n3"}, Secrets: map[string]string{"URL": "db"}}
			w.apply(policy)
			backup := must(w.ctl.admin.Backup(t.Context()))

			must(w.ctl.admin.SetSecret(t.Context(), "db", []byte("new")))
			must(w.ctl.admin.RemoveNode(t.Context(), "gone"))
			w.apply(api.Policy{Name: "later", Image: "web:1"})
			for _, h := range n[:3] {
				h.awaitSecret("web", "db", "new")
				w.await("the later policy has arrived", func() bool { return h.manifest("later") != nil })
			}
			before := n[1].manifest("web")
			w.ctl.destroy()

			target := n[0]
			if where != "n1" {
				target = w.newHost(where)
			}
			w.takeOver(target, backup)
			w.await("n2 has a manifest from its new controller", func() bool { return n[1].manifest("web").Revision > before.Revision })
			w.await("the secret's value is back", func() bool { return !must(w.ctl.admin.Secrets(t.Context()))[0].Missing })
			if got := w.apply(policy); got.Outcome != api.OutcomeUnchanged || n[1].manifest("web").Workload != before.Workload {
				t.Errorf("the policy went back to the backup's: %+v", got)
			}
			if _, back := n[1].node.Docs.Roster().ByName("gone"); back {
				t.Error("a removed node is a member again")
			}
			w.apply(api.Policy{Name: "next", Image: "web:1"})
			w.await("the next policy has arrived", func() bool { return n[1].manifest("next") != nil })
			if next, later := n[1].manifest("next"), n[1].manifest("later"); next.Lease.Generation <= later.Lease.Generation {
				t.Errorf("generation %d follows %d", next.Lease.Generation, later.Lease.Generation)
			}
		})
	}
}

func TestARestoreNamesTheNodesAndTheSecretsThatItLacks(t *testing.T) {
	w, n := newWorld(t, "n1", "n2", "n3")
	must(w.ctl.admin.SetSecret(t.Context(), "old", []byte("kept")))
	backup := must(w.ctl.admin.Backup(t.Context()))
	must(w.ctl.admin.SetSecret(t.Context(), "db", []byte("later")))
	w.apply(api.Policy{Name: "web", Image: "web:1", Secrets: map[string]string{"URL": "db", "OLD": "old"}})
	n[0].awaitSecret("web", "db", "later")
	gone := w.member("n3")
	w.ctl.destroy()
	n[2].destroy()
	warnings := slices.DeleteFunc(must(n[0].tryRestore(backup, "n3")).Warnings, func(r api.Reason) bool { return r.Code != api.CodeSecretMissing })
	if len(warnings) != 1 || !strings.Contains(warnings[0].Message, "run `incumbent secret set db`") {
		t.Errorf("the warnings are %+v", warnings)
	}
	n[0].restart()
	w.ctl = n[0]
	w.awaitRecovery()
	if name := w.ctl.admin.store.current().roster.NameOf(gone.ID); name != "n3" {
		t.Errorf("n3 is now called %s", name)
	}
	if _, err := w.tryApply(api.Policy{Name: "web", Image: "web:1", Candidates: []string{"n1", "n3"}}); !strings.Contains(fmt.Sprint(err), "n3 was removed") {
		t.Errorf("naming n3 gave %v", err)
	}
}

func TestARestoreUsesNoEventsIDAgain(t *testing.T) {
	w, n := newWorld(t, "n1", "n2")
	backup := must(w.ctl.admin.Backup(t.Context()))
	must(w.ctl.admin.SetSecret(t.Context(), "db", []byte("later")))
	used := w.events(api.EventSecretSet)[0].ID
	w.ctl.destroy()
	must(0, n[0].restore(backup, "ctl"))
	n[0].restart()
	if w.ctl = n[0]; w.events(api.EventNodeRemoved)[0].ID <= used {
		t.Errorf("event %d is now %+v", used, w.events(api.EventNodeRemoved))
	}
}

func TestARefusedRestoreChangesNothing(t *testing.T) {
	w, n := newWorld(t, "n1", "n2", "n3")
	stale := must(w.ctl.admin.Backup(t.Context()))
	must(w.ctl.admin.RotateSigningKey(t.Context()))
	for _, h := range n {
		w.await("the new key has arrived", func() bool { return h.node.Docs.Snapshot().Chain.Epoch() == 1 })
	}
	good, fresh := must(w.ctl.admin.Backup(t.Context())), w.newHost("new")
	refused := func(what string, h *host, backup []byte, want api.Code) {
		t.Helper()
		files, member := h.files(), n[1].files()
		wantCode(t, what, h.restore(backup), want)
		if !maps.Equal(h.files(), files) || !maps.Equal(n[1].files(), member) {
			t.Fatalf("%s changed something", what)
		}
	}
	refused("beside a live controller", fresh, good, api.CodeConflict)
	w.ctl.destroy()
	refused("cut short", fresh, good[:len(good)-1], api.CodeBackupDamaged)
	refused("older than the key", fresh, stale, api.CodeBackupStale)
	refused("older than the key, on a member", n[0], stale, api.CodeBackupStale)
	refused("under a runner's name", w.newHost("n1"), good, api.CodeNameTaken)
	other := w.newHost("other")
	other.node, _, _ = other.Init(api.InitRequest{}, Bootstrap)
	refused("in another cluster", other, good, api.CodeWrongCluster)
	n[0].destroy()
	n[2].destroy()
	refused("with most nodes away", fresh, good, api.CodeControllerUnreachable)
}

func TestARestoreOnAMemberWritesOnlyItsRolesToTheConfig(t *testing.T) {
	w, n := newWorld(t, "n1", "n2")
	backup := must(w.ctl.admin.Backup(t.Context()))
	n[0].configure("limits: {handshakes: 9}\n") // since its daemon started
	want := strings.Replace(string(must(os.ReadFile(n[0].ConfigPath))), "roles: [runner]", "roles: [controller, runner, relay]", 1)
	w.ctl.destroy()
	w.takeOver(n[0], backup)
	if got := string(must(os.ReadFile(n[0].ConfigPath))); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

func TestTheOldControllerStandsDownWhenItHearsOfItsSuccessor(t *testing.T) {
	w, n := newWorld(t, "n1", "n2")
	old, backup := w.ctl, must(w.ctl.admin.Backup(t.Context()))
	old.stop()
	w.takeOver(n[0], backup)
	old.start()
	if err := old.node.Docs.Import(n[0].node.Docs.Snapshot().Export()); err != nil {
		t.Fatal(err)
	}
	_, err := old.admin.SetSecret(t.Context(), "db", []byte("x"))
	wantCode(t, "a command to the old controller", err, api.CodeNotController)
	w.await("its node dials the new one", func() bool { return old.uplink.Err() == nil })
	if old.restart(); old.admin != nil {
		t.Error("it starts as a controller again")
	}
}

func TestRecordsPutBackFromADiskCopyCatchUp(t *testing.T) {
	w, n := newWorld(t, "n1", "n2", "n3")
	path := filepath.Join(w.ctl.StateDir, records.FileName)
	w.ctl.stop()
	copied := must(os.ReadFile(path))
	w.ctl.start()
	w.apply(web)
	w.await("the policy has arrived", func() bool { return w.ctl.manifest("web") != nil && n[0].manifest("web") != nil })
	before := n[0].manifest("web")
	w.ctl.stop()
	if err := os.WriteFile(path, copied, 0o600); err != nil {
		t.Fatal(err)
	}
	w.ctl.start()
	w.await("the policy is signed again", func() bool { return n[0].manifest("web").Revision > before.Revision })
	if got := w.apply(web); got.Outcome != api.OutcomeUnchanged {
		t.Errorf("got %+v", got)
	}
}
