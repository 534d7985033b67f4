package server

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/view"
)

func (s *Server) logs(r *http.Request) (any, error) {
	lines, err := number("lines", r.URL.Query().Get("lines"))
	if err != nil {
		return nil, err
	}
	if lines > api.MaxLogLines {
		return nil, api.Errorf(api.CodeInvalid, "%d lines are too many", lines).WithRemedy("ask for at most %d", api.MaxLogLines)
	}
	snap, n, err := s.snapshot(r.Context())
	if err != nil {
		return nil, err
	}
	policy, err := snap.Policy(r.PathValue("name"))
	if err != nil {
		return nil, err
	}
	names, err := logSources(policy, snap.Roster, r.URL.Query().Get("node"))
	if err != nil {
		return nil, err
	}
	if err := mayAskForLogs(snap, policy.Name, names); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(r.Context(), logsTimeout)
	defer cancel()
	logs := make([]api.Log, len(names))
	var wg sync.WaitGroup
	for i, name := range names {
		logs[i].NodeID = name
		m, _ := snap.Roster.ByName(name)
		if snap.Reports[m.ID] == nil {
			logs[i].Error = api.Errorf(api.CodeNodeUnreachable, "%s does not answer", name).WithRemedy("pick another with --node")
			continue
		}
		wg.Go(func() {
			text, err := n.Logs(ctx, m.ID, policy.Name, cmp.Or(lines, defaultLines))
			if logs[i].Text = string(text); err != nil {
				logs[i].Error = asRefusal(err)
			}
		})
	}
	wg.Wait()
	return logs, nil
}

// mayAskForLogs foresees the refusal of the nodes that have the logs, and sends the caller to the controller.
func mayAskForLogs(snap *view.Snapshot, policy string, sources []string) error {
	self, _ := snap.Roster.ByID(snap.Self)
	reads := func(m *cluster.Manifest) bool { return m.Policy.Name == policy && cluster.ReadsLogs(self, m) }
	if slices.ContainsFunc(snap.Manifests, reads) || slices.Equal(sources, []string{self.Name}) {
		return nil
	}
	return api.Errorf(api.CodeNotController, "%s is not a candidate of %s, and may not read its logs", self.Name, policy).
		WithRemedy("run the command on a candidate or on %s, or give --credentials with an admin token", strings.Join(cluster.Names(snap.Roster.ControllerNodes()), " or "))
}

// logSources picks the node that was named, else the holders, else the node
// that last ran a copy, whose log says why a crashing workload is down.
func logSources(policy api.PolicyStatus, roster *cluster.Roster, named string) ([]string, error) {
	if named != "" {
		if _, ok := roster.ByName(named); !ok {
			return nil, roster.NoSuchNode(named)
		}
		return []string{named}, nil
	}
	if names := policy.Lease.HolderIDs(); len(names) > 0 {
		return names, nil
	}
	if last := len(policy.History) - 1; last >= 0 {
		return []string{policy.History[last].NodeID}, nil
	}
	return nil, api.Errorf(api.CodeNotFound, "no node in reach has run %s yet", policy.Name).
		WithRemedy("`incumbent status %s` says why", policy.Name)
}
