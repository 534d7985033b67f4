package api

import (
	"context"
	"net/http"
)

// Reloaded is the result of a reload that put a node's config file in force.
type Reloaded struct {
	// Changed has the keys whose values are new, such as "limits.connections".
	Changed []string `json:"changed"`
}

// Reload has the daemon read its config again. After an error the old config is still in force, all of it.
func (c *Client) Reload(ctx context.Context) (Reloaded, error) {
	return call[Reloaded](ctx, c, http.MethodPost, "/v1/reload", nil)
}
