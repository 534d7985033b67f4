package api

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

// MaxLogLines is the most lines of a service that can be asked for.
const MaxLogLines = 10000

// LogQuery picks the last Lines lines of each of a policy's services. With no Node it
// picks the holders or, if there is none, the node that last ran a copy.
type LogQuery struct {
	Policy string
	Node   string
	Lines  int
	// Services are Compose services or units. None means all.
	Services []string
	// Since leaves out the lines before it.
	Since time.Time
	// Previous picks the last copy that failed.
	Previous bool
}

// Log is what a policy's copies wrote on one node.
type Log struct {
	NodeID string `json:"nodeId"`
	Text   string `json:"text"`
	// Error is set in place of Text if the node did not give its log.
	Error *Error `json:"error,omitempty"`
	// Lines are those of Text, in time order. A node of an earlier release gives only Text.
	Lines []LogLine `json:"lines,omitempty"`
	// Services are all that the node has, whichever were asked for.
	Services []string `json:"services,omitempty"`
	// Failure is set for the last copy that failed.
	Failure *Failure `json:"failure,omitempty"`
}

// LogLine is a line without its newline. Its time is by its node's clock.
type LogLine struct {
	At      time.Time `json:"at"`
	Service string    `json:"service"`
	Text    string    `json:"text"`
}

// Failure is the end of a copy that crashed, did not start or was unhealthy.
type Failure struct {
	At time.Time `json:"at"`
	// Ago is the time since then, which needs no two clocks to agree.
	Ago  Duration `json:"ago"`
	Exit *Exit    `json:"exit,omitempty"`
}

// Exit is how a service or a unit ended. As in a shell, the signal N gives the status 128+N.
type Exit struct {
	Service string `json:"service"`
	Status  int    `json:"status"`
}

// LogPage is the next part of a policy's output, from all of its candidates.
type LogPage struct {
	// Logs has an entry for each. Only one of an earlier release has Text, and only in the first page.
	Logs     []Log    `json:"logs"`
	Holders  []string `json:"holders"`
	Replicas int      `json:"replicas"`
	// Cursor gets the next page, from any node. More is true if that has lines already.
	Cursor string `json:"cursor"`
	More   bool   `json:"more"`
}

func (q LogQuery) values() url.Values {
	v := url.Values{"node": {q.Node}, "lines": {strconv.Itoa(q.Lines)}, "service": q.Services}
	if !q.Since.IsZero() {
		v.Set("since", q.Since.UTC().Format(time.RFC3339Nano))
	}
	if q.Previous {
		v.Set("previous", "true")
	}
	return v
}

// Logs returns the end of a policy's output.
func (c *Client) Logs(ctx context.Context, q LogQuery) ([]Log, error) {
	return call[[]Log](ctx, c, http.MethodGet, policyPath(q.Policy)+"/logs?"+q.values().Encode(), nil)
}

// FollowLogs returns the lines after a page's cursor, and does not wait for any. With no cursor it
// begins with the last q.Lines lines or, if that is 0, at q.Since or else now.
func (c *Client) FollowLogs(ctx context.Context, q LogQuery, cursor string) (LogPage, error) {
	v := q.values()
	v.Set("cursor", cursor)
	return call[LogPage](ctx, c, http.MethodGet, policyPath(q.Policy)+"/logs/follow?"+v.Encode(), nil)
}
