package units

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strconv"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/workload"
	"github.com/incumbent-ha/incumbent/gate"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/durable"
)

// record is what a copy is started, watched and stopped by.
type record struct {
	workload.Common
	// Listed are the policy's units, and All has the services that they start as well.
	Listed []string `json:"listed"`
	All    []string `json:"all"`
	// Volume is where the host has the policy's volume, or empty.
	Volume string `json:"volume,omitempty"`
}

// group is the units of one placement.
type group struct {
	*workload.Placement
	host  *Host
	guard guard
}

func (*group) NewRecord() workload.Record { return &record{} }

func (g *group) NewCopy(r workload.Record) workload.Copy { return &run{group: g, record: r.(*record)} }

// Admit leaves the units to Prepare, which guards them even if they cannot run.
func (g *group) Admit(ctx context.Context, _ *cluster.Manifest) error { return g.host.Check(ctx) }

// Prepare has systemd reload only if the guard has changed.
func (g *group) Prepare(ctx context.Context, m *cluster.Manifest, secrets map[string]string) (workload.Record, error) {
	r := &record{Listed: m.Policy.Unit.Values(), Volume: m.Policy.HostPath()}
	err := g.withoutCopy(ctx, func(s *systemd) error {
		all, err := g.host.impose(ctx, s, g.guard, r.Listed, r.Volume)
		if err != nil {
			return err
		}
		r.All = all.names(nil)
		return g.check(all, r.Volume)
	})
	if err != nil {
		return nil, err
	}
	return r, g.writeVariables(&m.Policy, secrets)
}

func (g *group) check(all set, volume string) error {
	return cmp.Or(g.guard.admit(all, volume), all.checkGuarded(g.guard.anchor(), gate.Slice(g.Policy)))
}

// withoutCopy calls do once systemd has seen the last copy's anchor go. The cgroup must have been emptied.
func (g *group) withoutCopy(ctx context.Context, do func(*systemd) error) error {
	return g.host.withTurn(ctx, g.Policy, func(s *systemd) error {
		if err := errors.Join(os.RemoveAll(g.File(ticketFile)), s.awaitRest(ctx, g.guard.anchor())); err != nil {
			return err
		}
		return do(s)
	})
}

func (g *group) writeVariables(p *api.Policy, secrets map[string]string) error {
	variables := map[string]string{}
	maps.Copy(variables, p.Env)
	for variable, name := range p.Secrets {
		value, known := secrets[name]
		if !known {
			return fmt.Errorf("this node does not have the secret %s", name)
		}
		variables[variable] = value
	}
	variables["INCUMBENT_NODE"], variables["INCUMBENT_POLICY"] = g.host.options.Node, g.Policy
	variables["INCUMBENT_LEASE_FILE"] = filepath.Join(g.LeaseDir(), "lease.json")
	return g.writeEnvironment(variablesFile, variables)
}

// writeToken gives the lease's token to each process that systemd starts from now on.
func (g *group) writeToken() error {
	fence := g.Fence()
	if fence == nil {
		return workload.ErrNotPrepared
	}
	l, err := fence.Lease()
	if err != nil || l.Deadline == 0 {
		return err
	}
	return g.writeEnvironment(tokenFile, map[string]string{"INCUMBENT_TOKEN": strconv.FormatUint(uint64(l.Token), 10), "INCUMBENT_SLOT": strconv.Itoa(l.Slot)})
}

func (g *group) writeEnvironment(name string, variables map[string]string) error {
	text, err := environmentFile(variables)
	if have, _ := os.ReadFile(g.File(name)); err != nil || bytes.Equal(have, text) {
		return err
	}
	return durable.Swap(g.File(name), text, 0o600)
}

// Remove keeps the guard for as long as the policy has the units.
func (g *group) Remove(ctx context.Context) error {
	return g.withoutCopy(ctx, func(s *systemd) error {
		if err := g.host.keep(ctx, s, g.Policy); err != nil {
			return err
		}
		// The slice's cgroup goes next, and systemd must not go on taking it for set up.
		return s.stop(ctx, []string{gate.Slice(g.Policy)})
	})
}
