package server

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/output"
	"github.com/incumbent-ha/incumbent/internal/view"
)

// logCall is one call for a policy's output.
type logCall struct {
	node   Node
	snap   *view.Snapshot
	policy api.PolicyStatus
	// named is the node that the caller asked for, or empty.
	named string
	query output.Query
}

// nodeLog is one node's part of it.
type nodeLog struct {
	name string
	// query is what the node is asked, and page or err its answer.
	query output.Query
	page  output.Page
	err   *api.Error
	// text is all that a node of an earlier release gives.
	text []byte
}

func (s *Server) newLogCall(r *http.Request) (*logCall, error) {
	c := &logCall{named: r.URL.Query().Get("node")}
	var err error
	if c.query, err = logQuery(r.URL.Query()); err != nil {
		return nil, err
	}
	if c.snap, c.node, err = s.snapshot(r.Context()); err != nil {
		return nil, err
	}
	if c.policy, err = c.snap.Policy(r.PathValue("name")); err != nil {
		return nil, err
	}
	if _, ok := c.snap.Roster.ByName(c.named); c.named != "" && !ok {
		return nil, c.snap.Roster.NoSuchNode(c.named)
	}
	return c, nil
}

func logQuery(v url.Values) (q output.Query, err error) {
	if q.Last, err = number("lines", v.Get("lines")); err != nil {
		return q, err
	}
	if q.Last > api.MaxLogLines {
		return q, api.Errorf(api.CodeInvalid, "%d lines are too many", q.Last).WithRemedy("ask for at most %d", api.MaxLogLines)
	}
	if since := v.Get("since"); since != "" && q.Since.UnmarshalText([]byte(since)) != nil {
		return q, api.Errorf(api.CodeInvalid, "since is %q", since).WithRemedy("give a time like 2026-01-31T14:30:00Z")
	}
	previous := cmp.Or(v.Get("previous"), "false")
	if q.Previous = previous == "true"; !q.Previous && previous != "false" {
		return q, api.Errorf(api.CodeInvalid, "previous is %q", previous).WithRemedy("give true or false")
	}
	q.Services = slices.DeleteFunc(v["service"], func(name string) bool { return name == "" })
	return q, nil
}

func (s *Server) logs(r *http.Request) (any, error) {
	c, err := s.newLogCall(r)
	if err != nil {
		return nil, err
	}
	c.query.Last = cmp.Or(c.query.Last, defaultLines)
	names := c.latest()
	if c.query.Previous {
		names = c.everywhere()
	} else if len(names) == 0 {
		return nil, api.Errorf(api.CodeNotFound, "no node in reach has run %s yet", c.policy.Name).WithRemedy("`incumbent status %s` says why", c.policy.Name)
	}
	if err := c.mayAsk(names); err != nil {
		return nil, err
	}
	var all []*nodeLog
	for _, name := range names {
		all = append(all, &nodeLog{name: name, query: c.query})
	}
	c.ask(r.Context(), logsTimeout, all)
	if c.query.Previous {
		if all, err = c.lastFailure(all); err != nil {
			return nil, err
		}
	}
	var logs []api.Log
	for _, l := range all {
		log := l.log()
		log.Text += string(l.page.Text())
		logs = append(logs, log)
	}
	return logs, c.checkServices(all)
}

// latest picks the node that was named, else the holders, else the node
// that last ran a copy, whose log says why a crashing workload is down.
func (c *logCall) latest() []string {
	if c.named != "" {
		return []string{c.named}
	}
	if names := c.policy.Lease.HolderIDs(); len(names) > 0 {
		return names
	}
	if last := len(c.policy.History) - 1; last >= 0 {
		return []string{c.policy.History[last].NodeID}
	}
	return nil
}

// everywhere picks the node that was named, else all that may have output.
func (c *logCall) everywhere() []string {
	names := c.latest()
	add := func(name string) {
		if _, member := c.snap.Roster.ByName(name); member && c.named == "" && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	for _, p := range c.policy.Placements {
		add(p.NodeID)
	}
	for _, t := range c.policy.History { // A former holder may be a candidate no longer.
		add(t.NodeID)
	}
	return names
}

// mayAsk foresees the refusal of the nodes that have the logs, and sends the caller to the controller.
func (c *logCall) mayAsk(names []string) error {
	self, _ := c.snap.Roster.ByID(c.snap.Self)
	reads := func(m *cluster.Manifest) bool { return m.Policy.Name == c.policy.Name && cluster.ReadsLogs(self, m) }
	if slices.ContainsFunc(c.snap.Manifests, reads) || slices.Equal(names, []string{self.Name}) {
		return nil
	}
	return api.Errorf(api.CodeNotController, "%s is not a candidate of %s, and may not read its logs", self.Name, c.policy.Name).
		WithRemedy("run the command on a candidate or on %s, or give --credentials with an admin token", strings.Join(cluster.Names(c.snap.Roster.ControllerNodes()), " or "))
}

// ask fills in the nodes' answers.
func (c *logCall) ask(ctx context.Context, timeout time.Duration, all []*nodeLog) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var wg sync.WaitGroup
	for _, l := range all {
		m, _ := c.snap.Roster.ByName(l.name)
		if c.snap.Reports[m.ID] == nil {
			l.err = api.Errorf(api.CodeNodeUnreachable, "%s does not answer", l.name).WithRemedy("pick another with --node")
			continue
		}
		wg.Go(func() {
			var err error
			l.page, err = c.node.Output(ctx, m.ID, c.policy.Name, l.query)
			if api.CodeOf(err) == api.CodeDaemonOutdated && l.query.Last > 0 && !l.query.Previous {
				l.text, err = c.node.Logs(ctx, m.ID, c.policy.Name, l.query.Last)
			}
			if err != nil && ctx.Err() != nil {
				l.err = api.Errorf(api.CodeNodeUnreachable, "%s gave no output within %v", l.name, timeout)
			} else if err != nil {
				l.err = asRefusal(err)
			}
		})
	}
	wg.Wait()
}

// lastFailure keeps the node whose copy failed last.
func (c *logCall) lastFailure(all []*nodeLog) ([]*nodeLog, error) {
	if c.named != "" && all[0].err != nil {
		return all, nil
	}
	var unasked string
	var last *nodeLog
	for _, l := range all {
		if l.err != nil {
			unasked += "; " + l.name + " could not say: " + l.err.Message
		} else if f := l.page.Failure; f != nil && (last == nil || f.Ago < last.page.Failure.Ago) {
			last = l
		}
	}
	if last == nil {
		return nil, api.Errorf(api.CodeNotFound, "%s has the output of no failed copy of %s%s", cmp.Or(c.named, "the cluster"), c.policy.Name, unasked).
			WithRemedy("`incumbent logs %s` prints the latest output", c.policy.Name)
	}
	return []*nodeLog{last}, nil
}

// checkServices refuses a name that no node knows, if any has said what it has.
func (c *logCall) checkServices(all []*nodeLog) error {
	var known []string
	for _, l := range all {
		known = append(known, l.page.Services...)
	}
	slices.Sort(known)
	for _, word := range c.query.Services {
		if len(known) > 0 && !slices.ContainsFunc(known, func(service string) bool { return output.Names(word, service) }) {
			return api.Errorf(api.CodeNotFound, "%s has no service %q", c.policy.Name, word).WithRemedy("it has %s", strings.Join(slices.Compact(known), ", "))
		}
	}
	return nil
}

func (l *nodeLog) log() api.Log {
	log := api.Log{NodeID: l.name, Text: string(l.text), Error: l.err, Services: l.page.Services, Failure: l.page.Failure}
	for _, line := range l.page.Lines {
		log.Lines = append(log.Lines, api.LogLine{At: time.Unix(0, line.At).UTC(), Service: line.Service, Text: string(line.Text)})
	}
	return log
}
