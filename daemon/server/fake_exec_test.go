package server

import (
	"github.com/incumbent-ha/incumbent/api"
)

func (f *fake) RecordExec(c ctx, policy string, e api.ExecEvent) (api.ExecEvent, error) {
	return did[api.ExecEvent](f, "RecordExec", policy, e, api.CallerOf(c))
}
