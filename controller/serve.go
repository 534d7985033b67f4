package controller

import (
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"encoding/hex"
	"errors"
	"net"
	"net/http"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/controller/records"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

// maxJoinCall bounds what a caller that is not a member can make the controller read.
const maxJoinCall = 8 << 10

var errRemoved = api.Errorf(api.CodeNodeRemoved, "this node was removed from the cluster").
	WithRemedy("to add the host again, run `incumbent reset` and then `incumbent join`")

// serve lets any key finish a handshake, since a joining host's is new. Each
// call then checks the key against the roster, so a removal takes effect on
// open connections too.
func (c *Controller) serve(ctx context.Context, listener net.Listener) error {
	anyKey := func(ed25519.PublicKey) error { return nil }
	config, err := cluster.KeyTLS(c.opts.Identity.TLSPrivate, anyKey)
	if err != nil {
		return errors.Join(err, listener.Close())
	}
	config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if hello.ServerName != cluster.SigningName {
			return config, nil
		}
		return cluster.KeyTLS(c.current().signer.Key, anyKey)
	}
	mux := http.NewServeMux()
	mux.Handle("POST "+cluster.PathJoin, cluster.Handle(c.handleJoin))
	mux.Handle("POST "+cluster.PathReport, cluster.Handle(c.handleReport))
	mux.Handle("POST "+cluster.PathDocuments, cluster.Handle(c.handleDocuments))
	mux.Handle("POST "+cluster.PathRescue, cluster.Handle(c.handleRescue))
	mux.HandleFunc("GET "+cluster.PathRelease+"{sum}", c.handleRelease)
	mux.HandleFunc(cluster.PathAPI+"/", c.handlePassed)
	return cluster.Serve(ctx, listener, config, mux, c.opts.Log)
}

func (c *Controller) caller(r *http.Request) (cluster.Member, error) {
	if m, ok := c.current().roster.Peer(*r.TLS); ok {
		return m, nil
	}
	refusal := api.Errorf(api.CodeUnauthorized, "this node is not on the controller's roster")
	err := c.db.View(func(tx *records.Tx) error {
		if tx.Get(tableRemoved, removedKey(cluster.PeerKey(*r.TLS)), new(string)) {
			refusal = errRemoved
		}
		return nil
	})
	if err != nil {
		return cluster.Member{}, err
	}
	return cluster.Member{}, refusal
}

func removedKey(key ed25519.PublicKey) string { return hex.EncodeToString(key) }

func (c *Controller) handleJoin(r *http.Request) (any, error) {
	var call cluster.JoinCall
	if err := cluster.ReadCall(r, maxJoinCall, &call); err != nil {
		return nil, err
	}
	if !call.Member.TLSKey.Equal(cluster.PeerKey(*r.TLS)) {
		return nil, api.Errorf(api.CodeInvalid, "the joining node's key is not the one that it connected with")
	}
	return c.join(call)
}

func (c *Controller) handleReport(r *http.Request) (any, error) {
	member, err := c.caller(r)
	if err != nil {
		return nil, err
	}
	var call cluster.ReportCall
	if err := cluster.ReadCall(r, cluster.MaxMessage, &call); err != nil {
		return nil, err
	}
	if call.Report == nil || call.Report.Holder.Node != member.ID {
		return nil, api.Errorf(api.CodeInvalid, "the report is not that of node %s", member.Name)
	}
	if call.Self != nil {
		if err := c.updateMember(member, *call.Self); err != nil {
			return nil, err
		}
	}
	if err := c.observeUplink(r.Context(), call.Report); err != nil {
		return nil, err
	}
	lacks, err := c.recoverSecrets(member.ID, call.Secrets)
	return cluster.Ack{Version: cluster.WireVersion, Lacks: lacks, Update: c.updateOrder(call.Report)}, err
}

func (c *Controller) handleDocuments(r *http.Request) (any, error) {
	member, err := c.caller(r)
	if err != nil {
		return nil, err
	}
	var have cluster.Index
	if err := cluster.ReadCall(r, cluster.MaxMessage, &have); err != nil {
		return nil, err
	}
	return c.awaitDocuments(r.Context(), member.ID, have)
}

// handlePassed is for members only, so that a token alone does not open a controller with no `api.listen`.
func (c *Controller) handlePassed(w http.ResponseWriter, r *http.Request) {
	if _, err := c.caller(r); err != nil {
		http.Error(w, err.Error(), http.StatusForbidden)
		return
	}
	http.StripPrefix(cluster.PathAPI, c.opts.API).ServeHTTP(w, r)
}

// handleRescue stops a restore that would make a second controller.
func (c *Controller) handleRescue(*http.Request) (any, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.superseded() != nil {
		return nil, api.Errorf(api.CodeNotController, "this host is no longer the controller")
	}
	return nil, api.Errorf(api.CodeConflict, "the cluster's controller is still running").
		WithRemedy("stop incumbentd on its host first")
}
