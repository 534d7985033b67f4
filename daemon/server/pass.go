package server

import (
	"errors"
	"net/http"
	"net/http/httputil"
	"time"

	"github.com/incumbent-ha/incumbent/api"
)

// passes reports whether a call that found no controller here goes on to it.
// A member may change nothing there by its own right, so the call needs its caller's token.
func passes(r *http.Request, err error) bool {
	_, given := bearer(r)
	return given && api.CodeOf(err) == api.CodeNotController
}

const changesWait = "leases fail over without it, and changes wait for it"

func (s *Server) uplink(remedy string) (http.RoundTripper, error) {
	n := s.backend.Node()
	transport, err := n.Uplink()
	if err != nil {
		roster, _ := n.Documents()
		return nil, api.Errorf(api.CodeControllerUnreachable, "the controller, %s, does not answer: %v", controllerOf(roster).Name, err).
			WithRemedy("%s", remedy)
	}
	return transport, nil
}

// passOn has the controller answer the call. The remedy is for when it is out of reach.
func (s *Server) passOn(remedy string) (any, error) {
	transport, err := s.uplink(remedy)
	if err != nil {
		return nil, err
	}
	return &httputil.ReverseProxy{
		Transport: transport,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.Header = http.Header{"Authorization": r.In.Header["Authorization"]}
		},
		ModifyResponse: func(answer *http.Response) error {
			if answer.Header.Get("Content-Type") != "application/json" {
				return api.Errorf(api.CodeNotController, "the controller takes no calls through this node (%s)", answer.Status).
					WithRemedy("run the command on its host, and compare releases with `incumbent nodes`")
			}
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) {
			if r.Method != http.MethodGet {
				remedy = "it may have taken the call: see `incumbent ops` once it is back"
			}
			if _, refused := errors.AsType[*api.Error](err); !refused {
				err = api.Errorf(api.CodeControllerUnreachable, "the controller did not answer: %v", err).WithRemedy("%s", remedy)
			}
			s.reply(w, r, nil, err)
		},
	}, nil
}

// Passed answers, on the controller, the calls that members pass on. It must be
// served only to callers that have proved to be members.
func (s *Server) Passed() http.Handler {
	h := s.handler(func(r *http.Request, needs access) (api.Scope, error) {
		if _, given := bearer(r); !given && needs == anyMember {
			return api.ScopeReadOnly, nil
		}
		scope, err := s.authorize(r, needs)
		if err == nil && needs == adminDirect {
			return "", api.Errorf(api.CodeForbidden, "this call carries a secret, and passes through no other node").
				WithRemedy("make it on the controller's host, or at its `api.listen`")
		}
		r.Header.Del("Authorization") // It goes no further.
		return scope, err
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// The control port's own limits are too short for an apply or a release.
		control := http.NewResponseController(w)
		_, _ = control.SetReadDeadline(time.Now().Add(readTimeout)), control.SetWriteDeadline(time.Now().Add(writeTimeout))
		h.ServeHTTP(w, r)
	})
}
