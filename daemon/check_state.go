package daemon

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/state"
	"github.com/incumbent-ha/incumbent/daemon/workload/runtimes"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/durable"
)

const (
	diskInterval = time.Second
	// diskPatience is how many intervals a look may take. They are counted and not
	// timed, so that a host that was paused does not blame its disk.
	diskPatience = 2
	// looksPerWrite paces the trial saves of a disk that seems well.
	looksPerWrite = 30
)

var errDiskHung = errors.New("does not answer")

// diskLook is what one look at the state disk found.
type diskLook struct {
	// shortage is [state.Space.Shortage].
	shortage string
	// unsaved is why a vote cannot be saved.
	unsaved error
	// behind is true if the documents could not be saved.
	behind bool
}

func (l diskLook) well() bool { return l.shortage == "" && l.unsaved == nil }

// checkStateDisk says whether the node could save a vote, and whether its disks have room.
func (n *node) checkStateDisk(ctx context.Context) {
	var (
		last      diskLook
		looks     int
		elsewhere atomic.Value
	)
	if n.runner != nil {
		go n.checkRuntimeDisks(ctx, &elsewhere)
	}
	tell := func(look diskLook) {
		if look.well() && !last.well() {
			go n.docs.KeepSpare()
			go n.reopenController(ctx)
		}
		last = look
		other, _ := elsewhere.Load().(string)
		full, unsaved := look.explain(n.daemon.StateDir, other)
		severity := cluster.Blocking
		if errors.Is(look.unsaved, errDiskHung) {
			severity = cluster.Doubtful // It may only be busy, and the other voters can elect this node.
		}
		n.setDiskFault(api.CodeSaveFailed, severity, unsaved)
		n.setDiskFault(api.CodeStateDiskFull, cluster.Doubtful, full)
	}
	every(ctx, diskInterval, func() {
		// The first look writes, which makes the reserve of a file that has none.
		before, write := last, looks%looksPerWrite == 0
		looks++
		awaitLook(ctx, func() diskLook { return n.lookAtDisk(ctx, before, write) }, tell)
	})
}

// awaitLook returns once the look has ended. One that is late only shows that the disk hangs.
func awaitLook(ctx context.Context, look func() diskLook, tell func(diskLook)) {
	found := make(chan diskLook, 1)
	go func() { found <- look() }()
	for waited := 0; ; {
		select {
		case <-ctx.Done():
			return
		case l := <-found:
			if waited < diskPatience && ctx.Err() == nil {
				tell(l)
			}
			return
		case <-time.After(diskInterval):
			if waited++; waited == diskPatience {
				tell(diskLook{unsaved: errDiskHung})
			}
		}
	}
}

// lookAtDisk lets only a save of the real grants decide whether votes can be saved.
// The cheap signs say when to try one.
func (n *node) lookAtDisk(ctx context.Context, last diskLook, write bool) diskLook {
	dir := n.daemon.StateDir
	space, err := state.SpaceOf(dir)
	look := diskLook{shortage: space.Shortage(last.shortage != ""), behind: n.docs.Failed()}
	write = write ||
		!last.well() || // Only a save shows that it is over.
		look.shortage != "" || // The reserve may be missing, or the file system may copy on write.
		space.ReadOnly ||
		err != nil ||
		state.Touch(dir) != nil
	look.unsaved = n.grants.Check(ctx, write)
	return look
}

// explain returns the two faults as users read them. other is the shortage of another disk.
func (l diskLook) explain(dir, other string) (full, unsaved error) {
	if l.unsaved != nil {
		fault, remedy := "fails ("+l.unsaved.Error()+")", "repair it"
		switch errno, isErrno := errors.AsType[syscall.Errno](l.unsaved); {
		case errors.Is(l.unsaved, errDiskHung):
			fault, remedy = errDiskHung.Error(), "find what has stalled it"
		case durable.Full(l.unsaved):
			fault, remedy = "is full", "free some room there"
		case errno == syscall.EROFS:
			fault, remedy = "is read-only", "repair it and mount it for writing"
		case isErrno:
			fault = "fails (" + errno.Error() + ")"
		}
		unsaved = fmt.Errorf("the disk of %s %s, so the node cannot save a vote and grants no new lease; %s", dir, fault, remedy)
	} else if l.shortage != "" {
		cost := "the node still votes, but a copy may not start"
		if l.behind {
			cost = "the node cannot save changes to policies, so commands do not reach it"
		}
		return fmt.Errorf("the disk of %s %s: %s; free some room there", dir, l.shortage, cost), nil
	}
	if other != "" {
		full = fmt.Errorf("%s, so a copy may not start; free some room there", other)
	}
	return full, unsaved
}

func (n *node) setDiskFault(code api.Code, severity cluster.Severity, err error) {
	n.problems.set(code, err)
	n.setLack("", code, severity, err)
}

// checkRuntimeDisks keeps in found the first shortage among the other folders in which
// a start makes files. It has a goroutine of its own, since a hang there costs no vote.
func (n *node) checkRuntimeDisks(ctx context.Context, found *atomic.Value) {
	dirs := []string{
		n.daemon.Paths.Run, runtimes.DataDir(n.daemon.StateDir),
		filepath.Dir(n.config.Socket()), filepath.Join("/var/lib", n.config.Runtime),
	}
	short := map[string]bool{}
	every(ctx, diskInterval, func() {
		first := ""
		for _, dir := range dirs {
			space, _ := state.SpaceOf(dir) // A folder that is not there lacks nothing.
			fault := space.Shortage(short[dir])
			if short[dir] = fault != ""; short[dir] && first == "" {
				first = fmt.Sprintf("the disk of %s %s", dir, fault)
			}
		}
		found.Store(first)
	})
}

// reopenController starts a controller that could not open its records while the disk was unwell.
func (n *node) reopenController(ctx context.Context) {
	n.daemon.enrolling.Lock()
	defer n.daemon.enrolling.Unlock()
	c := n.control.Load()
	if <-c.opened; c.seatID != 0 && c.seat == nil && ctx.Err() == nil {
		n.startControl(n.enrolled.Load())
	}
}
