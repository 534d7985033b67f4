package gate

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"

	"github.com/incumbent-ha/incumbent/bpf"
	"github.com/incumbent-ha/incumbent/gate/deadline"
)

// killVerdicts are the failures of enum verdict in bpf/kill.c.
var killVerdicts = map[uint32]error{
	1: errors.New("there is no such cgroup"),
	2: errors.New("the cgroup holds Incumbent itself"),
	3: errors.New("the kernel refused the timer"),
}

func runKill(program *ebpf.Program) error { return killError(deadline.Run(program)) }

func killError(verdict uint32, err error) error {
	if err == nil {
		err = killVerdicts[verdict]
	}
	if err != nil {
		return fmt.Errorf("kernel kill: %w", err)
	}
	return nil
}

// kernelTypes shares the kernel's parsed BTF within a burst of loads. It is
// megabytes, so it is not kept. The caller holds typesMu.
func (h *Host) kernelTypes() *btf.Cache {
	if h.types == nil {
		h.types = btf.NewCache()
		time.AfterFunc(10*time.Second, func() {
			h.typesMu.Lock()
			h.types = nil
			h.typesMu.Unlock()
			// An idle daemon would take minutes to collect it and give it back.
			debug.FreeOSMemory()
		})
	}
	return h.types
}

// loadKill returns a kernel kill that is bound to a cgroup and not yet armed.
func (h *Host) loadKill(cgroupID uint64, lethal bool, maps map[string]*ebpf.Map) (*bpf.KillObjects, error) {
	spec, err := h.killBuild()
	if err != nil {
		return nil, err
	}
	if err := errors.Join(spec.Variables["cgroup_id"].Set(cgroupID), spec.Variables["lethal"].Set(lethal)); err != nil {
		return nil, err
	}
	var objects bpf.KillObjects
	h.typesMu.Lock()
	err = spec.LoadAndAssign(&objects, &ebpf.CollectionOptions{MapReplacements: maps, Cache: h.kernelTypes()})
	h.typesMu.Unlock()
	if err != nil {
		return nil, err
	}
	if err := killError(objects.KillBind.Run(&ebpf.RunOptions{})); err != nil {
		objects.Close()
		return nil, err
	}
	return &objects, nil
}

// killBuilds are the builds of bpf/kill.c, from the one that needs the newest kernel.
var killBuilds = []func() (*ebpf.CollectionSpec, error){bpf.LoadKill700, bpf.LoadKill618, bpf.LoadKill}

// probeKill chooses a build by loading and binding the real program, harmless and never armed.
func (h *Host) probeKill() error {
	id, err := h.mount.Join(rootSlice).ID()
	if err != nil {
		return err
	}
	for _, h.killBuild = range killBuilds {
		var objects *bpf.KillObjects
		if objects, err = h.loadKill(id, false, nil); err == nil {
			return objects.Close()
		}
	}
	return fmt.Errorf("it needs a kernel with BTF and bpf_send_signal_task: %w", err)
}

// aimKill leaves the fence with one kernel kill, bound to the given cgroup. The
// pins carry the cgroup's id, and the program's is made last.
func (f *Fence) aimKill(cgroupID uint64) error {
	timerPin, armPin := f.pin(fmt.Sprintf("kill_%d_timer", cgroupID)), f.pin(fmt.Sprintf("kill_%d_arm", cgroupID))
	if f.kill != nil && f.record.CgroupID == cgroupID {
		return nil
	}
	// One that an earlier daemon left must be kept armed even if this one would make none.
	arm, err := ebpf.LoadPinnedProgram(armPin, nil)
	if errors.Is(err, os.ErrNotExist) {
		err = nil
		if f.host.noKernelKill == nil {
			arm, err = f.pinKill(cgroupID, timerPin, armPin)
		}
	}
	if err != nil {
		return err
	}
	f.setKill(arm)
	pins, err := os.ReadDir(f.pin(""))
	for _, entry := range pins {
		path := f.pin(entry.Name())
		// The kernel cancels a timer when the last pin of its map goes.
		if old, _ := filepath.Match("kill_*", entry.Name()); old && path != timerPin && path != armPin {
			err = errors.Join(err, os.Remove(path))
		}
	}
	if arm != nil {
		err = errors.Join(err, runKill(arm))
	}
	return err
}

func (f *Fence) pinKill(cgroupID uint64, timerPin, armPin string) (*ebpf.Program, error) {
	objects, err := f.host.loadKill(cgroupID, f.host.lethal, f.lease.Shared())
	if err != nil {
		return nil, err
	}
	defer objects.Close()
	if err := replacePin(objects.Killer, timerPin); err != nil {
		return nil, err
	}
	if err := objects.KillArm.Pin(armPin); err != nil {
		return nil, err
	}
	return objects.KillArm.Clone()
}

func (f *Fence) setKill(arm *ebpf.Program) {
	old := f.kill
	f.armMu.Lock()
	f.kill, f.killSet = arm, false
	f.armMu.Unlock()
	if old != nil {
		old.Close()
	}
}
