package server

import (
	"strings"
	"testing"
)

func TestAMemberSendsNobodyToAControllerThatIsDown(t *testing.T) {
	alive, _ := member()
	dead := newFake(2)
	delete(dead.reports, 1)
	for node, says := range map[*fake]string{alive: "run the command on ctl", dead: "bring ctl back"} {
		s := newServer(node)
		for _, route := range []string{"POST /v1/nodes/n2/drain", "POST /v1/rebuild"} {
			got := ask(s.handler(trust), route, "", "{}").Body.String()
			if !strings.Contains(got, `"code":"not_controller"`) || !strings.Contains(got, says) || (node == dead && strings.Contains(got, "run the command")) {
				t.Errorf("%s: got %s, want %q", route, got, says)
			}
		}
	}
}
