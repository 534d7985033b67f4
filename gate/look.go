package gate

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/incumbent-ha/incumbent/gate/cgroup"
	"github.com/incumbent-ha/incumbent/gate/deadline"
	"github.com/incumbent-ha/incumbent/lease"
)

// containerIDLength is that of Docker's ids. Anything shorter could match another's cgroup.
const containerIDLength = 64

// Sight has those of a policy's cgroups in which something runs. The others are empty strings.
type Sight struct {
	// Own is [Parent], and Adopted is an adopted container's.
	Own, Adopted cgroup.Dir
}

// Empty reports whether nothing runs.
func (s Sight) Empty() bool { return s == Sight{} }

// Shared is where the daemon and the watchdog keep what they share.
func (p Paths) Shared() deadline.Paths {
	return deadline.Paths{Run: cmp.Or(p.Run, deadline.DefaultPaths.Run), Pins: cmp.Or(p.Pins, deadline.DefaultPaths.Pins)}
}

// answersFor reports whether a policy's cgroup is this daemon's. A machine has
// one cgroup of each name, so a second daemon, which needs a run directory of
// its own, must not take the first one's copies for strays.
func (p Paths) answersFor(policy string) bool {
	if p.Cgroup != "" || p.Shared().Run == deadline.DefaultPaths.Run {
		return true
	}
	_, err := os.Lstat(p.Shared().RecordFile(policy))
	return !errors.Is(err, fs.ErrNotExist)
}

func (p Paths) cgroups() (cgroup.Dir, error) {
	if p.Cgroup != "" {
		return cgroup.Dir(p.Cgroup), nil
	}
	return cgroup.Mount()
}

// Policies lists, in order, every policy that has a cgroup, a record or pins.
func (p Paths) Policies() ([]string, error) {
	names, err := p.Shared().Policies()
	if mount, mountErr := p.cgroups(); mountErr == nil {
		entries, listErr := os.ReadDir(string(mount.Join(rootSlice)))
		if !errors.Is(listErr, fs.ErrNotExist) {
			err = errors.Join(err, listErr)
		}
		for _, e := range entries {
			name := strings.ReplaceAll(strings.TrimSuffix(strings.TrimPrefix(e.Name(), "incumbent-"), ".slice"), `\x2d`, "-")
			if Slice(name) == e.Name() && deadline.CheckName(name) == nil {
				names = append(names, name)
			}
		}
	}
	names = slices.DeleteFunc(names, func(name string) bool { return !p.answersFor(name) })
	return slices.Compact(slices.Sorted(slices.Values(names))), err
}

// Look sees what runs of a policy. It needs no BPF, runtime or record, and
// changes nothing. Adopted is the id of a container that the policy took over,
// or empty. After an error a copy may be running.
func (p Paths) Look(policy, adopted string) (seen Sight, err error) {
	if !p.answersFor(policy) {
		return seen, nil
	}
	record, recordErr := deadline.ReadRecord(p.Shared(), policy)
	mount, err := p.cgroups()
	if err != nil {
		if errors.Is(recordErr, fs.ErrNotExist) {
			return seen, nil // There is no cgroup, and has been none since the host booted.
		}
		return seen, err
	}
	if seen.Own, err = ifPopulated(mount.Join(Parent(policy))); err != nil {
		return seen, err
	}
	if record.Adopted && recordErr == nil {
		seen.Adopted, err = ifPopulated(record.Cgroup)
	}
	if seen.Adopted == "" && err == nil {
		seen.Adopted, err = p.FindContainer(adopted)
	}
	return seen, err
}

func ifPopulated(dir cgroup.Dir) (cgroup.Dir, error) {
	if populated, err := dir.Populated(); !populated {
		return "", err
	}
	return dir, nil
}

// FindContainer returns the cgroup of a Docker container, if that runs.
func (p Paths) FindContainer(id string) (found cgroup.Dir, err error) {
	mount, mountErr := p.cgroups()
	if len(id) != containerIDLength || mountErr != nil {
		return "", nil //nolint:nilerr // A container that has no cgroup2 is never adopted.
	}
	err = filepath.WalkDir(string(mount), func(path string, entry fs.DirEntry, err error) error {
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return nil
		case err != nil || !entry.IsDir() || !strings.Contains(entry.Name(), id):
			return err
		}
		if found, err = ifPopulated(cgroup.Dir(path)); found != "" {
			return fs.SkipAll
		}
		return cmp.Or(err, fs.SkipDir)
	})
	return found, err
}

// Lease reads a policy's pinned lease with no [Host].
func (p Paths) Lease(policy string) (lease.Lease, error) {
	clock, err := deadline.NewClock()
	if err != nil {
		return lease.Lease{}, err
	}
	m, err := deadline.OpenMap(p.Shared(), clock, policy)
	if err != nil {
		return lease.Lease{}, err
	}
	defer m.Close()
	return m.Read()
}

// Mend replaces a fence's record or lease that is lost, damaged or of a later
// format, by what was just seen. Unleased is the lease of a copy that may
// run with no deadline, or zero: no other lease can be made again.
// Call it while the fence is not open.
func (p Paths) Mend(policy string, seen Sight, unleased lease.Lease) error {
	shared := p.Shared()
	_, recordErr := deadline.ReadRecord(shared, policy)
	_, leaseErr := p.Lease(policy)
	switch {
	case seen.Own != "" && seen.Adopted != "":
		return fmt.Errorf("it runs in both %s and %s", seen.Own, seen.Adopted)
	case seen.Empty() && (unreadable(recordErr) || unreadable(leaseErr)):
		return shared.Forget(policy)
	case seen.Empty():
		return nil
	}
	if recordErr != nil {
		r := deadline.Record{Cgroup: cmp.Or(seen.Own, seen.Adopted), Adopted: seen.Adopted != ""}
		var err error
		if r.CgroupID, err = r.Cgroup.ID(); err != nil {
			return err
		}
		if err := errors.Join(os.RemoveAll(shared.RecordFile(policy)), deadline.WriteRecord(shared, policy, r)); err != nil {
			return err
		}
	}
	if leaseErr == nil || unleased == (lease.Lease{}) {
		return nil
	}
	return pinLease(shared, policy, unleased)
}

func unreadable(err error) bool { return err != nil && !errors.Is(err, fs.ErrNotExist) }

func pinLease(paths deadline.Paths, policy string, l lease.Lease) error {
	clock, err := deadline.NewClock()
	if err != nil {
		return err
	}
	// Programs that are still pinned would go on reading the old map.
	if err := os.RemoveAll(paths.PinDir(policy)); err != nil {
		return err
	}
	m, err := deadline.CreateMap(paths, clock, policy)
	if err != nil {
		return err
	}
	return errors.Join(m.Write(l), m.Close())
}
