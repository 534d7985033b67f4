package daemon

import (
	"context"
	"errors"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/incumbent-ha/incumbent/daemon/agent"
	"github.com/incumbent-ha/incumbent/daemon/volume"
	"github.com/incumbent-ha/incumbent/daemon/volume/drbd"
	"github.com/incumbent-ha/incumbent/daemon/volume/tunnel"
	"github.com/incumbent-ha/incumbent/daemon/workload/census"
	"github.com/incumbent-ha/incumbent/daemon/workload/units"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/loops"
	"github.com/incumbent-ha/incumbent/lease"
)

const (
	// prepareTimeout has room for pulling a large image.
	prepareTimeout = 30 * time.Minute
	// prepareTurn is longer than making containers takes, so only a pull outlasts it.
	prepareTurn = 2 * time.Second
	// secretsTimeout is for secrets that are just behind their manifest.
	secretsTimeout = 5 * time.Second
	startTimeout   = time.Minute
	// projectTimeout has room for services that wait for each other's health.
	projectTimeout = 10 * time.Minute
	removeTimeout  = time.Minute
	// routeTimeout is longer than the limit that the command itself is given.
	routeTimeout = time.Minute
	// sealTimeout ends one try. The agent asks again.
	sealTimeout = time.Second
)

// runner carries the agent's commands to the placements, and their news back.
// Its methods are called on the loop, and do what may block in goroutines.
type runner struct {
	node   *node
	census census.Census
	// gate, placements and containers are nil on a host that cannot run copies.
	gate       fences
	placements placements
	containers containerHost
	// abilities has an ability for each of cluster.Prerequisites.
	abilities sync.Map
	// units is there on any host: one that runs nothing may still have units to guard.
	units  *units.Host
	tunnel *tunnel.Tunnel

	// unprepared has, by policy, the logged cause of a prepare that keeps failing.
	unprepared sync.Map
	// lackedImages has, by policy, a local image that the node lacks.
	lackedImages atomic.Pointer[map[string]string]

	// prepares keeps a large apply from taking the cores from the copies that run.
	prepares *loops.Turns

	// preparing and watching are by policy.
	preparing, watching map[string]task
	checking            map[string]hostCheck

	disks   *volume.Manager
	mirrors *drbd.Driver
	// diskTasks has the attach, mount or watch of each policy's volume. A fill and a watch may run at once.
	diskTasks map[string][]task
}

// task is a command that is under way.
type task struct {
	agent.Command
	cancel context.CancelFunc
}

func (r *runner) arm(cmd agent.Command) error {
	return r.placements.Arm(cmd.Policy, cmd.Lease)
}

// do begins a command. Only an arm is finished, or fails, by the time it returns.
func (r *runner) do(cmd agent.Command) error {
	m, policy := r.placements, cmd.Policy
	if (cmd.Stray || m == nil) && r.doStray(cmd) {
		return nil
	}
	switch cmd.Op {
	case agent.OpArm:
		return r.arm(cmd)
	case agent.OpPrepare:
		r.place(policy, true)
		r.preparing[policy] = r.begin(cmd, prepareTimeout, func(ctx context.Context) error { return r.prepare(ctx, cmd.Manifest) })
	case agent.OpRemove:
		r.place(policy, false)
		r.begin(cmd, removeTimeout, func(ctx context.Context) error {
			defer func() { r.dropDeletedOutput(r.node.docs.Snapshot().Manifests[policy]) }()
			return m.Remove(ctx, policy)
		})
	case agent.OpStart:
		if err := r.arm(cmd); err != nil {
			return err
		}
		timeout := startTimeout
		switch m := cmd.Manifest; {
		case m.Policy.Compose == "" && m.Policy.Unit == "":
		case m.Data.OnTrial:
			timeout = cluster.LongestMigration
		default:
			timeout = projectTimeout
		}
		r.watching[policy] = r.begin(cmd, timeout, func(ctx context.Context) error { return m.Start(ctx, policy) })
	case agent.OpPrestart:
		go func() {
			if err := m.Prestart(r.node.daemon.life, policy, cmd.Until); err != nil && !errors.Is(err, context.Canceled) {
				r.node.log.Warn("cannot prestart the placement", "policy", policy, "error", err)
			}
		}()
	case agent.OpWatch:
		r.watch(cmd)
	case agent.OpPublish:
		go func() {
			if err := m.Publish(policy); err != nil {
				r.node.log.Error("cannot tell the copy its token", "policy", policy, "error", err)
			}
		}()
	case agent.OpRoute:
		r.begin(cmd, routeTimeout, func(ctx context.Context) error {
			secrets, err := r.node.docs.Snapshot().Secrets(cmd.Manifest)
			if err != nil {
				return err
			}
			return m.Route(ctx, &cmd.Manifest.Policy, cmd.Lease.Token, secrets)
		})
	case agent.OpAttach, agent.OpMount, agent.OpFill, agent.OpWatchDisk, agent.OpDiscard, agent.OpUnmount, agent.OpDetach:
		return r.doDisk(cmd)
	default:
		r.stop(cmd)
	}
	return nil
}

func (r *runner) stop(cmd agent.Command) {
	traffic, policy, limit := r.node.traffic, cmd.Policy, time.Duration(cmd.Manifest.Policy.StopTimeout)
	switch cmd.Op {
	case agent.OpDrain:
		r.begin(cmd, limit, func(ctx context.Context) error {
			if traffic != nil {
				traffic.Drain(ctx, policy)
			}
			return nil
		})
	case agent.OpTerminate:
		r.begin(cmd, limit, func(ctx context.Context) error {
			err := r.placements.Terminate(ctx, policy)
			if err == nil {
				r.disks.Flush(policy) // The unmount would too, but is given less time on a disk that pauses.
			}
			return err
		})
	default:
		r.leaveDisk(policy)
		r.unwatch(policy)
		if traffic != nil {
			traffic.Withdraw(policy)
		}
		if cmd.Manifest.Deleted && r.placements != nil {
			r.placements.AbandonAdoption(policy)
		}
		r.begin(cmd, sealTimeout, func(ctx context.Context) error { return r.seal(ctx, cmd) })
	}
}

func (r *runner) unwatch(policy string) {
	if t, ok := r.watching[policy]; ok {
		t.cancel()
		delete(r.watching, policy)
	}
}

// begin runs work in a goroutine, and gives the agent its result.
func (r *runner) begin(cmd agent.Command, timeout time.Duration, work func(context.Context) error) task {
	// The daemon's exit must not cut a start short: the next daemon keeps the copy.
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	l := r.node.loop
	go func() {
		err := work(ctx)
		cancel()
		if r.isNews(cmd, err) && !errors.Is(err, context.Canceled) {
			r.node.log.Warn("cannot "+cmd.Op.String()+" the placement", "policy", cmd.Policy, "error", err)
		}
		l.post(func(now lease.Now) {
			switch {
			case cmd.Op == agent.OpPrepare:
				delete(r.preparing, cmd.Policy)
			case cmd.Op == agent.OpStart && err == nil && r.watching[cmd.Policy].Copy == cmd.Copy:
				r.watch(cmd)
			}
			l.agent.Done(now, cmd, err)
		})
	}()
	return task{cmd, cancel}
}

// isNews reports whether a command has failed, other than a prepare that fails as it last did.
func (r *runner) isNews(cmd agent.Command, err error) bool {
	if cmd.Op == agent.OpPrepare && err != nil {
		last, _ := r.unprepared.Swap(cmd.Policy, err.Error())
		return last != err.Error()
	}
	if cmd.Op == agent.OpPrepare || cmd.Op == agent.OpRemove {
		r.unprepared.Delete(cmd.Policy)
	}
	return err != nil
}

func (r *runner) prepare(ctx context.Context, m *cluster.Manifest) error {
	r.node.awaitAddressCheck(ctx, m)
	for late := time.After(secretsTimeout); ; {
		snapshot := r.node.docs.Snapshot()
		secrets, err := snapshot.Secrets(m)
		if err == nil {
			return r.prepareWithImages(ctx, m, secrets)
		}
		select {
		case <-snapshot.Replaced():
		case <-late:
			return err
		}
	}
}

// watch lets traffic reach a running copy, and reports its condition.
func (r *runner) watch(cmd agent.Command) {
	n, policy := r.node, cmd.Policy
	if n.traffic != nil {
		n.traffic.Serve(policy, func(service string, port int) ([]string, error) { return r.placements.Addresses(policy, service, port) })
	}
	ctx, cancel := context.WithCancel(n.daemon.life)
	cmd.Op = agent.OpWatch
	r.watching[policy] = task{cmd, cancel}
	go r.placements.Watch(ctx, &cmd.Manifest.Policy, func(c agent.Observation, detail string) {
		if c == agent.Unhealthy || c == agent.Exited {
			n.log.Warn("the copy has failed", "policy", policy, "detail", detail)
		}
		n.loop.post(func(now lease.Now) { n.loop.agent.Observe(now, policy, cmd.Copy, c, detail) })
	})
}

// follow adapts work that is under way to a new manifest. A copy of an older
// workload keeps the probes that were written for it.
func (r *runner) follow(m *cluster.Manifest) {
	if r == nil {
		return
	}
	r.followCheck(m)
	r.dropDeletedOutput(m)
	if t, ok := r.preparing[m.Policy.Name]; ok && (m.Deleted || m.Workload != t.Manifest.Workload) {
		t.cancel()
	}
	t, ok := r.watching[m.Policy.Name]
	if !ok || t.Op != agent.OpWatch || t.Stray || m.Workload != t.Manifest.Workload || m.Deleted {
		return
	}
	if old := t.Manifest.Policy; !reflect.DeepEqual(old.Ready, m.Policy.Ready) || !reflect.DeepEqual(old.Routes, m.Policy.Routes) {
		t.cancel()
		t.Manifest = m
		r.watch(t.Command)
	}
}

// dropDeletedOutput is called at a deletion, and again once the placement has been removed, which keeps more.
func (r *runner) dropDeletedOutput(m *cluster.Manifest) {
	if m != nil && m.Deleted && r.placements != nil {
		r.placements.DropOutput(m.Policy.Name)
	}
}

func (r *runner) place(policy string, exists bool) {
	if traffic := r.node.traffic; traffic != nil {
		traffic.SetPlacement(policy, exists)
	}
}
