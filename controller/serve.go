package controller

import (
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"encoding/hex"
	"net"
	"net/http"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/release"
)

// maxJoinCall bounds what a caller that is not a member can make the controller read.
const maxJoinCall = 8 << 10

// downloadTime lets a node on a slow line fetch an archive.
const downloadTime = 30 * time.Minute

var errRemoved = api.Errorf(api.CodeNodeRemoved, "this node was removed from the cluster").
	WithRemedy("to add the host again, run `incumbent reset` and then `incumbent join`")

// serve lets any key finish a handshake, since a joining host's is new. Each
// call then checks the key against the roster, so a removal takes effect on
// open connections too.
func (c *Controller) serve(ctx context.Context, listener net.Listener) error {
	config := cluster.KeyTLS(c.opts.Identity.TLSPrivate, anyKey)
	config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if hello.ServerName != cluster.SigningName {
			return config, nil
		}
		return cluster.KeyTLS(c.store.current().signer.Key, anyKey), nil
	}
	mux := http.NewServeMux()
	mux.Handle("POST "+cluster.PathJoin, cluster.Handle(c.handleJoin))
	mux.Handle("POST "+cluster.PathReport, fromMember(c, c.handleReport))
	mux.Handle("POST "+cluster.PathDocuments, fromMember(c, c.awaitDocuments))
	mux.Handle("POST "+cluster.PathRescue, cluster.Handle(c.handleRescue))
	mux.HandleFunc("GET "+cluster.PathRelease+"{sum}", c.handleRelease)
	mux.HandleFunc(cluster.PathAPI+"/", c.handlePassed)
	return cluster.Serve(ctx, listener, config, mux, c.opts.Log)
}

func anyKey(ed25519.PublicKey) error { return nil }

func (c *Controller) caller(r *http.Request) (cluster.Member, error) {
	m, member := c.store.current().roster.Peer(*r.TLS)
	if member {
		return m, nil
	}
	switch removed, err := c.store.get(tableRemoved, removedKey(cluster.PeerKey(*r.TLS)), new(string)); {
	case err != nil:
		return m, err
	case removed:
		return m, errRemoved
	}
	return m, api.Errorf(api.CodeUnauthorized, "this node is not on the controller's roster")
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

// fromMember reads a call only once it knows which member makes it.
func fromMember[T, A any](c *Controller, handle func(context.Context, cluster.Member, T) (A, error)) http.Handler {
	return cluster.Handle(func(r *http.Request) (any, error) {
		member, err := c.caller(r)
		if err != nil {
			return nil, err
		}
		var call T
		if err := cluster.ReadCall(r, cluster.MaxMessage, &call); err != nil {
			return nil, err
		}
		return handle(r.Context(), member, call)
	})
}

func (c *Controller) handleReport(ctx context.Context, member cluster.Member, call cluster.ReportCall) (any, error) {
	if call.Report == nil || call.Report.Holder.Node != member.ID {
		return nil, api.Errorf(api.CodeInvalid, "the report is not that of node %s", member.Name)
	}
	if call.Self != nil {
		if err := c.updateMember(member, *call.Self); err != nil {
			return nil, err
		}
	}
	if err := c.observeUplink(ctx, call.Report); err != nil {
		return nil, err
	}
	lacks, err := c.recoverSecrets(member.ID, call.Secrets)
	order := c.store.roll.Load().Order(member.ID, call.Report.Update.Arch)
	return cluster.Ack{Version: cluster.WireVersion, Lacks: lacks, Update: order}, err
}

// handlePassed is for members only, so that an API token alone does not open a controller with no `api.listen`.
func (c *Controller) handlePassed(w http.ResponseWriter, r *http.Request) {
	if _, err := c.caller(r); err != nil {
		http.Error(w, err.Error(), http.StatusForbidden)
		return
	}
	http.StripPrefix(cluster.PathAPI, c.opts.API).ServeHTTP(w, r)
}

// handleRescue stops a restore that would make a second controller.
func (c *Controller) handleRescue(*http.Request) (any, error) {
	if c.store.superseded() != nil {
		return nil, api.Errorf(api.CodeNotController, "this host is no longer the controller")
	}
	return nil, api.Errorf(api.CodeConflict, "the cluster's controller is still running").
		WithRemedy("stop incumbentd on its host first")
}

func (c *Controller) handleRelease(w http.ResponseWriter, r *http.Request) {
	sum := r.PathValue("sum")
	if _, err := c.caller(r); err != nil || release.CheckSum(sum) != nil {
		w.WriteHeader(http.StatusForbidden)
		return
	}
	// If this fails, so does the write.
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(downloadTime))
	http.ServeFile(w, r, c.archive(sum))
}
