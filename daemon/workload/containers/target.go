package containers

import (
	"context"
	"errors"
	"net/netip"
	"syscall"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/workload/probe"
	"github.com/incumbent-ha/incumbent/daemon/workload/runtimes"
	"github.com/incumbent-ha/incumbent/daemon/workload/sockets"
)

func (r *run) target(s service) probe.Target {
	return probe.Target{
		Addresses: func(port int) ([]string, error) { return r.Addresses(s.Name, port) },
		Listens:   func(port int) (bool, error) { return r.listens(s, port) },
		Exec: func(ctx context.Context, argv []string) (probe.Verdict, error) {
			err := runtimes.Discreet(r.runtime.Exec(ctx, s.ID, argv))
			if err == nil {
				return probe.Pass, nil
			} else if _, atFault := errors.AsType[*runtimes.CommandError](err); atFault {
				return probe.Fail, err
			}
			return probe.Unknown, err
		},
	}
}

func (r *run) listens(s service, port int) (bool, error) {
	if s.Network != api.NetworkHost {
		proc := r.process(s)
		if proc.gone() || !proc.address.IsValid() {
			return false, errors.New("it has no address")
		}
		return sockets.ListensInside(proc.pid, netip.AddrPortFrom(proc.address, uint16(port)))
	}
	_, err := r.Addresses(s.Name, port)
	if errors.Is(err, syscall.ECONNREFUSED) {
		return false, nil
	}
	return err == nil, err
}
