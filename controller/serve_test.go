package controller

import (
	"io"
	"net/http"
	"testing"

	"github.com/incumbent-ha/incumbent/internal/cluster"
)

func TestOnlyAMemberPassesACallOnToTheAPI(t *testing.T) {
	w, n := newWorld(t, "n1")
	request := must(http.NewRequestWithContext(t.Context(), http.MethodPost, "/v1/nodes/a%2Fb/drain?x=1", nil))
	request.Header.Set("Authorization", "Bearer token")
	answer, err := n[0].uplink.RoundTrip(request)
	must(0, err)
	defer answer.Body.Close()
	if got := string(must(io.ReadAll(answer.Body))); got != "POST /v1/nodes/a%2Fb/drain?x=1 Bearer token" {
		t.Errorf("the API was asked %q", got)
	}

	stranger := cluster.NewCaller(cluster.NewIdentity().TLSPrivate, "", anyKey)
	refusal, err := stranger.Pass(w.ctl.port.Addr().String(), request)
	must(0, err)
	defer refusal.Body.Close()
	if refusal.StatusCode != http.StatusForbidden {
		t.Errorf("a host that is not a member got %s", refusal.Status)
	}
}
