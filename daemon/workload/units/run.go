package units

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/agent"
	"github.com/incumbent-ha/incumbent/daemon/workload"
	"github.com/incumbent-ha/incumbent/lease"
)

// stampDir has a file for each persistent timer, whose time is that of its last run.
const stampDir = "/var/lib/systemd/timers"

// run is one copy.
type run struct {
	*group
	record *record
	exit   atomic.Pointer[api.Exit]
}

// Exit implements [workload.Exiter].
func (r *run) Exit(context.Context) *api.Exit { return r.exit.Load() }

// Prestart does nothing: systemd would wait, with all else, for a socket that is opened in a closed cgroup.
func (*run) Prestart(lease.Time) (<-chan struct{}, error) { return nil, nil }

func (*run) Resume() error { return nil }

func (*run) Address(string) (netip.Addr, error) { return netip.AddrFrom4([4]byte{127, 0, 0, 1}), nil }

func (r *run) Start(ctx context.Context) error {
	var all set
	err := r.withoutCopy(ctx, func(s *systemd) (err error) {
		if all, err = r.ready(ctx, s); err != nil {
			return err
		}
		return r.startAnchor(ctx, s)
	})
	if err != nil {
		return fmt.Errorf("%w; %w", err, agent.ErrNothingStarted)
	}
	// This may take long, and needs no turn: a guard whose anchor runs is left alone.
	return withSystemd(ctx, func(s *systemd) error { return r.startUnits(ctx, s, all) })
}

// ready sees that nothing has changed since the placement was prepared.
func (r *run) ready(ctx context.Context, s *systemd) (set, error) {
	all, err := s.expand(ctx, r.record.Listed)
	if err != nil {
		return nil, err
	}
	if at := r.record.Volume; at != "" && !r.guard.hasVolume(at) {
		return nil, fmt.Errorf("the volume is not mounted on %s", at)
	}
	if err := r.check(all, r.record.Volume); err != nil {
		return nil, err
	}
	for _, u := range all {
		if u.calendar {
			err = errors.Join(err, stamp(u.name))
		}
	}
	return all, errors.Join(err, r.writeToken())
}

// stamp has a calendar timer count from now. It would otherwise catch up on runs that other hosts have made:
// those since its last stamp or, with Persistent= off in some releases of systemd, since it last started here.
func stamp(timer string) error {
	file, now := filepath.Join(stampDir, "stamp-"+timer), time.Now()
	return cmp.Or(os.MkdirAll(stampDir, 0o755), os.WriteFile(file, nil, 0o644), os.Chtimes(file, now, now))
}

// startAnchor meets the anchor's condition for just one start. The ticket leads to
// this process, so one that a crash leaves behind lets nothing start.
func (r *run) startAnchor(ctx context.Context, s *systemd) error {
	ticket, anchor := r.File(ticketFile), r.guard.anchor()
	if err := os.Symlink(fmt.Sprintf("/proc/%d", os.Getpid()), ticket); err != nil {
		return err
	}
	failed, err := s.run(ctx, s.StartUnitContext, []string{anchor})
	if len(failed) > 0 {
		err = fmt.Errorf("%s did not start; see `systemctl status %[1]s`", anchor)
	}
	return errors.Join(err, os.Remove(ticket))
}

func (r *run) startUnits(ctx context.Context, s *systemd, all set) error {
	failed, err := s.run(ctx, s.StartUnitContext, triggersFirst(all.names(all.starts)))
	if err != nil {
		return err
	}
	// A start that was skipped counts as done.
	if all, err = s.expand(ctx, r.record.Listed); err != nil {
		return err
	}
	var causes []string
	for _, u := range all {
		if slices.Contains(failed, u.name) || (all.lasts(u) && !u.runs()) {
			causes = append(causes, u.ending())
		}
	}
	if len(causes) > 0 {
		r.exit.Store(all.exit())
		return errors.New(strings.Join(causes, "; "))
	}
	return nil
}

// Terminate also stops the units that a new version of the policy adds. They may be running here, and the next holder starts them.
func (r *run) Terminate(ctx context.Context) error {
	var added []string
	if p, candidate := r.host.options.Wanted(r.Policy); candidate {
		added = slices.DeleteFunc(p.Unit.Values(), func(name string) bool { return slices.Contains(r.record.All, name) })
	}
	return withSystemd(ctx, func(s *systemd) error {
		more, err := s.expand(ctx, added)
		return errors.Join(err, s.terminate(ctx, slices.Concat(r.record.All, more.guardable(r.guard.anchor()).names(nil))))
	})
}

// Terminate is for a copy that no placement has. It stops the units that a policy guards, and waits for that.
func Terminate(ctx context.Context, f workload.Files) error {
	names, err := guard{f, unitDir}.units()
	if err != nil {
		return err
	}
	return withSystemd(ctx, func(s *systemd) error { return s.terminate(ctx, names) })
}
