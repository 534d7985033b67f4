package controller

import (
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

func TestARegistrysOutageRollsNothingBack(t *testing.T) {
	w, n := newWorld(t, "n1", "n2", "n3")
	pulledLongAgo := func() { w.images = map[string]cluster.Pin{"*/web:1": {Digest: "sha256:old", Stale: true}} }
	w.edit(pulledLongAgo)
	w.apply(web)
	w.await("n1 has the policy", func() bool { return n[0].manifest("web") != nil })
	if pin := n[0].manifest("web").Pins["web:1"]; pin != (cluster.Pin{Digest: "sha256:old"}) {
		t.Errorf("with nothing better known, the pin is %+v", pin)
	}
	w.edit(func() { w.images["n3/web:1"] = cluster.Pin{Digest: "sha256:new"} })
	if got := w.apply(web); got.Outcome != api.OutcomeChanged {
		t.Errorf("with one candidate that reaches the registry: %+v", got)
	}
	w.edit(pulledLongAgo)
	if got := w.apply(web); got.Outcome != api.OutcomeUnchanged || !warned(got, api.CodeImageUnresolved) {
		t.Errorf("with the registry down: %+v", got)
	}
}
