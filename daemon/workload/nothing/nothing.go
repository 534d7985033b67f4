// Package nothing is the workload of a policy that is only an address. It starts no
// process, so its copy is ready for as long as the placement has its lease.
package nothing

import (
	"context"
	"errors"
	"net/netip"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/agent"
	"github.com/incumbent-ha/incumbent/daemon/workload"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/output"
	"github.com/incumbent-ha/incumbent/lease"
)

// Kind needs nothing of its host.
type Kind struct{}

// Installed implements [workload.Kind].
func (Kind) Installed() bool { return true }

// Check implements [workload.Kind].
func (Kind) Check(context.Context) error { return nil }

// New implements [workload.Kind].
func (Kind) New(*workload.Placement) workload.Workload { return idle{} }

// Close implements [workload.Kind].
func (Kind) Close() error { return nil }

// idle is both the workload and its copy.
type idle struct{}

func (idle) NewRecord() workload.Record                     { return &workload.Common{} }
func (idle) Admit(context.Context, *cluster.Manifest) error { return nil }
func (idle) NewCopy(workload.Record) workload.Copy          { return idle{} }
func (idle) Remove(context.Context) error                   { return nil }
func (idle) Prestart(lease.Time) (<-chan struct{}, error)   { return nil, nil }
func (idle) Start(context.Context) error                    { return nil }
func (idle) Resume() error                                  { return nil }
func (idle) Terminate(context.Context) error                { return nil }

func (idle) Prepare(context.Context, *cluster.Manifest, map[string]string) (workload.Record, error) {
	return &workload.Common{}, nil
}

func (idle) Output(context.Context, workload.Record) ([]output.Stream, error) {
	return nil, api.Errorf(api.CodeInvalid, "the policy is only an address, and has no output").WithRemedy("see `incumbent events`")
}

func (idle) Watch(ctx context.Context, _ *api.Policy, _ workload.Progress, report func(agent.Observation, string)) {
	report(agent.Ready, "")
	<-ctx.Done()
}

func (idle) Address(string) (netip.Addr, error) {
	return netip.Addr{}, errors.New("the policy is only an address, and has no port")
}
