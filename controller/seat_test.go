package controller

import (
	"context"
	"encoding/base64"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/controller/records"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

// joinPlainly joins as a user who gives no flag would.
func (w *world) joinPlainly(name string, roles ...api.Role) *host {
	h := w.newHost(name)
	token := must(w.leader().admin.CreateJoinToken(w.t.Context(), api.JoinTokenRequest{}))
	if _, _, err := h.Join(w.t.Context(), api.JoinRequest{Token: token.Token, NodeOptions: api.NodeOptions{Roles: roles}}); err != nil {
		w.t.Fatal(err)
	}
	h.start()
	w.await(name+" is connected", func() bool { return h.uplink.Err() == nil })
	return h
}

// leader waits for one, and makes it the world's controller. Meanwhile it does two
// jobs of the daemons: it hands documents on, and reopens a seat that has changed.
func (w *world) leader() *host {
	w.t.Helper()
	w.await("a controller leads", func() bool {
		var hosts []*host
		w.edit(func() {
			for _, h := range w.up {
				hosts = append(hosts, h)
			}
		})
		for _, h := range hosts {
			for _, peer := range hosts {
				_ = h.node.Docs.Import(peer.node.Docs.Snapshot().Export())
			}
			self, _ := h.node.Docs.Roster().ByID(h.node.Self.ID)
			if (h.seat == nil) != (self.SeatID() == 0) || (h.seat != nil && h.seat.ID() != self.SeatID()) {
				h.restart()
			}
		}
		return slices.ContainsFunc(hosts, func(h *host) bool {
			if h.seat == nil {
				return false
			}
			c, err := h.seat.confirmed(w.t.Context())
			if err == nil && c.store.superseded() == nil {
				w.ctl, h.admin = h, c
			}
			return err == nil && c.store.superseded() == nil
		})
	})
	return w.ctl
}

// awaitVoters waits until just these vote, and the leader has all the seats that are up current.
func (w *world) awaitVoters(names string, current int) {
	w.t.Helper()
	w.await(names+" vote", func() bool {
		leader := w.leader()
		r := leader.seat.Report()
		var voters []string
		for _, id := range r.Voters {
			m, _ := leader.node.Docs.Roster().ByID(id)
			voters = append(voters, m.Name)
		}
		return strings.Join(slices.Sorted(slices.Values(voters)), " ") == names && len(r.Outgoing) == 0 && len(r.Current) == current
	})
}

func threeControllers(t *testing.T) (w *world, ctl, n1, n2 *host) {
	w, _ = newWorld(t)
	ctl, n1, n2 = w.ctl, w.joinPlainly("n1"), w.joinPlainly("n2")
	w.awaitVoters("ctl n1 n2", 2)
	return w, ctl, n1, n2
}

// onLeader makes a call as a controller's host does: again, with the same key, on each leader.
func onLeader[T any](w *world, key string, call func(context.Context, *Controller) (T, error)) (T, error) {
	for {
		out, err := call(api.WithCallKey(w.t.Context(), key), w.leader().admin)
		if code := api.CodeOf(err); code != api.CodeNoLeader && code != api.CodeOutcomeUnknown {
			return out, err
		}
	}
}

func (w *world) setRoles(name string, roles ...api.Role) (api.Enrolment, error) {
	return onLeader(w, "", func(ctx context.Context, c *Controller) (api.Enrolment, error) {
		return c.SetNode(ctx, name, api.NodeSettings{Roles: roles})
	})
}

// appoint makes a node a controller, once the leader has heard from it.
func (w *world) appoint(name string, others ...api.Role) {
	w.await("the leader has heard from "+name, func() bool {
		s := w.leader().admin.store
		m, _ := s.current().roster.ByName(name)
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.contacts.nodes[m.ID].answering()
	})
	must(w.setRoles(name, append([]api.Role{api.RoleController}, others...)...))
}

const password = "correct horse battery staple"

func (w *world) setSecret(name string) {
	must(onLeader(w, "", func(ctx context.Context, c *Controller) (api.Secret, error) {
		return c.SetSecret(ctx, name, []byte(password))
	}))
}

func (w *world) secretNames() (names []string) {
	for _, s := range must(onLeader(w, "", func(ctx context.Context, c *Controller) ([]api.Secret, error) { return c.Secrets(ctx) })) {
		names = append(names, s.Name)
	}
	return names
}

// hasOnDisk looks for bytes in the host's databases, as the records would have them.
func (h *host) hasOnDisk(value []byte) bool {
	return slices.ContainsFunc(must(filepath.Glob(filepath.Join(h.StateDir, records.FileName+"*"))), func(path string) bool {
		text, _ := os.ReadFile(path)
		return strings.Contains(string(text), base64.StdEncoding.EncodeToString(value))
	})
}

func TestAPlainJoinAddsControllersUpToThree(t *testing.T) {
	w, _ := newWorld(t)
	early := must(w.ctl.admin.CreateJoinToken(t.Context(), api.JoinTokenRequest{}))
	if limited := must(w.ctl.admin.CreateJoinToken(t.Context(), api.JoinTokenRequest{Roles: roles(api.RoleRunner)})); !early.Controller || limited.Controller {
		t.Errorf("the tokens say %v and %v of the keys", early.Controller, limited.Controller)
	}
	w.joinPlainly("opted-out", api.RoleRunner)
	w.joinPlainly("n1")
	w.awaitVoters("ctl", 1)
	w.joinPlainly("n2")
	w.awaitVoters("ctl n1 n2", 2)
	if late := must(w.ctl.admin.CreateJoinToken(t.Context(), api.JoinTokenRequest{})); late.Controller {
		t.Error("a fourth token hands over the keys")
	}
	// The first token has only the first controller's address, which no longer leads.
	first := w.ctl
	first.restart()
	w.await("another leads", func() bool { return w.leader() != first })
	node, _, err := w.newHost("n3").Join(t.Context(), api.JoinRequest{Token: early.Token})
	if err != nil || !slices.Equal(node.Self.Roles, roles(api.RoleRunner)) {
		t.Fatalf("the fourth host is %v, %v", node, err)
	}
	if got := cluster.Names(w.ctl.admin.store.current().roster.ControllerNodes()); !slices.Equal(got, []string{"ctl", "n1", "n2"}) {
		t.Errorf("the controllers are %v", got)
	}
}

func TestNoJoinAddsAControllerToAnEarlierCluster(t *testing.T) {
	w, _ := newWorld(t)
	must(0, w.ctl.admin.store.commit(func(tx *records.Tx) error {
		tx.Delete(tableMeta, keyGrows)
		return nil
	}))
	if n1 := w.joinPlainly("n1"); n1.seat != nil {
		t.Fatal("it has the keys")
	}
	_, _, err := w.newHost("n2").Join(t.Context(), api.JoinRequest{
		Token: must(w.ctl.admin.CreateJoinToken(t.Context(), api.JoinTokenRequest{})).Token, NodeOptions: api.NodeOptions{Roles: roles(api.RoleController)},
	})
	wantCode(t, "asking for the role", err, api.CodeForbidden)
}

func TestAChangeThatIsSentAgainIsMadeOnce(t *testing.T) {
	w, ctl, _, _ := threeControllers(t)
	create := func(key string) (api.APIToken, error) {
		return onLeader(w, key, func(ctx context.Context, c *Controller) (api.APIToken, error) {
			return c.CreateAPIToken(ctx, api.APITokenRequest{Name: "ci", Scope: api.ScopeAdmin})
		})
	}
	first := must(create("one"))
	if strings.Contains(ctl.files()[filepath.Join(ctl.StateDir, records.FileName)], first.Token) {
		t.Error("the records have the token")
	}
	ctl.destroy()
	if again := must(create("one")); again.Token != first.Token || len(w.events(api.EventAPITokenCreated)) != 1 {
		t.Errorf("got another token, or %v", w.events(api.EventAPITokenCreated))
	}
	_, err := create("two")
	wantCode(t, "another call", err, api.CodeNameTaken)
}

func TestOldAnswersAreDropped(t *testing.T) {
	w, _ := newWorld(t)
	call := func(i int) context.Context { return api.WithCallKey(t.Context(), eventKey(uint64(i))) }
	must(0, w.ctl.admin.store.commit(func(tx *records.Tx) error {
		now := time.Now()
		for i := range 2 * leastAnswers {
			keepAnswer(call(i), tx, now, i)
		}
		if !recallAnswer(call(0), tx, nil) {
			t.Error("a recent answer is gone")
		}
		keepAnswer(call(2*leastAnswers), tx, now.Add(2*answerLife), 0)
		if recallAnswer(call(leastAnswers), tx, nil) || !recallAnswer(call(leastAnswers+1), tx, nil) {
			t.Error("after a leap of the clock, the last answers are not just those that are kept")
		}
		return nil
	}))
}

func TestTakingTheRoleTakesTheKeys(t *testing.T) {
	w, ctl, n1, n2 := threeControllers(t)
	w.setSecret("db")
	oldKey := ctl.admin.store.current().signer.Key
	n2.stop()
	w.awaitVoters("ctl n1 n2", 1)
	_, err := w.setRoles("n1", api.RoleRunner)
	wantCode(t, "taking the role of a second of three", err, api.CodeMajorityAtRisk)
	_, err = w.setRoles("n2", api.RoleRunner, api.RoleIngress)
	wantCode(t, "adding a role, with the controller's forgotten", err, api.CodeConflict)
	_, err = ctl.admin.Drain(t.Context(), "n1")
	wantCode(t, "draining it", err, api.CodeMajorityAtRisk)
	_, err = ctl.admin.RemoveNode(t.Context(), "n1")
	wantCode(t, "removing it", err, api.CodeMajorityAtRisk)
	n2.start()
	w.awaitVoters("ctl n1 n2", 2)
	if !ctl.hasOnDisk([]byte(password)) || !ctl.hasOnDisk(oldKey) {
		t.Fatal("the search finds nothing even on a controller")
	}

	// The leader gives up its own role, and goes on as the relay that breaks the tie.
	set := must(w.setRoles("ctl", api.RoleRelay))
	signer := w.ctl.admin.store.current().signer
	if notes := strings.Join(set.Notes, "\n"); !strings.Contains(notes, "change db") || signer.Chain.Epoch() != 1 {
		t.Errorf("the key's epoch is %d, and the notes are %q", signer.Chain.Epoch(), notes)
	}
	w.setSecret("later")
	w.await("the former controller has nothing that it can read", func() bool {
		return !ctl.hasOnDisk([]byte(password)) && !ctl.hasOnDisk(oldKey) && !ctl.hasOnDisk(signer.Key)
	})
	w.awaitVoters("ctl n1 n2", 2)
	lost, left := n1, n2
	if w.ctl == n2 {
		lost, left = n2, n1
	}
	lost.destroy()
	w.setSecret("with-the-relay")
	if w.ctl != left {
		t.Fatalf("%s leads", w.ctl.Hostname)
	}

	// With one host dead, the relay's vote is needed while it becomes a controller again.
	w.appoint("ctl")
	w.await("it has the records", func() bool { return ctl.hasOnDisk([]byte(password)) })
	removal := must(w.leader().admin.RemoveNode(t.Context(), lost.Hostname))[0]
	w.await("the dead one has gone", func() bool {
		return must(w.leader().admin.Operation(t.Context(), removal.ID)).State == api.OperationDone
	})
	w.awaitVoters(left.Hostname, 1)
	if len(removal.Notes) != 2 || len(w.secretNames()) != 3 {
		t.Errorf("the notes are %q, and the secrets %v", removal.Notes, w.secretNames())
	}
}

func TestTheOnlyVoteMovesToTheOtherController(t *testing.T) {
	w, _ := newWorld(t)
	ctl, n1 := w.ctl, w.joinPlainly("n1")
	w.setSecret("db")
	w.awaitVoters("ctl", 1)
	must(ctl.admin.Drain(t.Context(), "ctl"))
	w.awaitVoters("n1", 1)
	must(n1.admin.Undrain(t.Context(), "ctl"))
	must(w.setRoles("n1", api.RoleRunner))
	w.await("n1 has no seat", func() bool { return w.leader() == ctl && n1.seat == nil })
	if err := Discard(n1.StateDir, n1.node.Docs.Snapshot().Chain); err != nil || len(must(filepath.Glob(filepath.Join(n1.StateDir, records.FileName+"*")))) > 0 {
		t.Errorf("its records are still there: %v", err)
	}
	if len(w.secretNames()) != 1 || must(ctl.admin.CreateJoinToken(t.Context(), api.JoinTokenRequest{})).Controller {
		t.Error("the secret is lost, or the next host would get the role unasked")
	}
}

func TestNoRoleIsTakenBeforeARestoreHasCaughtUp(t *testing.T) {
	w, _ := newWorld(t)
	n1 := w.joinPlainly("n1")
	w.awaitVoters("ctl", 1)
	c := w.ctl.admin
	must(0, c.store.change(func(tx *txn) error {
		tx.planner.Restored(tx.now)
		m, _ := tx.next.roster.ByID(n1.node.Self.ID)
		wantCode(t, "taking the role, and so replacing the key", c.seating.checkResigning(tx, m, "remove"), api.CodeRecovering)
		return nil
	}))
}

func (h *host) rebuild(theyAreOff bool) error {
	_, _, err := h.Restore(h.w.t.Context(), api.RestoreRequest{Backup: must(h.seat.OwnBackup())}, h.node, cluster.Reach{Report: h.w.Report},
		func(ctx context.Context, r cluster.Revival) (cluster.Bundle, api.RestoreResponse, error) {
			return Rebuild(ctx, r, theyAreOff)
		})
	return err
}

func TestASurvivorRebuildsFromItsOwnRecords(t *testing.T) {
	w, ctl, n1, n2 := threeControllers(t)
	w.join("n3")
	w.join("n4")
	w.setSecret("db")
	w.apply(web)
	// The leader's report is enough, which comes over the mesh even if its control port is closed.
	if err := n2.rebuild(true); api.CodeOf(err) != api.CodeConflict || !strings.Contains(err.Error(), "ctl leads") {
		t.Errorf("beside a leader: %v", err)
	}
	wantCode(t, "a restore beside a leader", w.newHost("new").restore(must(ctl.admin.Backup(t.Context()))), api.CodeConflict)
	n2.seat.CatchUp(t.Context())
	n1.stop()
	ctl.stop()
	w.await("n2 is alone", func() bool { return !n2.seat.inService() })
	wantCode(t, "without the user's word", n2.rebuild(false), api.CodeConflict)
	must(0, n2.rebuild(true))
	w.await("the key is new", func() bool { return w.leader().admin.store.current().signer.Chain.Epoch() == 1 })
	if w.ctl != n2 || len(w.secretNames()) != 1 || w.apply(web).Outcome != api.OutcomeUnchanged {
		t.Errorf("%s leads, with the secrets %v", w.ctl.Hostname, w.secretNames())
	}

	// The two come back with a majority of the old log.
	ctl.start()
	n1.start()
	w.await("they have stood down", func() bool { return w.leader() == n2 && ctl.seat == nil && n1.seat == nil })
	if must(0, Discard(ctl.StateDir, ctl.node.Docs.Snapshot().Chain)); ctl.hasOnDisk([]byte(password)) {
		t.Error("an old controller keeps the secret")
	}
	w.appoint("n1", api.RoleRunner)
	w.await("n1 is a controller again", func() bool { return w.leader() == n2 && n1.seat != nil && n1.seat.Report().Readable })
}

func TestRecordsThatARestoreReplacedAreKeptUntilTheKeyChanges(t *testing.T) {
	w, _ := newWorld(t)
	w.ctl.stop()
	must(0, Discard(w.ctl.StateDir, w.ctl.node.Docs.Snapshot().Chain))
	if _, err := os.Stat(filepath.Join(w.ctl.StateDir, records.FileName)); errors.Is(err, os.ErrNotExist) {
		t.Error("records that could be restored from are gone")
	}
}

// copyDisk returns what puts a stopped host's state back as it is now.
func (h *host) copyDisk() (putBack func()) {
	h.stop()
	defer h.start()
	files := h.files()
	return func() {
		must(0, os.RemoveAll(h.StateDir))
		must(0, os.Mkdir(h.StateDir, 0o700))
		for path, text := range files {
			must(0, os.WriteFile(path, []byte(text), 0o600))
		}
	}
}

func TestAControllerFromTheTimeWhenItWasAloneFollowsTheOthers(t *testing.T) {
	w, _ := newWorld(t, "n1", "n2")
	ctl := w.ctl
	putBack := ctl.copyDisk()
	for _, name := range []string{"n1", "n2"} {
		w.appoint(name, api.RoleRunner)
	}
	w.awaitVoters("ctl n1 n2", 2)
	w.setSecret("db")
	ctl.stop()
	putBack()
	ctl.boot() // It never leads if it hears the others first.
	w.await("it has the others' records", func() bool { return w.leader() != nil && ctl.hasOnDisk([]byte(password)) })
	w.awaitVoters("ctl n1 n2", 2)
	if len(w.secretNames()) != 1 || wasRestoredOn(w.ctl) {
		t.Errorf("the secrets are %v, or the records have leapt", w.secretNames())
	}
}

func wasRestoredOn(h *host) bool { return must(h.admin.store.get(tableMeta, keyRestored, new(bool))) }

func TestAnOnlyVoterFromAnOldCopyDoesNotUndoItsFollower(t *testing.T) {
	w, _ := newWorld(t)
	ctl, n1 := w.ctl, w.joinPlainly("n1")
	w.awaitVoters("ctl", 1)
	putBack := ctl.copyDisk()
	w.setSecret("db")
	w.await("the follower has it", func() bool { return n1.hasOnDisk([]byte(password)) })
	time.Sleep(time.Second) // An idle follower speaks seldom, and must still be heard as the other starts.
	ctl.stop()
	putBack()
	ctl.start()
	w.await("it says what to do", func() bool {
		problem := ctl.seat.Report().Problem
		return problem != nil && strings.Contains(problem.Message, "rebuild` on n1")
	})
	wantCode(t, "a rebuild from the old copy", ctl.rebuild(true), api.CodeConflict)
	must(0, n1.rebuild(false))
	if len(w.secretNames()) != 1 {
		t.Error("the secret is lost")
	}
}

func TestADamagedControllerIsFilledAgain(t *testing.T) {
	w, _, n1, _ := threeControllers(t)
	w.setSecret("db")
	n1.stop()
	path := filepath.Join(n1.StateDir, records.FileName)
	must(0, os.WriteFile(path, append(make([]byte, 8192), must(os.ReadFile(path))[8192:]...), 0o600))
	n1.start()
	w.await("it has the records, and not the damaged file", func() bool {
		return n1.seat.Report().Readable && len(must(filepath.Glob(path+"*"))) == 1 && n1.hasOnDisk([]byte(password))
	})
}

func TestAMajorityWithNewAddressesFindsTheOther(t *testing.T) {
	w, ctl, n1, n2 := threeControllers(t)
	for _, h := range []*host{n1, n2} {
		must(ctl.admin.SetNode(t.Context(), h.Hostname, api.NodeSettings{Advertise: []string{"127.0.0.9"}}))
	}
	w.await("all have the addresses at which nothing listens", func() bool {
		m, _ := ctl.node.Docs.Roster().ByName("n2")
		return w.leader() != nil && m.Addresses[0] == "127.0.0.9"
	})
	n2.stop()
	n1.restart()
	w.setSecret("db")
}
