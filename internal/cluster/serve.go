package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"time"

	"golang.org/x/net/netutil"
)

// maxConnections bounds a control port. A member uses two.
const maxConnections = 2048

// Serve answers calls on a control port until ctx ends, and closes the listener.
func Serve(ctx context.Context, listener net.Listener, config *tls.Config, handler http.Handler, log *slog.Logger) error {
	server := &http.Server{
		Handler:           handler,
		ReadHeaderTimeout: 5 * time.Second,
		ReadTimeout:       2 * PollTime,
		WriteTimeout:      2 * PollTime,
		MaxHeaderBytes:    8 << 10,
		BaseContext:       func(net.Listener) context.Context { return ctx },
		// Anyone who can reach the port can fail a handshake, and must not fill the log.
		ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelDebug),
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	err := server.Serve(tls.NewListener(netutil.LimitListener(listener, maxConnections), config))
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}
