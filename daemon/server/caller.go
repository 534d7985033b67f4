package server

import (
	"context"
	"net/http"

	"github.com/incumbent-ha/incumbent/api"
)

// withCaller names who makes the call. It decides nothing: a guard does.
func (s *Server) withCaller(r *http.Request) context.Context {
	n := s.backend.Node()
	if n == nil || r.Method == http.MethodGet {
		return r.Context()
	}
	roster, _ := n.Documents()
	if token, given := bearer(r); given {
		return api.WithCaller(r.Context(), api.TokenNamed(roster.TokenName(token)))
	}
	self, _ := roster.ByID(n.ID())
	return api.WithCaller(r.Context(), api.RootOn(self.Name))
}
