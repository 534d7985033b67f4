package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"golang.org/x/net/netutil"
	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/server/page"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// maxConnections bounds each listener, so that callers over TCP cannot crowd out the socket's.
const maxConnections = 128

// The bounds on a call's time allow for a release's archive, and for an apply that pulls images.
const (
	readTimeout  = 5 * time.Minute
	writeTimeout = 10 * time.Minute
)

// Server answers the API for one daemon.
type Server struct {
	backend Backend
	log     *slog.Logger
	tcp     atomic.Pointer[endpoint]
	limits  limits
	feed    feed
	shared  singleflight.Group
	// execs counts the commands that this controller carries.
	execs atomic.Int32
}

type endpoint struct {
	address net.Addr
	tls     bool
}

// New returns a server that is not yet listening.
func New(backend Backend, log *slog.Logger) *Server {
	return &Server{
		backend: backend, log: log,
		limits: limits{buckets: map[string]*rate.Limiter{}}, feed: feed{members: map[lease.NodeID]*source[*cluster.Report]{}},
	}
}

// ListenSocket opens a Unix socket that only its owner can use, in place of
// one that a dead daemon left behind.
func ListenSocket(path string) (net.Listener, error) {
	if conn, err := net.DialTimeout("unix", path, time.Second); err == nil {
		_ = conn.Close()
		return nil, api.Errorf(api.CodeConflict, "another daemon is listening on %s", path).WithRemedy("stop it first")
	}
	// Whatever the umask, nobody can connect before the mode is set: the
	// socket is made in a private folder, and moved into place.
	private := path + ".new"
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.RemoveAll(private), os.Mkdir(private, 0o700)); err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(private) }()
	made := filepath.Join(private, "s")
	l, err := net.Listen("unix", made)
	if err != nil {
		return nil, err
	}
	if err = os.Chmod(made, 0o600); err == nil {
		err = os.Rename(made, path)
	}
	if err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

// ServeSocket serves until ctx ends. Whoever can open the socket may do anything.
func (s *Server) ServeSocket(ctx context.Context, l net.Listener) error {
	return s.serve(ctx, netutil.LimitListener(l, maxConnections), s.entrance(s.root, s.root))
}

// ServeTCP serves until ctx ends, to callers that show an API token.
func (s *Server) ServeTCP(ctx context.Context, l net.Listener, useTLS bool) error {
	if addr, ok := l.Addr().(*net.TCPAddr); !useTLS && (!ok || !addr.IP.IsLoopback()) {
		return errors.Join(errors.New("the API needs TLS on any address but a loopback one"), l.Close())
	}
	at := &endpoint{l.Addr(), useTLS}
	s.tcp.Store(at)
	defer s.tcp.CompareAndSwap(at, nil)
	l = netutil.LimitListener(l, maxConnections)
	if useTLS {
		l = tls.NewListener(l, &tls.Config{MinVersion: tls.VersionTLS13, GetCertificate: s.certificate})
	}
	return s.serve(ctx, l, s.entrance(s.authorize, s.authorize))
}

func (s *Server) certificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	n, err := s.node()
	if err != nil {
		return nil, err
	}
	return n.APICertificate()
}

func (s *Server) serve(ctx context.Context, l net.Listener, h http.Handler) error {
	server := &http.Server{
		Handler:           h,
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ErrorLog:          slog.NewLogLogger(s.log.Handler(), slog.LevelDebug),
		MaxHeaderBytes:    16 << 10,
		ReadHeaderTimeout: 5 * time.Second,
		ReadTimeout:       readTimeout,
		WriteTimeout:      writeTimeout,
		IdleTimeout:       30 * time.Second,
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(l); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func (s *Server) handler(check guard) http.Handler {
	mux := http.NewServeMux()
	page.Register(mux)
	unknown := route{"/", anyToken, func(r *http.Request) (any, error) {
		return nil, api.Errorf(api.CodeNotFound, "Incumbent %s has no route %s %q", api.Version, r.Method, r.URL.Path).
			WithRemedy("check the path, and compare releases with `incumbent version`")
	}}
	for _, rt := range append(s.routes(), unknown) {
		mux.HandleFunc(rt.pattern, func(w http.ResponseWriter, r *http.Request) {
			r = r.WithContext(s.withCaller(r))
			scope, err := check(r, rt.needs)
			if err != nil {
				s.refuse(w, r, err)
				return
			}
			out, err := rt.handle(withScope(r, scope))
			if other, ok := out.(http.Handler); ok && err == nil {
				other.ServeHTTP(w, r)
				return
			}
			s.reply(w, r, out, err)
		})
	}
	return mux
}

// refuse does not let the caller keep one of the connections, or send a body.
func (s *Server) refuse(w http.ResponseWriter, r *http.Request, err error) {
	w.Header().Set("Connection", "close")
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(time.Second))
	s.reply(w, r, nil, err)
}

// statuses has the HTTP status of each refusal but those that are a conflict with the cluster's state.
var statuses = map[api.Code]int{
	api.CodeInvalid:               http.StatusBadRequest,
	api.CodeUnauthorized:          http.StatusUnauthorized,
	api.CodeForbidden:             http.StatusForbidden,
	api.CodeNotFound:              http.StatusNotFound,
	api.CodeNotController:         http.StatusMisdirectedRequest,
	api.CodeRateLimited:           http.StatusTooManyRequests,
	api.CodeInternal:              http.StatusInternalServerError,
	api.CodeNotJoined:             http.StatusServiceUnavailable,
	api.CodeStateDiskFull:         http.StatusServiceUnavailable,
	api.CodeSaveFailed:            http.StatusServiceUnavailable,
	api.CodeRecovering:            http.StatusServiceUnavailable,
	api.CodeControllerUnreachable: http.StatusServiceUnavailable,
	api.CodeNoLeader:              http.StatusServiceUnavailable,
	api.CodeOutcomeUnknown:        http.StatusServiceUnavailable,
}

func (s *Server) reply(w http.ResponseWriter, r *http.Request, out any, err error) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	var body []byte
	if err == nil {
		body, err = json.Marshal(out)
	}
	if err != nil {
		refusal := asRefusal(err)
		if refusal.Code == api.CodeInternal {
			if errors.Is(err, context.Canceled) || r.Context().Err() != nil {
				// The caller has gone, or the daemon is ending. After a broken connection the call is sent again.
				panic(http.ErrAbortHandler)
			}
			s.log.Error("an API call failed", "route", r.Pattern, "error", err)
		}
		w.WriteHeader(cmp.Or(statuses[refusal.Code], http.StatusConflict))
		body, _ = json.Marshal(api.ErrorResponse{Error: refusal}) // only strings
	}
	if _, err := w.Write(append(body, '\n')); err != nil {
		s.log.Debug("an API answer was not delivered", "route", r.Pattern, "error", err)
	}
}

func asRefusal(err error) *api.Error {
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		return refusal
	}
	if _, ok := errors.AsType[api.Invalid](err); ok {
		return api.Errorf(api.CodeInvalid, "%v", err)
	}
	return api.Errorf(api.CodeInternal, "%v", err)
}
