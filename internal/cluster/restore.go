package cluster

import (
	"context"
	"net"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lease"
)

// ErrBackupStale refuses a restore with a retired signing key.
var ErrBackupStale = api.Errorf(api.CodeBackupStale, "the signing key was rotated after this backup was taken").
	WithRemedy("restore a backup that was taken after the rotation")

// Revival is what a restore has to go on.
type Revival struct {
	Dir    string
	Backup []byte
	Self   Member
	// Gone names the members that will never answer.
	Gone []string
	// Local returns the host's own documents. It is nil unless the host is a node already.
	Local func() Bundle
	Reach
}

// Reach is how a restore hears the members whose control port it cannot dial.
type Reach struct {
	// Report asks a peer over the mesh, on a host that is a node already.
	Report func(context.Context, lease.NodeID) (*Report, error)
	// Listen opens the control port, on a host that is not.
	Listen func(port int) (net.Listener, error)
}
