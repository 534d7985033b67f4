// Package cgroup reads, closes and kills one cgroup2 subtree. It knows nothing
// of leases or runtimes: its callers decide when.
package cgroup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/incumbent-ha/incumbent/internal/kernel"
	"github.com/incumbent-ha/incumbent/internal/loops"
)

// Dir is a cgroup's directory. One that does not exist counts as empty, since
// a runtime or systemd may remove an empty cgroup at any moment.
type Dir string

// Mount finds the cgroup2 mount of a unified or a hybrid host.
func Mount() (Dir, error) {
	for _, d := range []Dir{"/sys/fs/cgroup", "/sys/fs/cgroup/unified"} {
		if _, err := d.ID(); err == nil {
			return d, nil
		}
	}
	return "", errors.New("no cgroup2 is mounted at /sys/fs/cgroup or /sys/fs/cgroup/unified")
}

// Of returns a process's cgroup, as a path below the mount.
func Of(pid int) (string, error) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	if err != nil {
		return "", err
	}
	for line := range strings.Lines(string(text)) {
		if path, ok := strings.CutPrefix(line, "0::"); ok {
			return strings.TrimSuffix(path, "\n"), nil
		}
	}
	return "", fmt.Errorf("process %d is in no cgroup2 hierarchy", pid)
}

// Join returns a cgroup below d.
func (d Dir) Join(path string) Dir { return Dir(d.file(path)) }

func (d Dir) file(name string) string { return filepath.Join(string(d), name) }

// ID returns the kernel's id, which a cgroup made again under the same name does not share.
func (d Dir) ID() (uint64, error) {
	var mount unix.Statfs_t
	if err := unix.Statfs(string(d), &mount); err != nil {
		return 0, &fs.PathError{Op: "statfs", Path: string(d), Err: err}
	}
	if mount.Type != unix.CGROUP2_SUPER_MAGIC {
		return 0, fmt.Errorf("%s is not on a cgroup2 mount", d)
	}
	var stat unix.Stat_t
	if err := unix.Stat(string(d), &stat); err != nil {
		return 0, &fs.PathError{Op: "stat", Path: string(d), Err: err}
	}
	return stat.Ino, nil
}

// Populated says whether any live process is in the subtree.
func (d Dir) Populated() (bool, error) {
	events, err := kernel.ReadFile(d.file("cgroup.events"))
	return bytes.Contains(events, []byte("populated 1")), unlessGone(err)
}

// IsOpen says whether this cgroup exists and has not been closed.
func (d Dir) IsOpen() (bool, error) {
	state, err := kernel.ReadFile(d.file("cgroup.freeze"))
	return bytes.HasPrefix(state, []byte("0")), unlessGone(err)
}

// Close has the kernel's cgroup freezer stop every process in the subtree, and
// each that enters it later. They can still be killed.
func (d Dir) Close() error { return d.write("cgroup.freeze", "1") }

// Open undoes Close.
func (d Dir) Open() error { return d.write("cgroup.freeze", "0") }

// Kill sends SIGKILL to the whole subtree; no fork escapes it.
func (d Dir) Kill() error {
	if err := d.write("cgroup.kill", "1"); err != nil {
		return err
	}
	// What the freezer of cgroup v1 holds dies only once it is thawed, and runs nothing
	// before that. If this fails, the cgroup is not seen empty.
	_ = d.thawV1()
	return nil
}

func (d Dir) write(name, value string) error {
	f, err := os.OpenFile(d.file(name), os.O_WRONLY, 0)
	if err != nil {
		return unlessGone(err)
	}
	defer f.Close()
	_, err = f.WriteString(value)
	return unlessGone(err)
}

// WaitEmpty returns once the subtree has no live process. It polls, because
// the kernel holds change events back for longer than a kill takes.
func (d Dir) WaitEmpty(ctx context.Context) error {
	for began := time.Now(); ; {
		if populated, err := d.Populated(); err != nil || !populated {
			return err
		}
		if !loops.Sleep(ctx, min(max(time.Since(began)/8, time.Millisecond), 50*time.Millisecond)) {
			return fmt.Errorf("%s still has processes: %w", d, context.Cause(ctx))
		}
	}
}

// Processes lists the subtree's processes that this pid namespace can see.
func (d Dir) Processes() ([]int, error) {
	dirs, err := d.subtree()
	if err != nil {
		return nil, err
	}
	var pids []int
	for _, dir := range dirs {
		text, err := os.ReadFile(dir.file("cgroup.procs"))
		// A threaded cgroup's processes are listed by an ancestor.
		if unlessGone(err) != nil && !errors.Is(err, unix.EOPNOTSUPP) {
			return nil, err
		}
		for field := range strings.FieldsSeq(string(text)) {
			// The kernel writes 0 for a process that has no pid here.
			if pid, _ := strconv.Atoi(field); pid > 0 {
				pids = append(pids, pid)
			}
		}
	}
	return pids, nil
}

// CheckKillable refuses what must never be fenced: a cgroup that holds this
// process, as the root does, and anything that is not a cgroup.
func (d Dir) CheckKillable() error {
	if _, err := d.ID(); err != nil {
		return unlessGone(err)
	}
	pids, err := d.Processes()
	if slices.Contains(pids, os.Getpid()) {
		return fmt.Errorf("cgroup %s holds Incumbent itself", d)
	}
	return err
}

// Remove deletes an empty subtree.
func (d Dir) Remove() error {
	dirs, err := d.subtree()
	if err != nil {
		return err
	}
	for _, dir := range slices.Backward(dirs) {
		if err := unlessGone(unix.Rmdir(string(dir))); err != nil {
			return &fs.PathError{Op: "rmdir", Path: string(dir), Err: err}
		}
	}
	return nil
}

// subtree lists d and the cgroups below it, parents first.
func (d Dir) subtree() (dirs []Dir, err error) {
	err = filepath.WalkDir(string(d), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			dirs = append(dirs, Dir(path))
		}
		return unlessGone(err)
	})
	return dirs, err
}

// unlessGone drops the errors of a cgroup that was removed before or during a call.
func unlessGone(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENODEV) {
		return nil
	}
	return err
}
