package uplink

import (
	"context"
	"io"

	"github.com/incumbent-ha/incumbent/internal/cluster"
)

// Release gives use a release's archive from the controller, on a connection of its own.
func (u *Uplink) Release(ctx context.Context, sha256 string, use func(io.Reader) error) error {
	config, err := cluster.KeyTLS(u.opts.Identity.TLSPrivate, u.acceptController)
	if err != nil {
		return err
	}
	caller := cluster.NewCaller(config)
	defer caller.Close()
	err = errNotController
	for _, address := range u.addresses() {
		var archive io.ReadCloser
		if archive, err = caller.Release(ctx, address, sha256); err == nil {
			err = use(archive)
			_ = archive.Close() // It was only read.
			break
		}
	}
	return err
}
