package traffic

import (
	"context"
	"net"

	"github.com/incumbent-ha/incumbent/lease"
)

// Exec connects this node, which must be a controller, to a runner's Executor. It blocks.
func (n *Node) Exec(ctx context.Context, on lease.NodeID, request []byte) (net.Conn, error) {
	return n.relay.Exec(ctx, n.sessions, on, request)
}
