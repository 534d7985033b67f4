package daemon

import "context"

func (n *node) checkCloudDisks(context.Context) {}
