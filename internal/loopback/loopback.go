// Package loopback lets a browser on this machine reach a daemon's web page, by
// way of the daemon's socket or of credentials. Other users of the machine can
// reach the port too, so it has a bearer token of its own, which is no API token.
package loopback

import (
	"context"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"github.com/incumbent-ha/incumbent/api"
)

// URL is the address to open. A browser sends a fragment to no server.
func URL(address net.Addr, token string) string {
	return "http://" + address.String() + "/#token=" + token
}

// Serve passes calls on to a daemon until ctx ends.
func Serve(ctx context.Context, l net.Listener, token string, daemon http.Handler) error {
	if addr, ok := l.Addr().(*net.TCPAddr); !ok || !addr.IP.IsLoopback() {
		return errors.Join(errors.New("the page is served without TLS only on a loopback address"), l.Close())
	}
	server := &http.Server{
		Handler: guard(token, daemon), MaxHeaderBytes: 64 << 10, ReadHeaderTimeout: 5 * time.Second, IdleTimeout: 30 * time.Second,
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(l); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func guard(token string, daemon http.Handler) http.Handler {
	checked := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+token)) != 1 {
			refuse(w, http.StatusUnauthorized, errNoToken)
			return
		}
		daemon.ServeHTTP(w, r)
	})
	mux := http.NewServeMux()
	mux.Handle("/", checked)
	mux.Handle("GET /{$}", daemon)
	mux.Handle("GET /page/{file}", daemon)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host := (&url.URL{Host: r.Host}).Hostname()
		if addr, _ := netip.ParseAddr(host); !addr.IsLoopback() && !strings.EqualFold(host, "localhost") {
			refuse(w, http.StatusForbidden, errWrongName)
			return
		}
		mux.ServeHTTP(w, r)
	})
}

var (
	errNoToken = api.Errorf(api.CodeUnauthorized, "the call needs this port's token").
			WithRemedy("open the whole address that `incumbent page` or `incumbent-lab page` prints; an API token does not work here")
	errWrongName = api.Errorf(api.CodeForbidden, "this port answers only to localhost").WithRemedy("open the address that was printed")
)

func refuse(w http.ResponseWriter, status int, refusal *api.Error) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(api.ErrorResponse{Error: refusal})
}
