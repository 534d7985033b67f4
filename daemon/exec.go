package daemon

import (
	"context"
	"encoding/json"
	"errors"
	"net"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/api/stream"
	"github.com/incumbent-ha/incumbent/daemon/workload/command"
	"github.com/incumbent-ha/incumbent/lease"
)

// This file joins `incumbent exec` to the links: a controller's end, and the holder's.

// maxCommands bounds the commands on one holder, each of which may take a few MiB.
const maxCommands = 16

// execOrder is what a controller asks of a holder.
type execOrder struct {
	Policy string `json:"policy"`
	api.ExecRequest
}

// Exec implements [server.Node].
func (n *node) Exec(ctx context.Context, on lease.NodeID, policy string, req api.ExecRequest) (net.Conn, error) {
	if n.traffic == nil {
		return nil, errors.New("this node carries no traffic")
	}
	order, err := json.Marshal(execOrder{policy, req})
	if err != nil {
		return nil, err
	}
	return n.traffic.Exec(ctx, on, order)
}

// execute is the far end of Exec. Its errors may quote the command, so they go to the caller and not to the log.
func (n *node) execute(ctx context.Context, request []byte, conn net.Conn) {
	defer n.execs.Add(-1)
	full := n.execs.Add(1) > maxCommands
	stream.Serve(ctx, conn, func(ctx context.Context, stdio stream.Stdio) []byte {
		var result api.ExecResult
		var err error = api.Errorf(api.CodeRateLimited, "%s runs %d commands already", n.config.Name, maxCommands).WithRemedy("wait for one to end")
		if !full {
			result.Status, err = n.runCommand(ctx, request, stdio)
		}
		if refusal, ok := errors.AsType[*api.Error](err); ok {
			result.Error = refusal
		} else if err != nil {
			result.Error = api.Errorf(api.CodeInternal, "the command failed on %s: %v", n.config.Name, err).WithRemedy("see `incumbent doctor`")
		}
		answer, _ := json.Marshal(result) // only strings and a number
		return answer
	})
}

func (n *node) runCommand(ctx context.Context, request []byte, stdio stream.Stdio) (int, error) {
	var order execOrder
	if err := json.Unmarshal(request, &order); err != nil {
		return 0, err
	}
	if err := order.Check(); err != nil {
		return 0, err
	}
	if n.runner == nil {
		return 0, errors.New("the node runs no copies")
	}
	return n.runner.placements.Exec(ctx, order.Policy, order.ExecRequest, stdio)
}

// endLeftCommands ends the commands that an earlier daemon left, whose callers have lost them.
func (n *node) endLeftCommands(ctx context.Context) {
	left := command.Left(n.daemon.Paths.Run)
	n.daemon.tasks.Go(func() {
		if err := left.End(ctx); err != nil && ctx.Err() == nil {
			n.log.Warn("cannot end a command that an earlier daemon left; it ends with its copy", "error", err)
		}
	})
}
