package server

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/output"
	"github.com/incumbent-ha/incumbent/lease"
)

// logged is a cluster in which n2 holds web, and the nodes in lines have this release.
type logged struct {
	*fake
	lines    map[lease.NodeID]written
	failures map[lease.NodeID]*api.Failure
}

// written is a log whose marks are its lines' numbers.
type written []output.Line

func (w written) Read(_ context.Context, after output.Position, into *output.Batch) error {
	n, _ := strconv.Atoi(after.Mark)
	for _, l := range w[n:] {
		if into.Last > 0 || l.At >= after.At {
			into.Add(l.Position, l.Text)
		}
	}
	return nil
}

func newLogged() *logged {
	l := &logged{newFake(1), map[lease.NodeID]written{1: nil, 2: nil, 3: nil}, map[lease.NodeID]*api.Failure{}}
	for id, p := range map[lease.NodeID]*cluster.PlacementReport{2: {Copy: &cluster.CopyReport{Token: 1}}, 3: {State: api.PlacementStandby}} {
		l.reports[id].Policies = map[string]cluster.PolicyReport{"web": {Placement: p}}
	}
	return l
}

func (l *logged) Node() Node { return l }

func (l *logged) Output(ctx context.Context, from lease.NodeID, policy string, q output.Query) (output.Page, error) {
	lines, current := l.lines[from]
	if !current {
		return l.fake.Output(ctx, from, policy, q)
	}
	streams := []output.Stream{{Key: "k", Service: "web", Source: lines}}
	if q.Cursor != nil {
		return output.Next(ctx, time.Now().Add(time.Second), q, streams, nil)
	}
	page, err := output.Tail(ctx, time.Now(), q, streams, 0)
	page.Failure = l.failures[from]
	return page, err
}

func (l *logged) write(on lease.NodeID, text string) {
	p := output.Position{At: time.Now().UnixNano(), Mark: strconv.Itoa(len(l.lines[on]) + 1)}
	l.lines[on] = append(l.lines[on], output.Line{Position: p, Text: []byte(text + "\n")})
}

// get asks a new server each time, as after a change of leader.
func (l *logged) get(path string) (int, []byte) {
	w := ask(New(l, slog.New(slog.DiscardHandler)).handler(trust), "GET /v1/policies/web/logs"+path, "", "")
	return w.Code, w.Body.Bytes()
}

// follow catches up, and returns each line with its node.
func (l *logged) follow(query string, cursor *string) (got []string) {
	for more := true; more; {
		var page api.LogPage
		_, body := l.get("/follow?" + query + "&cursor=" + *cursor)
		must(0, json.Unmarshal(body, &page))
		var lines []api.LogLine
		for _, log := range page.Logs {
			for _, line := range log.Lines {
				lines = append(lines, api.LogLine{At: line.At, Text: log.NodeID + ":" + strings.TrimSpace(line.Text)})
			}
			if log.Text != "" {
				got = append(got, log.Text)
			}
		}
		slices.SortStableFunc(lines, func(a, b api.LogLine) int { return a.At.Compare(b.At) })
		for _, line := range lines {
			got = append(got, line.Text)
		}
		*cursor, more = page.Cursor, page.More
	}
	return got
}

func TestAFollowerBeginsAtTheHoldersEndAndMissesNoNode(t *testing.T) {
	l, cursor := newLogged(), ""
	expect := func(want string) {
		t.Helper()
		if got := fmt.Sprint(l.follow("lines=1", &cursor)); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	l.write(3, "a former copy's")
	l.write(2, "old")
	l.write(2, "last")
	expect("[n2:last]")
	report := l.reports[3]
	delete(l.reports, 3)
	l.write(3, "unheard")
	l.write(2, "next")
	expect("[n2:next]")
	l.reports[3] = report
	expect("[n3:unheard]")
	expect("[]")
}

func TestALongBacklogIsInTimeOrderAcrossNodes(t *testing.T) {
	l, since := newLogged(), time.Now()
	var want []string
	for i := range 90 {
		on := []lease.NodeID{2, 3, 3, 3, 2, 2, 3, 2, 2}[i/10]
		l.write(on, strconv.Itoa(i)+strings.Repeat(" ", 50_000))
		want = append(want, fmt.Sprintf("n%d:%d", on, i))
	}
	if got := l.follow("since="+url.QueryEscape(since.Format(time.RFC3339Nano)), new("")); !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestAFollowerGetsAnEarlierReleasesLastLinesOnce(t *testing.T) {
	l, cursor := newLogged(), ""
	delete(l.lines, 2)
	delete(l.lines, 3)
	got := append(l.follow("lines=5", &cursor), l.follow("lines=5", &cursor)...)
	l.write(2, "upgraded")
	if got = append(got, l.follow("lines=5", &cursor)...); fmt.Sprint(got) != "[5 lines of web on 2 n2:upgraded]" {
		t.Errorf("got %q", got)
	}
}

func TestPreviousIsTheCopyThatFailedLast(t *testing.T) {
	l := newLogged()
	delete(l.lines, 1)
	if status, body := l.get("?previous=true"); status != 404 {
		t.Errorf("with no failure it gave %s", body)
	}
	l.write(3, "no such table")
	l.failures[2], l.failures[3] = &api.Failure{Ago: 2}, &api.Failure{Ago: 1, Exit: &api.Exit{Status: 3}}
	var logs []api.Log
	_, body := l.get("?previous=true")
	if must(0, json.Unmarshal(body, &logs)); len(logs) != 1 || logs[0].Text != "no such table\n" || logs[0].Failure.Exit.Status != 3 {
		t.Errorf("got %s", body)
	}
}

func TestABadQueryForLogsIsRefused(t *testing.T) {
	for path, says := range map[string]string{
		"?since=10m": "give a time", "?previous=1": "true or false", "?service=db": "it has web",
		"/follow?service=db": "it has web", "/follow?cursor=x": "cursor", "/follow?previous=true": "writes no more",
	} {
		if status, body := newLogged().get(path); status/100 != 4 || !strings.Contains(string(body), says) {
			t.Errorf("%s gave %d, %s", path, status, body)
		}
	}
}

func FuzzACursorIsRefusedOrReadsBack(f *testing.F) {
	f.Add(followCursor{Nodes: map[string]*output.Cursor{"n1": {From: 1, Streams: map[string]output.Position{"k": {At: 2, Mark: "3"}}}}}.String())
	f.Fuzz(func(t *testing.T, text string) {
		if c, err := parseFollowCursor(text); err == nil && must(parseFollowCursor(c.String())).String() != c.String() {
			t.Errorf("%+v changes", c)
		}
	})
}
