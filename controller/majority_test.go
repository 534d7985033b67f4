package controller

import (
	"encoding/base64"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/controller/records"
)

func (w *world) awaitRoster(hosts ...*host) {
	for _, h := range hosts {
		w.await(h.Hostname+" has the roster", func() bool {
			return h.node.Docs.Roster().Revision == w.ctl.admin.store.current().roster.Revision
		})
	}
}

// atTheOldAddress is a new host with the name and the port of the controller, which it stops.
func (w *world) atTheOldAddress() *host {
	w.ctl.stop()
	h := w.newHost("ctl")
	h.port.Close()
	h.port, h.ConfigPath = w.ctl.port, w.ctl.ConfigPath
	return h
}

func TestARestoreAtTheOldAddressWaitsForAMajority(t *testing.T) {
	w, n := newWorld(t, "n1", "n2", "removed")
	backup := must(w.ctl.admin.Backup(t.Context()))
	n[2].stop()
	must(w.ctl.admin.RemoveNode(t.Context(), "removed"))
	w.await("it is removed", func() bool { return w.member("removed").Name == "" })
	w.awaitRoster(n[:2]...)
	fresh := w.atTheOldAddress()
	n[0].stop()
	n[1].stop()
	// No node can be dialled, and only the removed one dials in.
	for _, h := range n {
		h.port.Close()
	}
	n[2].dialOnly()
	files := fresh.files()
	wantCode(t, "with no member", fresh.restore(backup), api.CodeControllerUnreachable)
	if !maps.Equal(fresh.files(), files) {
		t.Fatal("the refused restore changed something")
	}

	n[0].dialOnly()
	n[1].dialOnly()
	w.takeOver(fresh, backup)
	if w.member("removed").Name != "" {
		t.Error("the removed node is a member again")
	}
}

func TestARestoreOnAMemberCountsItsPeersOverTheMesh(t *testing.T) {
	w, n := newWorld(t, "n1", "n2")
	backup := must(w.ctl.admin.Backup(t.Context()))
	w.awaitRoster(n...)
	w.ctl.destroy()
	n[1].port.Close()
	n[1].stop()
	n[1].dialOnly()
	must(0, n[0].restore(backup))
}

func TestARestoreDoesWithoutNodesThatAreGoneForGood(t *testing.T) {
	w, n := newWorld(t, "n1", "n2", "n3")
	backup, fresh := must(w.ctl.admin.Backup(t.Context())), w.newHost("new")
	for _, h := range []*host{w.ctl, n[1], n[2]} {
		h.destroy()
	}
	wantCode(t, "one of three", fresh.restore(backup), api.CodeControllerUnreachable)
	wantCode(t, "a live node", fresh.restore(backup, "n1", "n2", "n3"), api.CodeNodeAlive)
	wantCode(t, "a wrong name", fresh.restore(backup, "n2", "n3", "n4"), api.CodeNotFound)
	must(0, fresh.restore(backup, "n2", "n3"))
	fresh.start()
	if w.ctl = fresh; w.member("n2").Name != "" || w.member("n1").Name == "" {
		t.Errorf("the roster is %+v", fresh.admin.store.current().roster.Members)
	}
}

func TestARestoreTakesItsAPITokensFromTheNewestRoster(t *testing.T) {
	w, n := newWorld(t, "n1", "n2")
	c := w.ctl.admin
	create := func(name string) string {
		return must(c.CreateAPIToken(t.Context(), api.APITokenRequest{Name: name, Scope: api.ScopeAdmin})).Token
	}
	revoked, old, join := create("revoked"), create("old"), w.token()
	backup := must(c.Backup(t.Context()))
	must(0, c.RemoveAPIToken(t.Context(), "revoked"))
	later := create("later")
	w.awaitRoster(n...)
	w.takeOver(w.atTheOldAddress(), backup)
	for token, want := range map[string]api.Code{revoked: api.CodeUnauthorized, old: "", later: ""} {
		_, err := w.ctl.admin.Authenticate(token)
		wantCode(t, "a token", err, want)
	}
	if list := must(w.ctl.admin.APITokens(t.Context())); len(list) != 2 || list[0].Name != "later" {
		t.Errorf("got %+v", list)
	}
	_, _, err := w.newHost("n3").Join(t.Context(), api.JoinRequest{Token: join})
	wantCode(t, "a join token from before", err, api.CodeTokenInvalid)
}

func TestAnOldSecretIsInNeitherOfTheControllersFiles(t *testing.T) {
	w, _ := newWorld(t)
	set := func(name, value string) { must(w.ctl.admin.SetSecret(t.Context(), name, []byte(value))) }
	set("removed", "the removed value")
	set("replaced", "the replaced value")
	set("later", "an earlier life")
	must(0, w.ctl.admin.RemoveSecret(t.Context(), "later"))
	backup := must(w.ctl.admin.Backup(t.Context()))
	set("later", "the only copy")
	set("removed", "the lost value")
	w.ctl.stop()
	w.ctl.port.Close() // It would take calls and answer none.
	must(0, w.ctl.restore(backup))
	w.ctl.port = w.newHost("port").port
	w.ctl.start()
	set("replaced", "the new value")
	must(0, w.ctl.admin.RemoveSecret(t.Context(), "removed"))
	for value, want := range map[string][]string{
		"the removed value": nil, "the lost value": nil, "the replaced value": nil,
		"the new value": {records.FileName}, "the only copy": {records.FileName + ".replaced"},
	} {
		var in []string
		for path, data := range w.ctl.files() {
			if strings.Contains(data, base64.StdEncoding.EncodeToString([]byte(value))) {
				in = append(in, filepath.Base(path))
			}
		}
		if !slices.Equal(in, want) {
			t.Errorf("%s is in %v", value, in)
		}
	}
}

func TestARestoreFromTheFirstBackupHearsTheNodesThatJoinedLater(t *testing.T) {
	w, _ := newWorld(t)
	c := w.ctl.admin
	token := must(c.CreateAPIToken(t.Context(), api.APITokenRequest{Name: "old", Scope: api.ScopeAdmin})).Token
	backup := must(c.Backup(t.Context()))
	n1, n2 := w.join("n1"), w.join("n2")
	must(0, c.RemoveAPIToken(t.Context(), "old"))
	w.awaitRoster(n1, n2)
	w.takeOver(w.atTheOldAddress(), backup)
	if _, err := w.ctl.admin.Authenticate(token); err == nil {
		t.Error("the revoked token works again")
	}
	if w.member("n1").Name == "" || w.member("n2").Name == "" {
		t.Error("the later nodes are no members")
	}
}
