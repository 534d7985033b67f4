package daemon

import "context"

func (n *node) checkAddresses(context.Context) {}
