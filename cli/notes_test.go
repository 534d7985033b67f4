package cli

import (
	"testing"

	"github.com/incumbent-ha/incumbent/api"
)

func TestAStandbysFailedCheckIsSaidOnce(t *testing.T) {
	failed := api.Reason{Code: api.CodeCheckFailed, Message: "n2: its check fails"}
	other := api.Reason{Code: api.CodeCheckFailed, Message: "n3: its check fails"}
	risk := api.Reason{Code: api.CodeCheckFailed, Message: "if n1 dies, its copy is lost; " + failed.Message}
	notes := notesOf(api.PolicyStatus{Warnings: []api.Reason{failed, other}, Failover: api.Failover{Reason: &risk}})
	if len(notes) != 2 || notes[0].Message != risk.Message || notes[1].Message != other.Message {
		t.Errorf("got %+v", notes)
	}
}

func TestAPolicyThatServesNothingIsNotOnlyAtRisk(t *testing.T) {
	st := api.PolicyStatus{Answers: &api.Answers{}, Failover: api.Failover{Reason: &api.Reason{Message: "if n1 dies, its copy is lost"}}}
	st.Lease.Reason = &api.Reason{Message: "n1 is trying again"}
	if notes := notesOf(st); len(notes) != 1 || notes[0].Message != st.Lease.Reason.Message {
		t.Errorf("got %+v", notes)
	}
}
