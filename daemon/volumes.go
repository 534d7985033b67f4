package daemon

import (
	"context"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/agent"
	"github.com/incumbent-ha/incumbent/daemon/volume"
	"github.com/incumbent-ha/incumbent/daemon/volume/drbd"
	"github.com/incumbent-ha/incumbent/daemon/volume/intake"
	"github.com/incumbent-ha/incumbent/daemon/volume/tunnel"
	"github.com/incumbent-ha/incumbent/daemon/workload/containers"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/loops"
	"github.com/incumbent-ha/incumbent/lease"
)

const (
	// diskTimeout has room for the check of a large file system. An attach has the policy's own limit.
	diskTimeout = 6 * time.Hour
	// fillTimeout is far off, since a copy that is cut short begins again.
	fillTimeout = 30 * 24 * time.Hour
	// detachTimeout bounds what a release waits for and the next holder can do without.
	detachTimeout = 30 * time.Second
	// confirmPoll is how often an attach looks whether its round has been won.
	confirmPoll = 5 * time.Millisecond
)

func (r *runner) openDisks() {
	n := r.node
	r.tunnel = tunnel.New(n.self.Node, n.settings().Ports.Mirror)
	r.mirrors = n.openMirrors(r.tunnel)
	r.disks = volume.New(volume.Options{Dir: volume.DirFor(n.daemon.Paths.Run), Node: n.config.Name, GCE: n.settings().GCE, Mirrors: r.mirrors, Log: n.log})
	r.diskTasks = map[string][]task{}
}

// recoverDisks marks the placements whose disks the last daemon left attached.
func (r *runner) recoverDisks(found map[string]agent.Found) {
	policies, err := r.disks.Recover()
	r.node.problems.set(api.CodeDiskFailed, wrap("some volumes cannot be taken up again", err))
	for _, policy := range policies {
		f := found[policy]
		f.Policy, f.Disk, f.Mounted = policy, true, r.disks.Mounted(policy)
		found[policy] = f
	}
}

// doDisk begins a command for a volume.
func (r *runner) doDisk(cmd agent.Command) error {
	policy := cmd.Policy
	switch cmd.Op {
	case agent.OpAttach:
		if err := r.arm(cmd); err != nil {
			return err
		}
		p, n := &cmd.Manifest.Policy, r.node
		attachment := volume.Attachment{
			Policy: policy, Volume: *p.Volume, Token: uint64(cmd.Lease.Token),
			Previous: n.nodeName(cmd.Previous), Instance: p.Instances[n.config.Name], User: p.User,
			Filesystem: cmd.Manifest.Data.Filesystem,
		}
		confirm := func(ctx context.Context) error { return r.confirmLease(ctx, cmd) }
		r.addDiskTask(r.begin(cmd, diskTimeout, func(ctx context.Context) error { return r.disks.Attach(ctx, attachment, confirm) }))
	case agent.OpMount:
		r.addDiskTask(r.begin(cmd, diskTimeout, func(ctx context.Context) error { return r.disks.Mount(ctx, policy, cmd.Manifest.Data.Filesystem) }))
	case agent.OpFill:
		r.addDiskTask(r.begin(cmd, fillTimeout, func(ctx context.Context) error { return r.fill(ctx, cmd.Manifest) }))
	case agent.OpWatchDisk:
		ctx, cancel := context.WithCancel(r.node.daemon.life)
		r.addDiskTask(task{cmd, cancel})
		go r.disks.Watch(ctx, policy, func(c volume.Condition, detail string) { r.tellOfDisk(cmd, c, detail) })
	case agent.OpDiscard:
		r.disks.Discard(policy)
	case agent.OpUnmount:
		r.begin(cmd, diskTimeout, func(ctx context.Context) error {
			go r.disks.FollowBacklog(ctx, policy, cmd.Manifest.Lease.Pace().Term/4, func() {
				r.node.loop.ask(func(now lease.Now) { r.node.loop.agent.Flushing(now, policy, cmd.Copy) })
			})
			if err := r.disks.Loss(policy); err != nil {
				r.tellOfDisk(cmd, volume.Lost, err.Error())
			}
			return r.disks.Unmount(policy)
		})
	default:
		r.begin(cmd, detachTimeout, func(ctx context.Context) error { return r.disks.Detach(ctx, policy) })
	}
	return nil
}

// fill does a manifest's intake. If it has none, it readies the volume for the manifest's copy.
func (r *runner) fill(ctx context.Context, m *cluster.Manifest) error {
	n, policy, in := r.node, m.Policy.Name, m.Data.Intake
	if in == nil {
		folders, err := containers.Folders(m)
		if err != nil {
			return err
		}
		if err := r.disks.Release(ctx, policy, m.Data.Filesystem, folders); err != nil || m.Policy.HostPath() == "" {
			return err
		}
		return r.disks.Expose(policy, m.Policy.HostPath())
	}
	return r.disks.Fill(ctx, policy, m.Data.Filesystem, intake.Job{
		Intake: *in, Node: n.self.Node, Cluster: string(n.docs.Snapshot().Chain.Cluster()),
		Log: n.log.With("policy", policy), Look: r.containers.Look,
		Image: func(ctx context.Context, place api.Place, scratch string, use func(string) error) error {
			if m.Policy.HasContainers() {
				return r.containers.ImageContent(ctx, m, place, scratch, use)
			}
			// Units have no image. Their folder was empty at the apply, and has the owner that they need.
			found, err := r.containers.Look(ctx, place.Kind, place.Source)
			if err != nil || !found.Exists {
				return err
			}
			return use(found.Path)
		},
	})
}

// confirmLease is the [volume.Confirm] of an attach. The answer comes from the
// loop, so a daemon whose loop stands still takes no disk.
func (r *runner) confirmLease(ctx context.Context, cmd agent.Command) error {
	l, since := r.node.loop, readClocks().Boot
	for !l.holds(ctx, func(now lease.Now) bool { return l.agent.Confirmed(now, cmd.Policy, cmd.Copy, since) }) {
		if !loops.Sleep(ctx, confirmPoll) {
			return context.Cause(ctx)
		}
	}
	return nil
}

func (r *runner) addDiskTask(t task) { r.diskTasks[t.Policy] = append(r.diskTasks[t.Policy], t) }

// leaveDisk cuts short the attach, mount, fill or watch of a copy that is being sealed.
func (r *runner) leaveDisk(policy string) {
	for _, t := range r.diskTasks[policy] {
		t.cancel()
	}
	delete(r.diskTasks, policy)
}

var diskNews = map[volume.Condition]agent.DiskNews{
	volume.Writable: agent.DiskWritable, volume.Failing: agent.DiskFailing,
	volume.Full: agent.DiskFull, volume.Filled: agent.DiskFilled, volume.Lost: agent.DiskLost,
}

func (r *runner) tellOfDisk(cmd agent.Command, c volume.Condition, detail string) {
	n := r.node
	if c != volume.Writable {
		n.log.Warn("the disk has failed a check", "policy", cmd.Policy, "detail", detail)
	}
	n.loop.post(func(now lease.Now) { n.loop.agent.ObserveDisk(now, cmd.Policy, cmd.Copy, diskNews[c], detail) })
}

// addGrowth keeps a holder from reporting room that its copy cannot use yet.
func addGrowth(m *cluster.MirrorReport, g volume.Growth) {
	if m == nil || !m.Primary {
		return
	}
	if g.Size > 0 {
		m.Size = min(m.Size, g.Size+drbd.Reserved)
	}
	if g.Err != nil && m.Problem == nil {
		m.Problem = &api.Reason{Code: api.CodeMirrorFailed, Message: "cannot grow the file system to the size of the mirror: " + g.Err.Error()}
	}
}
