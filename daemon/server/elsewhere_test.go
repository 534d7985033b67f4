package server

import (
	"strings"
	"testing"
)

func TestAMemberSendsNobodyToAControllerThatIsDown(t *testing.T) {
	alive, _ := member()
	dead := newFake(2)
	unnoticed, _ := member() // Its uplink has yet to time out.
	delete(dead.reports, 1)
	delete(unnoticed.reports, 1)
	for node, says := range map[*fake]string{alive: "run the command on ctl", dead: "bring ctl back", unnoticed: "bring ctl back"} {
		s := newServer(node)
		for _, route := range []string{"POST /v1/nodes/n2/drain", "POST /v1/rebuild", "GET /v1/overview"} {
			got := ask(s.handler(trust), route, "", "{}").Body.String()
			if !strings.Contains(got, `"code":"not_controller"`) || !strings.Contains(got, says) || (node != alive && strings.Contains(got, "run the command")) {
				t.Errorf("%s: got %s, want %q", route, got, says)
			}
		}
	}
}
