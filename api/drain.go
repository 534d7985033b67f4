package api

import (
	"context"
	"net/http"
	"net/url"
)

// DrainEffect is what draining a node now would do to one policy.
type DrainEffect struct {
	Policy  string       `json:"policy"`
	Outcome DrainOutcome `json:"outcome"`
	// To is the node that the copy would go to.
	To string `json:"to,omitempty"`
	// Message follows the policy's name in a sentence.
	Message string `json:"message"`
}

// DrainOutcome sums an effect up in a word.
type DrainOutcome string

// The outcomes of a drain, worst first.
const (
	// DrainRefused has the controller refuse the whole drain.
	DrainRefused DrainOutcome = "refused"
	// DrainMayGoDown leaves the policy only candidates that are not known to be able to serve.
	DrainMayGoDown DrainOutcome = "may_go_down"
	// DrainStays fails, and leaves the copy on the node.
	DrainStays DrainOutcome = "stays"
	// DrainStopsReplica stops the copy, and the other replicas serve on.
	DrainStopsReplica DrainOutcome = "stops_replica"
	DrainMoves        DrainOutcome = "moves"
	// DrainWeakens touches no copy, and takes the last standby or one of a mirror's two nodes.
	DrainWeakens   DrainOutcome = "weakens"
	DrainUnchanged DrainOutcome = "unchanged"
)

// DrainEffects says what a drain would do to each policy that the node has a part in, worst first. It changes nothing.
func (c *Client) DrainEffects(ctx context.Context, node string) ([]DrainEffect, error) {
	return call[[]DrainEffect](ctx, c, http.MethodGet, "/v1/nodes/"+url.PathEscape(node)+"/drain", nil)
}
