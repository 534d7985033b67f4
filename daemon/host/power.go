package host

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/config"
	"github.com/incumbent-ha/incumbent/internal/gce"
	"github.com/incumbent-ha/incumbent/internal/hook"
)

// PowerSwitch works other hosts' power from this node.
type PowerSwitch struct {
	Node string
	GCE  config.GCE
}

// Start powers a host on.
func (s PowerSwitch) Start(ctx context.Context, p *api.Policy, target string) error {
	return s.do(ctx, p, target, p.ColdStandby.Start, (*gce.Instance).Start)
}

// Stop shuts a host down.
func (s PowerSwitch) Stop(ctx context.Context, p *api.Policy, target string) error {
	return s.do(ctx, p, target, p.ColdStandby.Stop, (*gce.Instance).Stop)
}

// Reset restarts a host that does not answer.
func (s PowerSwitch) Reset(ctx context.Context, p *api.Policy, target string) error {
	return s.do(ctx, p, target, p.ColdStandby.Reset, (*gce.Instance).Reset)
}

func (s PowerSwitch) do(ctx context.Context, p *api.Policy, target string, argv []string, call func(*gce.Instance, context.Context) error) error {
	if p.ColdStandby.Driver == api.DriverExec {
		return hook.RunPrivate(ctx, "the cold standby's command", argv, "INCUMBENT_POLICY="+p.Name, "INCUMBENT_NODE="+s.Node, "INCUMBENT_TARGET_NODE="+target)
	}
	if p.Instances[target] == "" {
		return fmt.Errorf("`instances` has no VM for %s", target)
	}
	client, err := gce.New(s.GCE)
	if err != nil {
		return err
	}
	return call(client.Instance(p.Instances[target]), ctx)
}

// firstPIDNamespace is the kernel's fixed inode number for the machine's own.
const firstPIDNamespace = 0xeffffffc

// Halt has systemd reboot or power off this host, which hands its other slots
// over first. In a container or a lab the machine is not the node's to halt.
func Halt(ctx context.Context, action string) error {
	var namespace unix.Stat_t
	if err := unix.Stat("/proc/self/ns/pid", &namespace); err != nil {
		return err
	}
	if namespace.Ino != firstPIDNamespace {
		return errors.New("the daemon runs in a container, and does not halt the machine under it")
	}
	_, err := hook.Run(ctx, []string{"systemctl", "--no-block", action})
	return err
}
