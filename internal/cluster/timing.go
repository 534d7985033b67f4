package cluster

import (
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lease"
)

// LeaseTiming is a policy's timing as the protocol takes it.
func LeaseTiming(t api.Timing) lease.Timing {
	return lease.Timing{Renew: time.Duration(t.Renew), Term: time.Duration(t.Term), Grace: time.Duration(t.Grace), Margin: time.Duration(t.Margin)}
}
