package api

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httputil"
	"net/url"
)

// Proxy passes requests on to the daemon with all of the client's rights. Its caller decides whose.
func (c *Client) Proxy() http.Handler {
	base, _ := url.Parse(c.base) // checked as the client was made
	return &httputil.ReverseProxy{
		Transport: c.http.Transport,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(base)
			r.Out.Header = http.Header{"Accept": r.In.Header["Accept"]}
		},
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) {
			refusal, _ := errors.AsType[*Error](c.unreachable(r.Context(), err))
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(http.StatusBadGateway)
			_ = json.NewEncoder(w).Encode(ErrorResponse{Error: refusal})
		},
	}
}
