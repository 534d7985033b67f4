package controller

import (
	"context"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

func (w *world) SurveyMirror(context.Context, lease.NodeID, string, api.Volume, []lease.NodeID) (cluster.MirrorFinding, error) {
	return cluster.MirrorFinding{Capacity: 1 << 40}, nil
}
