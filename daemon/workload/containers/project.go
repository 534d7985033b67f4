package containers

import (
	"context"

	"github.com/incumbent-ha/incumbent/daemon/workload"
	"github.com/incumbent-ha/incumbent/daemon/workload/runtimes"
	"github.com/incumbent-ha/incumbent/gate/deadline"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

// project is one placement's containers, as a [workload.Workload].
type project struct {
	*Host
	*workload.Placement
	refusals refusals
}

func (*project) NewRecord() workload.Record { return new(Record) }

func (p *project) Admit(ctx context.Context, m *cluster.Manifest) error {
	if _, err := m.Policy.Containers(); err != nil {
		return err
	}
	return p.kept.CheckRuntime(ctx, p.options.Runtime, m)
}

// Prepare leaves the images present and the containers made, so that a start asks no registry.
func (p *project) Prepare(ctx context.Context, m *cluster.Manifest, secrets map[string]string) (workload.Record, error) {
	spec, err := m.Policy.Containers()
	if err != nil {
		return nil, err
	}
	group, err := p.group(m, spec, secrets)
	if err != nil {
		return nil, err
	}
	group.Broken = p.refusals.due()
	p.listen()
	p.parts.begin(p.Policy)
	prepared, err := p.makeContainers(ctx, m, group)
	if p.parts.end(p.Policy, prepared.Parts) {
		p.damaged(p.Policy)
	}
	if err != nil {
		return nil, runtimes.Discreet(err)
	}
	if len(group.Broken) > 0 {
		p.options.Log.Warn("containers that would not start were made again, with the same volumes", "policy", p.Policy)
		p.refusals.remade()
	}
	for _, warning := range prepared.Warnings {
		p.options.Log.Warn(warning, "policy", p.Policy)
	}
	return newRecord(m, group.Project, prepared), p.describe(prepared)
}

// describe tells the watchdog which containers to kill through containerd.
func (p *project) describe(prepared runtimes.Prepared) error {
	tasks := deadline.Containers{Address: prepared.Socket, Namespace: prepared.Namespace}
	for _, c := range prepared.Containers {
		tasks.IDs = append(tasks.IDs, c.ID)
	}
	return p.Fence().Describe(tasks)
}

func (p *project) Remove(ctx context.Context) error {
	p.parts.end(p.Policy, nil)
	return p.runtime.Remove(ctx, p.Policy)
}
