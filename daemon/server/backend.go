// Package server owns the HTTP API: its routes, who may call them, and the
// bounds on what a caller sends. It decides nothing about the cluster, and
// reaches the rest of the daemon only through Backend. A token, in this package,
// is always an API token.
package server

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/server/metrics"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/output"
	"github.com/incumbent-ha/incumbent/lease"
)

// Backend is the daemon, as the API needs it. Its methods are called from many
// goroutines, and the server changes nothing that they return.
type Backend interface {
	// Node is nil until the host has joined a cluster and is up.
	Node() Node
	// Examine says how a host that has not joined would do as a runner.
	Examine(ctx context.Context) (api.NodeStatus, error)
	// CheckHosts asks the nodes that answer or, before it has joined, this host.
	CheckHosts(ctx context.Context) ([]api.HostCheck, error)
	// CheckMirrors asks the runners that answer or, before it has joined, this host.
	CheckMirrors(ctx context.Context) ([]api.MirrorCheck, error)
	// Reload puts the config file in force, or leaves all of the old config.
	Reload(ctx context.Context) (api.Reloaded, error)
	// These return once the node is up.
	Init(ctx context.Context, req api.InitRequest) (api.InitResponse, error)
	Join(ctx context.Context, req api.JoinRequest) (api.JoinResponse, error)
	Restore(ctx context.Context, req api.RestoreRequest) (api.RestoreResponse, error)
	// Rebuild is given the node's [Controller.OwnBackup].
	Rebuild(ctx context.Context, own []byte, req api.RebuildRequest) (api.RestoreResponse, error)
}

// Node is a running member of a cluster.
type Node interface {
	ID() lease.NodeID
	// Documents are those in force here, tombstones included.
	Documents() (*cluster.Roster, []*cluster.Manifest)
	// Report fetches a member's report, this node's own included. It gives up when ctx ends.
	Report(ctx context.Context, from lease.NodeID) (*cluster.Report, error)
	// Output fetches a page of a policy's output from a member. One of an earlier release refuses with api.CodeDaemonOutdated.
	Output(ctx context.Context, from lease.NodeID, policy string, q output.Query) (output.Page, error)
	// Logs fetches the last lines that a policy's containers wrote on a member.
	Logs(ctx context.Context, from lease.NodeID, policy string, lines int) ([]byte, error)
	// Exec connects a controller to the holder that is to run a command. Nothing runs until the caller speaks on it.
	Exec(ctx context.Context, on lease.NodeID, policy string, req api.ExecRequest) (net.Conn, error)
	// Controller is nil unless the node has that role, and has opened its records.
	Controller() Controller
	// Uplink carries requests to the leader's control port. The error says why it is out of reach.
	Uplink() (http.RoundTripper, error)
	// Leader is the controller that Uplink leads to, or 0. AwaitLeader gives an election time to end.
	Leader() lease.NodeID
	AwaitLeader(ctx context.Context) error
	Counts() metrics.Counts
	APICertificate() (*tls.Certificate, error)
}

// Controller is the part of the API that only a controller's host has.
type Controller interface {
	// Leading refuses with api.CodeNoLeader if another controller may lead.
	Leading(ctx context.Context) (api.Admin, error)
	// CatchUp waits a moment for the node's own records to have what the leader has committed.
	CatchUp(ctx context.Context)
	// The rest need no leader.
	OwnBackup() ([]byte, error)
	PutRelease(ctx context.Context, sha256 string, archive io.Reader) error
	Authenticate(token string) (api.Scope, error)
	SignAPIKey(m cluster.Member, publicKey []byte) ([]byte, error)
	APICertificate() (*tls.Certificate, error)
}
