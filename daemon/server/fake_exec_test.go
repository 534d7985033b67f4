package server

import (
	"context"
	"encoding/json"
	"net"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/api/stream"
	"github.com/incumbent-ha/incumbent/lease"
)

// RecordExec cannot save the event of a program named "unsaved".
func (f *fake) RecordExec(c ctx, policy string, e api.ExecEvent) (api.ExecEvent, error) {
	if e.Program == "unsaved" {
		return e, api.Errorf(api.CodeStateDiskFull, "the disk is full")
	}
	return did[api.ExecEvent](f, "RecordExec", policy, e, api.CallerOf(c))
}

// Exec leads to a holder on which every command exits with 3, but for one named "cut".
func (f *fake) Exec(c ctx, on lease.NodeID, policy string, req api.ExecRequest) (net.Conn, error) {
	near, far := net.Pipe()
	go stream.Serve(c, far, func(context.Context, stream.Stdio) []byte {
		if f.record("Ran", on, policy, req.Command); req.Command[0] == "cut" {
			_ = far.Close()
		}
		return must(json.Marshal(api.ExecResult{Status: 3}))
	})
	return near, nil
}
