package controller

import (
	"errors"
	"slices"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

func TestTheAuditLogTellsARollbackFromAnApply(t *testing.T) {
	w, _ := newWorld(t, "n1", "n2")
	w.build("1")
	w.applyShop("one", "")
	w.applyShop("two", "")
	must(w.rollBack(1))
	events := must(w.ctl.admin.Events(t.Context(), api.EventQuery{Policy: "web", Limit: 100}))
	if !slices.ContainsFunc(events, func(e api.Event) bool { return e.Message == "web was rolled back to version 1" }) {
		t.Errorf("got %+v", events)
	}
}

func TestOneCauseIsSaidOnceWhateverPortEachNodeCalledFrom(t *testing.T) {
	from := func(node, source string) resolved {
		return resolved{node: cluster.Member{Name: node}, err: errors.New("read udp " + source + "->[::1]:53: refused")}
	}
	if got := causes([]resolved{from("n1", "[::1]:40433"), from("n2", "10.0.0.2:36372")}); got != "n1, n2: read udp [::1]:53: refused" {
		t.Error(got)
	}
}

func TestAChangedPortIsLoggedByItsKey(t *testing.T) {
	w, _ := newWorld(t, "n1")
	must(0, w.ctl.admin.store.change(func(t *txn) error {
		old, _ := t.next.roster.ByName("n1")
		next := old
		next.APIListen = "7443"
		return t.changeMember(old, next, "has")
	}))
	if events := w.events(api.EventNodeChanged); len(events) == 0 || events[0].Message != `node n1 has api.listen "7443" in place of ""` {
		t.Errorf("got %+v", events)
	}
}
