package controller

import (
	"crypto/x509"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lease"
)

func (w *world) change(edit func(*txn)) {
	if err := w.ctl.admin.store.change(func(t *txn) error { edit(t); return nil }); err != nil {
		w.t.Fatal(err)
	}
}

func TestATakeoverIsStoredOnceAndAmendedInPlace(t *testing.T) {
	w, _ := newWorld(t)
	takeover := api.Event{Type: api.EventLeaseFailover, TakeoverID: "web/0/9", TakeoverSource: api.SourceVoters}
	w.change(func(t *txn) { t.record(takeover) })
	id := w.events(api.EventLeaseFailover)[0].ID
	w.ctl.restart()
	takeover.TakeoverSource = api.SourceHolder
	w.change(func(t *txn) { t.record(takeover); t.amend(takeover) })
	if got := w.events(api.EventLeaseFailover); len(got) != 1 || got[0].ID != id || got[0].TakeoverSource != api.SourceHolder {
		t.Errorf("got %+v", got)
	}
}

func TestTheLogIsQueriedAndPrunedInOrder(t *testing.T) {
	w, _ := newWorld(t)
	day := func(n int) time.Time { return time.Now().AddDate(0, 0, n) }
	w.change(func(t *txn) {
		// A new cluster has logged its first node and its first token.
		for i := 3; i <= 9; i++ {
			t.record(api.Event{At: day(i), Policy: []string{"even", "odd"}[i%2]})
		}
	})
	check := func(query api.EventQuery, want ...uint64) {
		t.Helper()
		var ids []uint64
		for _, e := range must(w.ctl.admin.Events(t.Context(), query)) {
			ids = append(ids, e.ID)
		}
		if !slices.Equal(ids, want) {
			t.Errorf("%+v: got %v, want %v", query, ids, want)
		}
	}
	check(api.EventQuery{Limit: 2}, 8, 9)
	check(api.EventQuery{After: 3, Limit: 2, Policy: "odd"}, 5, 7)
	check(api.EventQuery{Since: day(4).Add(-time.Hour), Until: day(6).Add(-time.Hour)}, 4, 5)
	w.change(func(t *txn) { pruneEvents(t.Tx, day(2), 2, 100) })
	check(api.EventQuery{}, 3, 4, 5, 6, 7, 8, 9)
	w.change(func(t *txn) { pruneEvents(t.Tx, day(2), 2, 4) })
	check(api.EventQuery{}, 6, 7, 8, 9)
	w.change(func(t *txn) { pruneEvents(t.Tx, day(1000), 2, 4) })
	check(api.EventQuery{}, 8, 9)
}

func TestTheWebhookCatchesUpAcrossAnOutageAndARestart(t *testing.T) {
	w, _ := newWorld(t)
	var up atomic.Bool
	var refusals atomic.Int32
	received := make(chan string, 10)
	receiver := httptest.NewServer(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		var e api.Event
		if !up.Load() || json.NewDecoder(r.Body).Decode(&e) != nil {
			refusals.Add(1)
			rw.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		if e.Type != api.EventSettingsChanged {
			received <- e.Message
		}
	}))
	defer receiver.Close()
	w.ctl.configure("\nevents: {webhook: \"" + receiver.URL + "\"}\n")
	w.ctl.restart()
	w.change(func(t *txn) { t.record(api.Event{Message: "first"}); t.record(api.Event{Message: "second"}) })
	w.await("the receiver has refused one", func() bool { return refusals.Load() > 0 })
	w.ctl.restart()
	up.Store(true)
	w.await("two have come", func() bool { return len(received) >= 2 })
	if a, b := <-received, <-received; a != "first" || b != "second" {
		t.Errorf("got %q and %q", a, b)
	}
}

func TestAnAPITokenWorksUntilItIsRemoved(t *testing.T) {
	w, _ := newWorld(t)
	token := must(w.ctl.admin.CreateAPIToken(t.Context(), api.APITokenRequest{Name: "ci", Scope: "Read-Only"}))
	w.ctl.restart()
	admin := w.ctl.admin
	if scope, err := admin.Authenticate(token.Token); scope != api.ScopeReadOnly || must(admin.APITokens(t.Context()))[0].Token != "" {
		t.Errorf("got %q, %v", scope, err)
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(token.Certificate))
	leaf := must(x509.ParseCertificate(must(w.ctl.seat.APICertificate()).Certificate[0]))
	for _, name := range []string{"ctl", "127.0.0.1"} {
		if _, err := leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: name}); err != nil {
			t.Error(err)
		}
	}
	_, err := admin.Authenticate("")
	wantCode(t, "no token", err, api.CodeUnauthorized)
	if err := admin.RemoveAPIToken(t.Context(), "ci"); err != nil {
		t.Fatal(err)
	}
	_, err = admin.Authenticate(token.Token)
	wantCode(t, "a removed token", err, api.CodeUnauthorized)
}

func TestTheControllersNodeIsToldTheHighestTokenAfterARestart(t *testing.T) {
	w, n := newWorld(t, "n1", "n2")
	w.apply(web)
	token := lease.FirstBallot(1) + 7
	w.change(func(t *txn) {
		t.planner.ObserveWindows(t.now, []lease.Window{{Slot: lease.Slot{Policy: "web"}, Node: n[0].node.Self.ID, Token: token, Until: 1}})
	})
	w.ctl.stop()
	w.Remember(nil)
	w.ctl.start()
	w.await("the node has the token", func() bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		return w.remembered["web"] == token
	})
}

func TestATakeoverThatWasLearntLateIsListedWhenItHappened(t *testing.T) {
	w, _ := newWorld(t)
	hour := func(n int) time.Time { return time.Date(2040, 1, 1, n, 0, 0, 0, time.UTC) }
	w.change(func(t *txn) {
		for i, at := range []int{5, 6, 7, 1, 2, 3, 4} {
			t.record(api.Event{At: hour(10 + i), TakeoverAt: hour(at), Policy: "web"})
		}
	})
	first := must(w.ctl.admin.Events(t.Context(), api.EventQuery{Policy: "web"}))[0].ID
	for _, c := range []struct {
		query api.EventQuery
		hours []int
	}{
		{api.EventQuery{ByTime: true}, []int{1, 2, 3, 4, 5, 6, 7}},
		{api.EventQuery{ByTime: true, Limit: 2}, []int{6, 7}},
		{api.EventQuery{ByTime: true, Limit: 2, Until: hour(6)}, []int{4, 5}},
		{api.EventQuery{ByTime: true, Since: hour(4)}, []int{4, 5, 6, 7}},
		{api.EventQuery{Limit: 2}, []int{3, 4}},
		{api.EventQuery{After: first, Limit: 3}, []int{6, 7, 1}},
	} {
		var hours []int
		c.query.Policy = "web"
		for _, e := range must(w.ctl.admin.Events(t.Context(), c.query)) {
			hours = append(hours, e.Time().Hour())
		}
		if !slices.Equal(hours, c.hours) {
			t.Errorf("%+v: got %v, want %v", c.query, hours, c.hours)
		}
	}
	if _, err := w.ctl.admin.Events(t.Context(), api.EventQuery{ByTime: true, After: first}); api.CodeOf(err) != api.CodeInvalid {
		t.Errorf("a cursor in the order of time gave %v", err)
	}
}
