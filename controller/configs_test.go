package controller

import (
	"slices"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/controller/records"
)

func TestWhichChangeOfAConfigBecomesTheClusters(t *testing.T) {
	for _, c := range []struct{ inForce, was, is, want string }{
		{"", "", "a", "a"},
		{"a", "", "", "a"},
		{"b", "a", "a", "b"},
		{"", "a", "a", ""},
		{"b", "a", "c", "c"},
		{"a", "a", "", ""},
		{"b", "a", "", "b"},
	} {
		if got := follow(c.inForce, c.was, c.is, ""); got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestTheClustersSettingsDoNotDependOnWhoLeads(t *testing.T) {
	w, ctl, n1, n2 := threeControllers(t)
	r := w.newReceiver()
	want := clusterSettings{Retention: api.Duration(400 * 24 * time.Hour), Settle: api.Duration(time.Minute)}
	awaitSettings := func() {
		t.Helper()
		w.await("the settings are saved", func() bool {
			var saved clusterSettings
			s := w.leader().admin.store
			return must(s.get(tableMeta, keySettings, &saved)) && saved == want && *s.inForce.Load() == want
		})
	}
	for _, h := range []*host{n1, n2} {
		h.configure("\nleases: false\n")
	}
	n2.configure("settleTime: 1m\nevents: {retention: 400d, webhook: " + r.url + "}\n")
	n1.restart()
	w.awaitVoters("ctl n1 n2", 2)
	n2.restart()
	awaitSettings()
	w.wantDelivered(r)

	ctl.stop()
	awaitSettings()
	w.tell("under the next leader")
	w.wantDelivered(r, "under the next leader")

	ctl.configure("\nleases: false\n")
	ctl.start()
	want.NoLeases = true
	awaitSettings()
	if told := w.events(api.EventSettingsChanged); len(told) != 4 {
		t.Errorf("got %+v", told)
	}

	// A host that is set up from the same file does not bring back a webhook that was removed.
	must(w.leader().admin.RemoveWebhook(t.Context()))
	n3 := w.join("n3")
	n3.configure("\nevents: {webhook: " + r.url + "}\n")
	n3.restart()
	w.appoint("n3")
	want.NoLeases = false
	awaitSettings()
	w.awaitWebhook(api.WebhookUnset, 0)
}

func TestAReloadedConfigIsNotUndoneByLeading(t *testing.T) {
	w, ctl, n1, n2 := threeControllers(t)
	const want = api.Duration(7 * time.Minute)
	for _, h := range []*host{n1, n2} {
		shared := h.node.Config.Shared()
		shared.SettleTime = want
		h.seat.Configure(shared)
		h.uplink.Describe(h.node.Self, shared)
	}
	w.await("both configs are saved, and have reached both", func() bool {
		return !slices.ContainsFunc([]*host{n1, n2}, func(h *host) bool {
			var saved configRecord
			must(0, h.seat.db.View(func(tx *records.Tx) error { tx.Get(tableConfigs, configKey(h.node.Self.ID), &saved); return nil }))
			return saved.Settle != want
		})
	})
	ctl.stop()
	if got := w.leader().admin.store.inForce.Load().Settle; got != want || len(w.events(api.EventSettingsChanged)) != 1 {
		t.Errorf("settleTime is %v, after %+v", got, w.events(api.EventSettingsChanged))
	}
}
