package daemon

import "context"

func (n *node) checkPorts(context.Context) {}
