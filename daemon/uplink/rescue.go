package uplink

import (
	"context"
	"crypto/ed25519"
	"errors"
	"net"
	"net/http"
	"slices"

	"github.com/incumbent-ha/incumbent/internal/cluster"
)

// ServeRescue answers on the control port of a node that is not the controller,
// until ctx ends. A controller that is restored on a new host is on nobody's
// roster, so the mesh ignores it: this is where it reads the node's documents
// and hands over the roster that names it. It must hold the signing key.
func (u *Uplink) ServeRescue(ctx context.Context, listener net.Listener) error {
	docs := u.opts.Docs
	// A retired key gets past the handshake, so that it can be told that it is retired.
	config := cluster.KeyTLS(u.opts.Identity.TLSPrivate, func(key ed25519.PublicKey) error {
		if !slices.ContainsFunc(docs.Snapshot().Chain, func(l cluster.ChainLink) bool { return l.Key.Equal(key) }) {
			return errors.New("the caller has no signing key of this cluster")
		}
		return nil
	})
	mux := http.NewServeMux()
	mux.Handle("POST "+cluster.PathRescue, cluster.Handle(func(r *http.Request) (any, error) {
		if !docs.Snapshot().Chain.Current().Equal(cluster.PeerKey(*r.TLS)) {
			return nil, cluster.ErrBackupStale
		}
		var bundle cluster.Bundle
		if err := cluster.ReadCall(r, cluster.MaxMessage, &bundle); err != nil {
			return nil, err
		}
		if err := docs.Import(bundle); err != nil {
			return nil, err
		}
		return docs.Snapshot().Export(), nil
	}))
	return cluster.Serve(ctx, listener, config, mux, u.opts.Log)
}
