package daemon

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/volume"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/loops"
)

const (
	// A check that fails is repeated after firstRecheck, doubling up to its interval.
	firstRecheck      = time.Second
	hostDiskInterval  = 5 * time.Second
	cloudDiskInterval = 30 * time.Second
	diskLookTimeout   = 30 * time.Second
	// silenceAllowed is how long the last answer stands while the storage gives no new one.
	silenceAllowed = time.Minute
	// After a burst, a node looks at the cloud once in cloudSpacing, however many
	// policies it has. The checks must leave the project's quota to the takeovers.
	cloudSpacing = 2 * time.Second
	cloudBurst   = 10
)

// diskCheckKey names the check of a policy's volume or, with a standby, of the power switch of that host.
type diskCheckKey struct{ policy, standby string }

// diskCheck looks again and again, on a goroutine of its own.
type diskCheck struct {
	diskCheckKey
	// subject is all that look depends on. If it changes, the check begins anew.
	subject any
	cloud   bool
	// look returns false if the storage did not answer.
	look func(context.Context) (cluster.Lacks, bool)

	// These belong to checkDisksAndPower.
	lacks cluster.Lacks
	end   context.CancelFunc
}

type diskFinding struct {
	check *diskCheck
	lacks cluster.Lacks
}

// checkDisksAndPower keeps a check running for each volume that the node may come to
// attach, and for each cold standby that it may have to start. It alone tells their
// results, so a check that has been ended has no last word.
func (n *node) checkDisksAndPower(ctx context.Context) {
	running, found, quota := map[diskCheckKey]*diskCheck{}, make(chan diskFinding), new(cloudQuota)
	tell := func(c *diskCheck, lacks cluster.Lacks) {
		if c.lacks = lacks; c.standby == "" {
			n.setDiskLacks(c.policy, lacks)
		} else {
			n.problems.set(api.CodePowerFailed, powerProblem(running))
		}
	}
	for ctx.Err() == nil {
		snapshot := n.docs.Snapshot()
		wanted := n.wantedDiskChecks(snapshot.Manifests)
		for key, c := range running {
			if next := wanted[key]; next != nil && reflect.DeepEqual(next.subject, c.subject) {
				delete(wanted, key)
				continue
			}
			c.end()
			if wanted[key] == nil {
				delete(running, key)
				tell(c, nil)
			}
		}
		maps.Copy(running, wanted)
		for _, c := range wanted {
			tell(c, c.lacks)
			c.start(ctx, quota, found)
		}
		for current := true; current; {
			select {
			case f := <-found:
				if running[f.check.diskCheckKey] == f.check {
					tell(f.check, f.lacks)
				}
			case <-snapshot.Replaced():
				current = false
			case <-ctx.Done():
				return
			}
		}
	}
}

func (n *node) wantedDiskChecks(manifests map[string]*cluster.Manifest) map[diskCheckKey]*diskCheck {
	wanted := map[diskCheckKey]*diskCheck{}
	for _, m := range manifests {
		for _, c := range slices.Concat(n.volumeChecks(m), n.powerChecks(m)) {
			wanted[c.diskCheckKey] = c
		}
	}
	return wanted
}

// volumeChecks has the check of a policy's volume, if the node is to make one.
func (n *node) volumeChecks(m *cluster.Manifest) []*diskCheck {
	v, instance := m.Policy.Volume, m.Policy.Instances[n.config.Name]
	if v == nil || n.runner == nil || !n.isCandidate(m) {
		return nil
	}
	c := &diskCheck{diskCheckKey: diskCheckKey{policy: m.Policy.Name}, subject: []any{v, instance}, cloud: v.Driver == api.DriverGCE}
	c.look = func(ctx context.Context) (cluster.Lacks, bool) {
		return volume.Check(ctx, v, n.settings().GCE, instance)
	}
	if c.cloud {
		c.lacks = unchecked("Compute Engine has not yet answered this host's check of the disk")
	}
	return []*diskCheck{c}
}

// setDiskLacks adds the new lacks before it ends the old, so that the node never seems fit in between.
func (n *node) setDiskLacks(policy string, lacks cluster.Lacks) {
	for _, l := range lacks {
		n.setLack(policy, l.Code, l.Severity, errors.New(l.Message))
	}
	for _, code := range []api.Code{api.CodeDiskRefused, api.CodeDiskUnchecked, api.CodeDiskDegraded} {
		if !slices.ContainsFunc(lacks, func(l cluster.Lack) bool { return l.Code == code }) {
			n.setLack(policy, code, 0, nil)
		}
	}
}

func (c *diskCheck) start(ctx context.Context, quota *cloudQuota, found chan<- diskFinding) {
	ctx, c.end = context.WithCancel(ctx)
	go c.run(ctx, quota, found)
}

func (c *diskCheck) run(ctx context.Context, quota *cloudQuota, found chan<- diskFinding) {
	pace := diskPace{interval: hostDiskInterval}
	if c.cloud {
		pace.interval = cloudDiskInterval
	}
	send := func(lacks cluster.Lacks) {
		select {
		case found <- diskFinding{c, lacks}:
		case <-ctx.Done():
		}
	}
	for !c.cloud || loops.Sleep(ctx, quota.take(time.Now())) {
		lacks, complete := c.lookOnce(ctx, func() { send(unchecked("the check hangs; see this host's disks and mounts")) })
		counts, wait := pace.after(time.Now(), lacks, complete)
		if counts {
			send(lacks)
		}
		select {
		case <-loops.Next(wait):
		case <-ctx.Done():
			return
		}
	}
}

// lookOnce calls hangs if the look is held up in the kernel, and waits on.
func (c *diskCheck) lookOnce(ctx context.Context, hangs func()) (lacks cluster.Lacks, complete bool) {
	ctx, cancel := context.WithTimeout(ctx, diskLookTimeout)
	defer cancel()
	told := make(chan struct{})
	late := time.AfterFunc(silenceAllowed, func() {
		hangs()
		close(told)
	})
	if lacks, complete = c.look(ctx); !late.Stop() {
		<-told // The look's own result must come after.
	}
	return lacks, complete
}

func unchecked(message string) cluster.Lacks {
	return cluster.Lacks{{Code: api.CodeDiskUnchecked, Severity: cluster.Doubtful, Message: message}}
}

// diskPace decides whether a look counts, and when the next is due.
type diskPace struct {
	interval, wait time.Duration
	// answered is true once a look was complete. silent is since when none has been, or zero.
	answered bool
	silent   time.Time
}

func (p *diskPace) after(now time.Time, lacks cluster.Lacks, complete bool) (counts bool, wait time.Duration) {
	if complete {
		p.answered, p.silent = true, time.Time{}
	} else if p.silent.IsZero() {
		p.silent = now
	}
	counts = complete ||
		!p.answered || // There is nothing better to go by.
		lacks.Worst().Severity >= cluster.Blocking || // That much is certain.
		now.Sub(p.silent) >= silenceAllowed // A lost call is no cause for alarm, but an old answer proves nothing.
	if len(lacks) == 0 {
		p.wait = 0
		return counts, p.interval
	}
	p.wait = min(max(2*p.wait, firstRecheck), p.interval)
	return counts, p.wait
}

// cloudQuota spaces out the looks of all of a node's checks.
type cloudQuota struct {
	mu   sync.Mutex
	last time.Time
}

// take returns how long a look must wait for its turn.
func (q *cloudQuota) take(now time.Time) time.Duration {
	q.mu.Lock()
	defer q.mu.Unlock()
	if full := now.Add(-cloudBurst * cloudSpacing); q.last.Before(full) {
		q.last = full
	}
	q.last = q.last.Add(cloudSpacing)
	return max(0, q.last.Sub(now))
}
