package server

import (
	"bytes"
	"compress/flate"
	"encoding/base64"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/output"
)

const (
	// followTimeout bounds how long one node that hangs holds up the lines of the others.
	followTimeout = 8 * time.Second
	// maxFollowCursor bounds a cursor once it is unpacked.
	maxFollowCursor = 256 << 10
)

// followCursor is how far a follower has come. The caller keeps it, so any node can give the next page.
type followCursor struct {
	Nodes map[string]*output.Cursor `json:"nodes"`
	// From is where a node begins that has yet to answer.
	From int64 `json:"from,string"`
}

// String compresses, since a cursor must fit in a request's header.
func (c followCursor) String() string {
	var packed bytes.Buffer
	w, _ := flate.NewWriter(&packed, flate.BestSpeed) // None of these can fail.
	_, _ = json.NewEncoder(w).Encode(c), w.Close()
	return base64.RawURLEncoding.EncodeToString(packed.Bytes())
}

func parseFollowCursor(text string) (c followCursor, err error) {
	unpacked := flate.NewReader(base64.NewDecoder(base64.RawURLEncoding, strings.NewReader(text)))
	if json.NewDecoder(io.LimitReader(unpacked, maxFollowCursor)).Decode(&c) != nil || c.Nodes == nil {
		return c, api.Errorf(api.CodeInvalid, "the cursor is not one that this route gave").WithRemedy("give that of the last page, or none")
	}
	return c, nil
}

// followLogs asks every candidate, so that it misses no copy, however short its life.
func (s *Server) followLogs(r *http.Request) (any, error) {
	c, err := s.newLogCall(r)
	if err != nil {
		return nil, err
	}
	if c.query.Previous {
		return nil, api.Errorf(api.CodeInvalid, "a copy that has failed writes no more").WithRemedy("leave out previous")
	}
	given := r.URL.Query().Get("cursor")
	cursor := c.firstCursor()
	if given != "" {
		if cursor, err = parseFollowCursor(given); err != nil {
			return nil, err
		}
	}
	names := c.everywhere()
	if err := c.mayAsk(names); err != nil {
		return nil, err
	}
	var all []*nodeLog
	for _, name := range names {
		all = append(all, &nodeLog{name: name, query: c.nextQuery(name, cursor, given == "")})
	}
	c.ask(r.Context(), followTimeout, all)
	c.ask(r.Context(), followTimeout, tooFarAhead(all))

	page := api.LogPage{Logs: []api.Log{}, Holders: append([]string{}, c.policy.Lease.HolderIDs()...), Replicas: c.policy.Replicas}
	for _, l := range all {
		if l.page.Cursor != nil {
			cursor.Nodes[l.name] = l.page.Cursor
		}
		if l.query.Cursor == nil && !c.beginsWithTail(l.name) {
			l.page.Lines, l.text = nil, nil // It was asked only where its logs end.
		}
		page.Logs, page.More = append(page.Logs, l.log()), page.More || l.page.More
	}
	if page.Cursor = cursor.String(); given == "" {
		err = c.checkServices(all)
	}
	return page, err
}

func (c *logCall) firstCursor() followCursor {
	from := c.snap.Now
	if c.beginsAtATime() {
		// A cursor's times are nanoseconds since 1970, which do not reach every date.
		from = from.Add(-min(max(0, from.Sub(c.query.Since)), from.Sub(time.Unix(0, 0))))
	}
	return followCursor{Nodes: map[string]*output.Cursor{}, From: from.UnixNano()}
}

func (c *logCall) beginsAtATime() bool { return c.query.Last == 0 && !c.query.Since.IsZero() }

func (c *logCall) beginsWithTail(node string) bool {
	return c.query.Last > 0 && slices.Contains(c.latest(), node)
}

func (c *logCall) nextQuery(node string, cursor followCursor, first bool) output.Query {
	q := c.query
	q.Follow, q.Last, q.Cursor = true, 0, cursor.Nodes[node]
	switch {
	case first && c.beginsWithTail(node):
		q.Last = c.query.Last
	case first && !c.beginsAtATime():
		q.Last = 1
	case q.Cursor == nil:
		q.Cursor = &output.Cursor{From: cursor.From}
	}
	return q
}

// tooFarAhead returns the nodes that must be asked again for less, because another
// has lines left that may come before theirs. It puts that limit in their queries.
func tooFarAhead(all []*nodeLog) (again []*nodeLog) {
	var limit time.Time
	for _, l := range all {
		if end := l.end(); l.page.More && !end.IsZero() && (limit.IsZero() || end.Before(limit)) {
			limit = end
		}
	}
	for _, l := range all {
		if !limit.IsZero() && l.end().After(limit) {
			l.query.Until, again = limit, append(again, l)
		}
	}
	return again
}

// end is the time of the page's last line, or zero.
func (l *nodeLog) end() time.Time {
	if n := len(l.page.Lines); n > 0 {
		return time.Unix(0, l.page.Lines[n-1].At)
	}
	return time.Time{}
}
