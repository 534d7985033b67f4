package deadline

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/incumbent-ha/incumbent/internal/kernel"
	"github.com/incumbent-ha/incumbent/lease"
)

const (
	// Beat is the longest time between two heartbeats.
	Beat = 500 * time.Millisecond
	// Silence is the age at which a heartbeat counts as gone. A watchdog that
	// stalls for 8 s stays well inside it.
	Silence = 10 * time.Second

	heartbeatVersion = 1
)

type heartbeat struct {
	Version  int        `json:"version"`
	At       uint64     `json:"at,string"`
	Release  string     `json:"release"`
	Problems []string   `json:"problems,omitempty"`
	Reset    ResetState `json:"reset,omitzero"`
	PID      int        `json:"pid"`
}

// Watchdog is what the last heartbeat says about the watchdog.
type Watchdog struct {
	// At is the time of the heartbeat on CLOCK_BOOTTIME, or zero if there is none.
	At  lease.Time
	Age time.Duration
	// Version is the watchdog's release.
	Version string
	// Healthy is true while the heartbeat is younger than Silence and reports
	// no problem. Otherwise Why gives the cause.
	Healthy bool
	Why     string
	Reset   ResetState
	// PID tells two watchdogs apart while one replaces the other.
	PID int
}

func (p Paths) heartbeatFile() string { return filepath.Join(p.Run, "watchdog.json") }

// WriteHeartbeat says that every deadline was checked at the given time, and
// what could not be enforced.
func WriteHeartbeat(paths Paths, clock Clock, at lease.Time, release string, problems []string, reset ResetState) error {
	return writeJSON(paths.heartbeatFile(), heartbeat{heartbeatVersion, clock.ToKernel(at), release, problems, reset, os.Getpid()})
}

// ReadHeartbeat costs one small read from tmpfs.
func ReadHeartbeat(paths Paths, clock Clock, now lease.Time) Watchdog {
	var beat heartbeat
	text, err := kernel.ReadFile(paths.heartbeatFile())
	if errors.Is(err, fs.ErrNotExist) {
		return Watchdog{Why: "the watchdog has not run since boot: start incumbent-watchdog.service"}
	} else if err == nil {
		err = decode(text, heartbeatVersion, &beat)
	}
	if err != nil {
		return Watchdog{Why: fmt.Sprintf("cannot read the watchdog's heartbeat %s: %v", paths.heartbeatFile(), err)}
	}
	w := Watchdog{At: clock.FromKernel(beat.At), Version: beat.Release, Reset: beat.Reset, PID: beat.PID}
	w.Age = max(0, now.Sub(w.At))
	switch {
	case w.Age >= Silence:
		w.Why = fmt.Sprintf("the watchdog has been silent for %v or more: restart incumbent-watchdog.service", Silence)
	case len(beat.Problems) > 0:
		w.Why = "the watchdog cannot enforce " + strings.Join(beat.Problems, "; ")
	default:
		w.Healthy = true
	}
	return w
}
