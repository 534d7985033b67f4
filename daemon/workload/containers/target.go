package containers

import (
	"context"
	"errors"

	"github.com/incumbent-ha/incumbent/daemon/workload/probe"
	"github.com/incumbent-ha/incumbent/daemon/workload/runtimes"
)

func (r *run) target(s service) probe.Target {
	return probe.Target{
		Addresses: func(port int) ([]string, error) { return r.Addresses(s.Name, port) },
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
