// Package gate is the daemon's side of the fences that work without it. For
// each placement it owns the parent cgroup, the pinned lease, the programs that
// pass packets only before the deadline, the kernel kill, and the record that
// the watchdog acts on.
//
// It never talks to a container runtime and never decides a deadline.
package gate

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"golang.org/x/sys/unix"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/gate/cgroup"
	"github.com/incumbent-ha/incumbent/gate/deadline"
)

// Paths says where a host keeps its fences. An empty field means the default.
type Paths struct {
	// Run is a directory on tmpfs.
	Run string
	// Pins is a directory on bpffs.
	Pins string
	// Cgroup is the cgroup2 mount.
	Cgroup string
}

// Need is something that fences cannot work without.
type Need string

// The needs.
const (
	NeedRoot    Need = "root"
	NeedCgroup2 Need = "cgroup2"
	NeedBPFFS   Need = "bpffs"
	NeedBPF     Need = "BPF"
)

var remedies = map[Need]string{
	NeedRoot:    "run incumbentd as root",
	NeedCgroup2: "boot with systemd.unified_cgroup_hierarchy=1, on a kernel that has cgroup.kill",
	NeedBPFFS:   "run `mount -t bpf bpf /sys/fs/bpf`",
	NeedBPF:     "boot a recent kernel with CONFIG_BPF_SYSCALL and CONFIG_CGROUP_BPF, and allow the bpf system call",
}

// LackError says which need a host does not meet.
type LackError struct {
	Need  Need
	Cause error
}

func (e *LackError) Error() string {
	return fmt.Sprintf("this host lacks %s (%v): %s", e.Need, e.Cause, remedies[e.Need])
}

func (e *LackError) Unwrap() error { return e.Cause }

// Option changes how a host fences.
type Option func(*Host)

// WithoutKernelKill acts like a kernel that has none, so that the other fences
// can be seen working alone.
func WithoutKernelKill() Option {
	return func(h *Host) { h.noKernelKill = errors.New("it is switched off") }
}

// Host holds the fences of one machine. Its methods may be called concurrently.
type Host struct {
	paths        deadline.Paths
	mount        cgroup.Dir
	clock        deadline.Clock
	bell         *deadline.Bell
	attending    io.Closer
	noKernelKill error
	killBuild    func() (*ebpf.CollectionSpec, error)
	// lethal is false only in tests, where the kernel kill counts what it would kill.
	lethal bool

	mu sync.Mutex
	// fences never loses an entry, so that one lock orders all calls for a policy.
	fences map[string]*Fence

	typesMu sync.Mutex
	types   *btf.Cache
}

// Open checks that this host can fence, and changes no fence that it has. A
// host that cannot gets a [*LackError].
func Open(paths Paths, options ...Option) (*Host, error) {
	h := &Host{paths: paths.Shared(), lethal: true, fences: map[string]*Fence{}}
	for _, option := range options {
		option(h)
	}
	if uid := os.Geteuid(); uid != 0 {
		return nil, &LackError{NeedRoot, fmt.Errorf("running as user %d", uid)}
	}
	if err := paths.checkBPFFS(); err != nil {
		return nil, &LackError{NeedBPFFS, err}
	}
	if err := h.checkCgroup(paths); err != nil {
		return nil, &LackError{NeedCgroup2, err}
	}
	if err := probeGate(); err != nil {
		return nil, &LackError{NeedBPF, err}
	}
	var err error
	if h.clock, err = deadline.NewClock(); err != nil {
		return nil, err
	}
	if h.bell, err = deadline.OpenBell(h.paths); err != nil {
		return nil, &LackError{NeedBPF, err}
	}
	if h.attending, err = deadline.Attend(h.paths); err != nil {
		h.bell.Close()
		return nil, err
	}
	if h.noKernelKill == nil {
		h.noKernelKill = h.probeKill()
	}
	return h, nil
}

func (p Paths) checkBPFFS() error {
	pins := p.Shared().Pins
	for dir := pins; ; dir = filepath.Dir(dir) {
		var mount unix.Statfs_t
		err := unix.Statfs(dir, &mount)
		if errors.Is(err, unix.ENOENT) && dir != filepath.Dir(dir) {
			continue
		}
		if err == nil && mount.Type != unix.BPF_FS_MAGIC {
			return fmt.Errorf("%s is not on a bpf mount", pins)
		}
		return err
	}
}

func (h *Host) checkCgroup(paths Paths) (err error) {
	if h.mount, err = paths.cgroups(); err != nil {
		return err
	}
	if _, err := h.mount.ID(); err != nil {
		return err
	}
	slice := string(h.mount.Join(rootSlice))
	if err := os.MkdirAll(slice, 0o755); err != nil {
		return err
	}
	if err := unix.Access(filepath.Join(slice, "cgroup.kill"), unix.W_OK); err != nil {
		return fmt.Errorf("%s/cgroup.kill: %w", slice, err)
	}
	return nil
}

const rootSlice = "incumbent.slice"

// Slice is the name of a policy's parent cgroup as a systemd slice, in which a
// bare dash would mean one more level.
func Slice(policy string) string {
	return "incumbent-" + strings.ReplaceAll(policy, "-", `\x2d`) + ".slice"
}

// Parent is a policy's parent cgroup as a path below the cgroup2 mount.
func Parent(policy string) string { return "/" + rootSlice + "/" + Slice(policy) }

// Paths says where the host keeps what it shares with the watchdog.
func (h *Host) Paths() deadline.Paths { return h.paths }

// Fences says which fences this host has now.
func (h *Host) Fences() api.Fences {
	return api.Fences{Watchdog: h.Watchdog().Healthy, Gate: true, KernelKill: h.noKernelKill == nil}
}

// KernelKill returns why this host has no kernel kill, or nil if it has.
func (h *Host) KernelKill() error { return h.noKernelKill }

// Watchdog reads the watchdog's heartbeat from tmpfs.
func (h *Host) Watchdog() deadline.Watchdog {
	return deadline.ReadHeartbeat(h.paths, h.clock, deadline.Now())
}

// Ensure returns a policy's fence, with the gate attached to the cgroup that is
// there now. A new fence is closed; one that exists keeps its lease. An adopted
// fence stays on its container while that runs, and then moves to [Parent].
func (h *Host) Ensure(policy string) (*Fence, error) {
	return h.withFence(policy, (*Fence).ensure)
}

// Adopt fences a running container by its own cgroup, given as a path below the
// mount (see [cgroup.Of]). It drops no packet: unless the policy has a live
// lease, the fence starts with no deadline. Adopting again changes nothing.
func (h *Host) Adopt(policy, path string) (*Fence, error) {
	dir := h.mount.Join(filepath.Join("/", path))
	if dir == h.mount.Join("/") || strings.HasPrefix(filepath.Join("/", path)+"/", "/"+rootSlice+"/") {
		return nil, fmt.Errorf("cannot adopt cgroup %q: it is the root, or one of Incumbent's own", path)
	}
	if err := dir.CheckKillable(); err != nil {
		return nil, fmt.Errorf("cannot adopt: %w", err)
	}
	if populated, err := dir.Populated(); err != nil {
		return nil, err
	} else if !populated {
		return nil, fmt.Errorf("cannot adopt cgroup %s: nothing runs in it", dir)
	}
	return h.withFence(policy, func(f *Fence) error { return f.adopt(dir) })
}

// List returns every fence, those left by an earlier daemon included, each as
// Ensure would. The error names those that it could not open.
func (h *Host) List() ([]*Fence, error) {
	policies, err := h.paths.Policies()
	var fences []*Fence
	for _, policy := range policies {
		f, ensureErr := h.Ensure(policy)
		if ensureErr == nil {
			fences = append(fences, f)
		}
		err = errors.Join(err, ensureErr)
	}
	return fences, err
}

// withFence runs do under the lock of the policy's one Fence.
func (h *Host) withFence(policy string, do func(*Fence) error) (*Fence, error) {
	if err := deadline.CheckName(policy); err != nil {
		return nil, err
	}
	h.mu.Lock()
	f := h.fences[policy]
	if f == nil {
		f = &Fence{host: h, policy: policy}
		h.fences[policy] = f
	}
	h.mu.Unlock()

	f.mu.Lock()
	defer f.mu.Unlock()
	err := f.load()
	if err == nil {
		err = do(f)
	}
	if err != nil {
		return nil, fmt.Errorf("fence of %s: %w", policy, err)
	}
	return f, nil
}

// Close lets go of the fences and leaves every one in force.
func (h *Host) Close() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, f := range h.fences {
		f.mu.Lock()
		f.unload()
		f.mu.Unlock()
	}
	return errors.Join(h.bell.Close(), h.attending.Close())
}

// Drops reads the counters of every gate that this daemon has opened, by policy. It makes none.
func (h *Host) Drops() map[string]Drops {
	h.mu.Lock()
	fences := maps.Clone(h.fences)
	h.mu.Unlock()
	all := map[string]Drops{}
	for policy, f := range fences {
		if drops, err := f.Drops(); err == nil {
			all[policy] = drops
		}
	}
	return all
}
