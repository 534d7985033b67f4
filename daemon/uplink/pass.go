package uplink

import (
	"net/http"

	"github.com/incumbent-ha/incumbent/internal/cluster"
)

// RoundTrip passes a call of the public API on to the controller, and to no
// host that lacks its key. It never sends a call twice.
func (u *Uplink) RoundTrip(r *http.Request) (*http.Response, error) {
	config, err := cluster.KeyTLS(u.opts.Identity.TLSPrivate, u.acceptController)
	if err != nil {
		return nil, err
	}
	u.mu.Lock()
	address := u.address
	u.mu.Unlock()
	return cluster.NewCaller(config).Pass(address, r)
}
