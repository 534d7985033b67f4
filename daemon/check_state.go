package daemon

import "context"

func (n *node) checkStateDisk(context.Context) {}
