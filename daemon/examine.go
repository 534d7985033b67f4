package daemon

import (
	"context"
	"errors"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/config"
	"github.com/incumbent-ha/incumbent/daemon/container"
	"github.com/incumbent-ha/incumbent/gate"
)

// Examine implements [server.Backend].
func (d *daemon) Examine(ctx context.Context) (api.NodeStatus, error) {
	d.enrolling.Lock()
	defer d.enrolling.Unlock()
	if d.node.Load() != nil {
		return api.NodeStatus{}, api.Errorf(api.CodeAlreadyJoined, "this host is a node, and reports on itself").
			WithRemedy("see `incumbent nodes`")
	}
	cfg, err := d.host.Config().Load()
	if err != nil {
		return api.NodeStatus{}, api.Errorf(api.CodeInvalid, "%v", err)
	}
	host := api.NodeStatus{
		Name: d.host.Hostname, Roles: []api.Role{api.RoleRunner}, Online: true,
		Version: api.Version, Runtime: cfg.Runtime, Leases: cfg.Leases,
	}
	warn := func(code api.Code, err error) {
		if err != nil {
			host.Warnings = append(host.Warnings, api.Reason{Code: code, Message: err.Error()})
		}
	}
	fences, err := gate.Open(d.Paths)
	if err == nil {
		host.Fences = fences.Fences()
		err = fences.Close()
	}
	warn(api.CodeHostUnfit, err)
	warn(api.CodeRuntimeMissing, d.checkRuntime(ctx, cfg))
	return host, nil
}

func (d *daemon) checkRuntime(ctx context.Context, cfg config.Config) error {
	runtime, err := container.Open(cfg.Runtime, container.In(cfg.Socket(), d.StateDir, d.Paths.Run))
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, runtimeTimeout)
	defer cancel()
	return errors.Join(runtime.Check(ctx), runtime.Close())
}
