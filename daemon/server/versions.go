package server

import (
	"context"
	"net/http"

	"github.com/incumbent-ha/incumbent/api"
)

// policyFile gives the settings only to an admin, since they may hold passwords.
func policyFile(ctx context.Context, c api.Admin, r *http.Request) (any, error) {
	version, err := number("version", r.URL.Query().Get("version"))
	if err != nil {
		return nil, err
	}
	file, err := c.PolicyFile(ctx, r.PathValue("name"), uint64(version))
	if scopeOf(r) != api.ScopeAdmin {
		file = file.ReadOnly()
	}
	return file, err
}

func history(ctx context.Context, c api.Admin, r *http.Request) (any, error) {
	return listed(c.History(ctx, r.PathValue("name")))
}
