package units

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/agent"
	"github.com/incumbent-ha/incumbent/daemon/workload"
	"github.com/incumbent-ha/incumbent/daemon/workload/probe"
	"github.com/incumbent-ha/incumbent/gate"
	"github.com/incumbent-ha/incumbent/gate/cgroup"
	"github.com/incumbent-ha/incumbent/internal/hook"
	"github.com/incumbent-ha/incumbent/internal/loops"
)

const (
	// lookEvery makes up for a signal that was missed.
	lookEvery = 5 * time.Second
	// reconnectAfter follows a lost connection. Meanwhile the copy is taken to be as it was.
	reconnectAfter = 250 * time.Millisecond
	// signalBuffer is how many changes may wait. Any more are dropped.
	signalBuffer = 64
)

// watch adds up what systemd and the probes say of a copy.
type watch struct {
	*run
	report func(agent.Observation, string)
	health health
	// unmended is true while the guard cannot be written.
	unmended bool

	mu sync.Mutex
	// units and detail are systemd's last word.
	units  agent.Observation
	detail string
	probes []probed
}

type probed struct {
	state probe.State
	cause string
}

func (r *run) Watch(ctx context.Context, policy *api.Policy, from workload.Progress, report func(agent.Observation, string)) {
	w := &watch{run: r, report: report, health: health{}, units: agent.Unready}
	state := probe.Starting
	if from.Ready {
		w.units, state = agent.Ready, probe.Ready
	}
	plans := probe.Plans(policy, []probe.Service{{Name: r.record.Listed[0]}})
	w.probes = slices.Repeat([]probed{{state: state}}, len(plans))
	w.update(func() {})
	for i, plan := range plans {
		go probe.Run(ctx, plan, r.target(), state, func(state probe.State, cause string) {
			w.update(func() { w.probes[i] = probed{state, cause} })
		})
	}
	for told := false; ; told = true {
		err := withSystemd(ctx, func(s *systemd) error { return w.follow(ctx, s) })
		if !loops.Sleep(ctx, reconnectAfter) {
			return
		}
		if !told {
			r.host.options.Log.Warn("cannot ask systemd about a copy, and will keep trying", "policy", r.Policy, "error", err)
		}
	}
}

// follow looks at the units whenever one changes, until the connection or the context ends.
func (w *watch) follow(ctx context.Context, s *systemd) error {
	changes := make(chan *dbus.PropertiesUpdate, signalBuffer)
	s.SetPropertiesSubscriber(changes, nil)
	if err := s.Subscribe(); err != nil {
		return err
	}
	for {
		if err := w.look(ctx, s); err != nil {
			return err
		}
		for due, again := time.After(lookEvery), false; !again || len(changes) > 0; {
			select {
			case change := <-changes:
				again = again || slices.Contains(w.record.All, change.UnitName)
			case <-due:
				again = true
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
	}
}

func (w *watch) look(ctx context.Context, s *systemd) error {
	all, err := s.expand(ctx, w.record.Listed)
	if err != nil {
		return err
	}
	seen, detail := w.health.observe(time.Now(), all)
	if seen == agent.Exited {
		w.exit.CompareAndSwap(nil, all.only(all.lasts).exit())
	}
	if name := all.escaped(gate.Parent(w.Policy), cgroupOf); name != "" {
		// The seal would not reach it.
		if err := s.stop(ctx, []string{name}); err != nil {
			return err
		}
		seen, detail = agent.Exited, name+" ran outside the fence, and was stopped"
	}
	w.update(func() { w.units, w.detail = seen, detail })
	w.mend(ctx, all)
	return w.writeToken()
}

// mend puts back what is missing of a running copy's guard, as after `systemctl revert`. It stops nothing.
func (w *watch) mend(ctx context.Context, all set) {
	ours := all.guardable(w.guard.anchor())
	if w.guard.isWritten(ours, w.record.Volume) {
		return
	}
	err := w.host.withTurn(ctx, w.Policy, func(s *systemd) error {
		if _, err := w.guard.write(ours, w.record.Volume); err != nil {
			return err
		}
		return s.reload(ctx)
	})
	if err != nil && !w.unmended && ctx.Err() == nil {
		w.host.options.Log.Warn("cannot guard the policy's units again, and will keep trying", "policy", w.Policy, "error", err)
	}
	w.unmended = err != nil
}

func cgroupOf(pid uint32) string {
	path, _ := cgroup.Of(int(pid))
	return strings.TrimSuffix(path, " (deleted)")
}

// update makes a change, and reports the condition.
func (w *watch) update(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
	now, detail := w.units, w.detail
	for _, p := range w.probes {
		switch {
		case now == agent.Exited:
		case p.state == probe.Unhealthy:
			now, detail = agent.Unhealthy, p.cause
		case p.state == probe.Starting && now == agent.Ready:
			now = agent.Unready
		}
	}
	w.report(now, detail)
}

func (r *run) target() probe.Target {
	return probe.Target{
		Addresses: func(port int) ([]string, error) { return r.Addresses("", port) },
		Listens: func(port int) (bool, error) {
			_, err := r.Addresses("", port)
			if errors.Is(err, syscall.ECONNREFUSED) {
				return false, nil
			}
			return err == nil, err
		},
		Exec: func(ctx context.Context, argv []string) (probe.Verdict, error) {
			if err := hook.RunQuiet(ctx, "the command", argv); err != nil {
				return probe.Fail, err
			}
			return probe.Pass, nil
		},
	}
}
