package deadline

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/incumbent-ha/incumbent/gate/cgroup"
	"github.com/incumbent-ha/incumbent/lease"
)

const recordVersion = 1

// Record tells the watchdog what to kill. When to kill is in the [Map].
type Record struct {
	Version  int        `json:"version"`
	Cgroup   cgroup.Dir `json:"cgroup"`
	CgroupID uint64     `json:"cgroupId,string"`
	// Adopted is set when the cgroup is a container's own. It is then its
	// runtime's to pause and to remove.
	Adopted    bool       `json:"adopted,omitempty"`
	Containers Containers `json:"containers,omitzero"`
	// PrestartUntil is on the kernel's clock. Before it, what waits in the closed
	// cgroup of a zeroed lease is the runtime setting up a start.
	PrestartUntil uint64 `json:"stagedUntil,omitempty,string"`
}

// Containers names a placement's containers as containerd knows them. Docker's
// are in the namespace "moby" of the containerd that dockerd uses.
type Containers struct {
	// Address is the path of containerd's socket.
	Address   string   `json:"address"`
	Namespace string   `json:"namespace"`
	IDs       []string `json:"ids"`
}

func (r Record) check() error {
	switch c := r.Containers; {
	case !filepath.IsAbs(string(r.Cgroup)) || r.CgroupID == 0:
		return errors.New("it names no cgroup")
	case len(c.IDs) > 0 && (!filepath.IsAbs(c.Address) || c.Namespace == ""):
		return errors.New("it names containers without the path of containerd's socket and a namespace")
	}
	return nil
}

// WriteRecord replaces a placement's record.
func WriteRecord(paths Paths, policy string, r Record) error {
	r.Version = recordVersion
	if err := r.check(); err != nil {
		return fmt.Errorf("record of %s: %w", policy, err)
	}
	return writeJSON(paths.RecordFile(policy), r)
}

// ReadRecord reads a placement's record. The error is fs.ErrNotExist if it has none.
func ReadRecord(paths Paths, policy string) (Record, error) {
	text, err := os.ReadFile(paths.RecordFile(policy))
	if err != nil {
		return Record{}, err
	}
	r, err := parseRecord(text)
	if err != nil {
		return Record{}, fmt.Errorf("read %s: %w", paths.RecordFile(policy), err)
	}
	return r, nil
}

func parseRecord(text []byte) (r Record, err error) {
	if err := decode(text, recordVersion, &r); err != nil {
		return r, err
	}
	return r, r.check()
}

// Prestarted reports whether a start is being set up, and the cgroup is closed as it must be for that.
func (r Record) Prestarted(clock Clock, now lease.Time) bool {
	if now >= clock.FromKernel(r.PrestartUntil) {
		return false
	}
	open, err := r.Cgroup.IsOpen()
	return err == nil && !open
}

// Shut kills the placement's processes and leaves its cgroup closed, so that a
// late start runs no instruction. Limiting the cgroup's descendants would not
// do: on a hybrid host, runc starts a container outside a cgroup2 directory
// that it fails to make.
func (r Record) Shut() error {
	if r.Adopted {
		// A runtime takes a container in a closed cgroup for paused, and will not clean up after it.
		return r.Cgroup.Kill()
	}
	// The first kill keeps a crash here from leaving a copy stopped but alive.
	return errors.Join(r.Cgroup.Kill(), r.Cgroup.Close(), r.Cgroup.Kill())
}
