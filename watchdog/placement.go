package watchdog

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/incumbent-ha/incumbent/gate/address"
	"github.com/incumbent-ha/incumbent/gate/deadline"
	"github.com/incumbent-ha/incumbent/lease"
)

const (
	// soonestSweep is the least wait before a lapsed placement is looked at again.
	soonestSweep = 10 * time.Millisecond
	// idleSweep is how often containerd is asked about a standby whose cgroup is empty.
	idleSweep = 10 * time.Second
	// stuckAfter is how long a killed copy may take to exit before that is logged.
	stuckAfter = 5 * time.Second
)

// placement is one fence as the watchdog knows it. It keeps the last record and
// lease that it could read, so damage to the files ends no enforcement.
type placement struct {
	*watchdog
	policy string

	record     deadline.Record
	recordFile fs.FileInfo
	lease      *deadline.Map
	leaseFile  fs.FileInfo

	// due is when to look next, unless a scan comes first. It is never after a live lease's deadline.
	due lease.Time
	// askAt is when to ask containerd next while the lease is closed.
	askAt  lease.Time
	asking atomic.Bool
	// killedAt is the first kill since the cgroup was last seen empty.
	killedAt lease.Time
	// stuck is true once it is logged that the copy has outlived that kill.
	stuck bool

	// troubled is true if the last scan met an error, and problem is set only if the last two did.
	troubled bool
	problem  string
}

// refresh rereads the record and reopens the lease where their files have changed.
func (p *placement) refresh() error {
	recordErr, leaseErr := p.refreshRecord(), p.refreshLease()
	if errors.Is(recordErr, fs.ErrNotExist) && !p.armed() && !p.populated() {
		return nil // the daemon is making or removing this fence
	}
	if err := errors.Join(recordErr, leaseErr); err != nil {
		return err
	}
	if !p.armed() {
		return nil
	}
	if id, err := p.record.Cgroup.ID(); err == nil && id != p.record.CgroupID && p.populated() {
		return fmt.Errorf("cgroup %s was made anew, and its copy runs with no gate", p.record.Cgroup)
	}
	return nil
}

func (p *placement) refreshRecord() error {
	file, err := os.Stat(p.Paths.RecordFile(p.policy))
	if err != nil || unchanged(p.recordFile, file) {
		return err
	}
	record, err := deadline.ReadRecord(p.Paths, p.policy)
	if err != nil {
		return err
	}
	if err := record.Cgroup.CheckKillable(); err != nil {
		return err
	}
	p.record, p.recordFile, p.askAt = record, file, 0
	return nil
}

func (p *placement) refreshLease() error {
	file, err := os.Stat(p.Paths.LeaseFile(p.policy))
	if err != nil || unchanged(p.leaseFile, file) {
		return err
	}
	m, err := deadline.OpenMap(p.Paths, p.clock, p.policy)
	if err != nil {
		return err
	}
	p.close()
	p.lease, p.leaseFile = m, file
	return nil
}

func unchanged(old, now fs.FileInfo) bool {
	return old != nil && os.SameFile(old, now) && old.ModTime().Equal(now.ModTime())
}

// armed says whether there is a deadline still to come.
func (p *placement) armed() bool {
	if p.lease == nil {
		return false
	}
	l, err := p.lease.Read()
	return err == nil && l.Live(deadline.Now()) && l.Deadline != lease.Forever
}

func (p *placement) populated() bool {
	if p.record.Cgroup == "" {
		return false
	}
	populated, _ := p.record.Cgroup.Populated()
	return populated
}

// note reports an error that two scans in a row have met. One scan can catch
// the daemon between two files, and an unhealthy watchdog costs the node its slots.
func (p *placement) note(err error) {
	problem := ""
	if err != nil && p.troubled {
		problem = strings.ReplaceAll(err.Error(), "\n", ", ")
	}
	if problem != "" && problem != p.problem {
		p.Log.Error("cannot enforce a deadline", "policy", p.policy, "error", problem)
	}
	p.troubled, p.problem = err != nil, problem
}

// enforce kills the copy if its lease is over, and sets due.
func (p *placement) enforce() error {
	p.due = lease.Forever
	if p.lease == nil || p.record.Cgroup == "" {
		return nil
	}
	// The clock is read first, so a stall between the two can only spare a copy.
	now := deadline.Now()
	l, err := p.lease.Read()
	if err != nil {
		return err
	}
	if l.Live(now) {
		p.due, p.askAt, p.killedAt, p.stuck = l.Deadline, 0, 0, false
		return nil
	}
	spared := l.Deadline == 0 && // A lease that lapsed and was never sealed has a real copy.
		p.killedAt == 0 && // A copy that outlives its kill must go on counting towards the reset.
		p.record.Prestarted(p.clock, now) // What waits is expected, and runs no instruction.
	if spared {
		return nil
	}
	populated, readErr := p.record.Cgroup.Populated()
	mayRun := l.Deadline != 0 || // The daemon has not sealed it.
		populated || // The kill through the cgroup may fail.
		readErr != nil || // The cgroup cannot say.
		now >= p.askAt // A runtime may have started a container outside the cgroup.
	if mayRun {
		p.askAt = now.Add(idleSweep)
		p.killThroughContainerd()
	}
	if l.Deadline != 0 {
		p.due = now.Add(max(soonestSweep, now.Sub(l.Deadline)/2))
	}
	if !populated && readErr == nil {
		p.killedAt, p.stuck = 0, false
		if p.record.Adopted {
			return nil // Its cgroup is never closed.
		}
		// An empty cgroup that is open must still be closed to a late start.
		if open, err := p.record.Cgroup.IsOpen(); err != nil || !open {
			return err
		}
	}
	return errors.Join(readErr, p.killThroughCgroup(now, populated))
}

func (p *placement) killThroughCgroup(now lease.Time, populated bool) error {
	// With no lock the kill may hit a new copy; with no kill, two copies run.
	killing, lockErr := deadline.BeginKill(p.Paths, p.policy)
	if lockErr == nil {
		defer killing.Close()
	}
	// The fence may have been removed and made again since the last scan.
	leaseErr := p.refreshLease()
	l, err := p.lease.Read()
	if err != nil || l.Live(now) {
		p.due = now.Add(soonestSweep)
		return err
	}
	err = errors.Join(lockErr, leaseErr, p.record.Shut())
	switch {
	case !populated:
	case p.killedAt == 0:
		p.killedAt = now
		p.Log.Warn("killed a copy that has no lease", "policy", p.policy, "through", "cgroup", "token", uint64(l.Token))
	case !p.stuck && now.Sub(p.killedAt) > stuckAfter:
		p.stuck = true
		p.Log.Error("a killed copy does not exit; its gate is closed", "policy", p.policy, "cgroup", p.record.Cgroup)
	}
	return err
}

// dropIfDead removes a fence that has no copy and no deadline still to come.
func (p *placement) dropIfDead(now lease.Time) error {
	needed := p.troubled || // What a record that cannot be read confines is not known.
		p.armed() || // A start may still land under that lease.
		p.populated() // Without its gate the copy would be heard again.
	if needed {
		return nil
	}
	if err := address.Remove(p.Paths, p.policy); err != nil {
		return err
	}
	if p.record.Cgroup != "" && !p.record.Adopted {
		if err := p.record.Cgroup.Remove(); err != nil {
			return err
		}
	}
	p.Log.Info("dropping the fence of a dead copy", "policy", p.policy, "noDaemonFor", now.Sub(p.attended).Round(time.Second))
	return p.Paths.Forget(p.policy)
}

func (p *placement) close() {
	if p.lease != nil {
		p.lease.Close()
	}
}
