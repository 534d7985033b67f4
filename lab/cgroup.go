package lab

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// cgroup is the path of a cgroup2 folder.
type cgroup string

// settleLimit bounds the wait for the kernel to empty a cgroup or freeze a host.
const settleLimit = 30 * time.Second

func cgroupMount() (cgroup, error) {
	for _, dir := range []string{"/sys/fs/cgroup", "/sys/fs/cgroup/unified"} {
		var stat unix.Statfs_t
		if unix.Statfs(dir, &stat) == nil && stat.Type == unix.CGROUP2_SUPER_MAGIC {
			return cgroup(dir), nil
		}
	}
	return "", errors.New("the lab needs cgroup2 mounted at /sys/fs/cgroup or /sys/fs/cgroup/unified")
}

func (c cgroup) child(name string) cgroup { return cgroup(c.file(name)) }
func (c cgroup) file(name string) string  { return filepath.Join(string(c), name) }
func (c cgroup) make() error              { return os.MkdirAll(string(c), 0o755) }

func (c cgroup) write(name, value string) error {
	return os.WriteFile(c.file(name), []byte(value), 0)
}

func (c cgroup) fields(name string) []string {
	data, _ := os.ReadFile(c.file(name)) // a cgroup that is gone has nothing in it
	return strings.Fields(string(data))
}

// event reports whether "populated" or "frozen" holds.
func (c cgroup) event(name string) bool {
	return strings.Contains(strings.Join(c.fields("cgroup.events"), " "), name+" 1")
}

func (c cgroup) pids() []int {
	var pids []int
	for _, field := range c.fields("cgroup.procs") {
		if pid, err := strconv.Atoi(field); err == nil && pid > 0 {
			pids = append(pids, pid)
		}
	}
	return pids
}

// allPIDs takes in the cgroups beneath too.
func (c cgroup) allPIDs() []int {
	pids := c.pids()
	entries, _ := os.ReadDir(string(c)) // a cgroup that is gone has nothing in it
	for _, entry := range entries {
		if entry.IsDir() {
			pids = append(pids, c.child(entry.Name()).allPIDs()...)
		}
	}
	return pids
}

// delegate passes on the controllers that this cgroup was given, so that
// containers can have limits where the machine allows it.
func (c cgroup) delegate() error {
	for _, controller := range c.fields("cgroup.controllers") {
		if err := c.write("cgroup.subtree_control", "+"+controller); err != nil {
			return err
		}
	}
	return nil
}

// start starts cmd inside the cgroup, from its first instruction.
func (c cgroup) start(cmd *exec.Cmd) error {
	if err := c.make(); err != nil {
		return err
	}
	dir, err := os.Open(string(c))
	if err != nil {
		return err
	}
	defer dir.Close()
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.UseCgroupFD, cmd.SysProcAttr.CgroupFD = true, int(dir.Fd())
	return cmd.Start()
}

// destroy kills everything beneath the cgroup and removes it.
func (c cgroup) destroy() error {
	var last error
	err := settle(func() bool {
		last = c.write("cgroup.kill", "1")
		if _, err := os.Stat(string(c)); errors.Is(err, fs.ErrNotExist) {
			return true
		}
		if last == nil && !c.event("populated") {
			last = c.remove()
			return last == nil
		}
		return false
	})
	if err != nil {
		return fmt.Errorf("cgroup %s does not empty: %w", c, errors.Join(err, last))
	}
	return nil
}

func (c cgroup) remove() error {
	entries, err := os.ReadDir(string(c))
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if entry.IsDir() {
			if err := c.child(entry.Name()).remove(); err != nil {
				return err
			}
		}
	}
	return os.Remove(string(c))
}

func settle(done func() bool) error {
	ctx, cancel := context.WithTimeout(context.Background(), settleLimit)
	defer cancel()
	return Await(ctx, 2*time.Millisecond, done)
}

// Await asks done at each interval until it says yes or the context ends.
func Await(ctx context.Context, interval time.Duration, done func() bool) error {
	for !done() {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(interval):
		}
	}
	return nil
}
