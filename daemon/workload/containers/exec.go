package containers

import (
	"context"
	"slices"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/api/stream"
	"github.com/incumbent-ha/incumbent/daemon/workload"
	"github.com/incumbent-ha/incumbent/daemon/workload/command"
)

var _ workload.Executor = (*run)(nil)

// Exec implements [workload.Executor].
func (r *run) Exec(ctx context.Context, req api.ExecRequest, stdio stream.Stdio) (int, error) {
	look := "see `incumbent status " + r.Policy + "`"
	i := slices.IndexFunc(r.record.Services, func(s service) bool { return s.Name == req.Service })
	if req.Service == "" && len(r.record.Services) == 1 {
		i = 0
	}
	if i < 0 {
		return 0, api.Errorf(api.CodeNotFound, "the version that runs on %s has other services", r.options.Node).WithRemedy("wait for the rollout; %s", look)
	}
	s := r.record.Services[i]
	proc := r.process(s)
	if proc.gone() || proc.parked() {
		return 0, api.Errorf(api.CodeConflict, "%s is not running on %s", s.Name, r.options.Node).WithRemedy("%s", look)
	}
	tasks := r.Fence().Record().Containers
	in := command.Container{Socket: tasks.Address, Namespace: tasks.Namespace, ID: s.ID, Cgroup: proc.cgroup, PID: proc.pid}
	status, err := command.Run(ctx, r.RunDir, in, req, stdio)
	if failed := status != 0 || err != nil; failed && dying(proc.pid) {
		return 0, api.Errorf(api.CodeOutcomeUnknown, "the command was cut off, because %s exited; it may have done only part of its work", s.Name).
			WithRemedy("see `incumbent logs %s`, and what the command did before you run it again", r.Policy)
	}
	return status, err
}
