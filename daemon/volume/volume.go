// Package volume fences, attaches, checks and mounts the volumes of one node, and
// takes them down again. It decides nothing about leases: the agent says when,
// and this package refuses only what could harm the data.
package volume

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/volume/intake"
	"github.com/incumbent-ha/incumbent/internal/config"
	"github.com/incumbent-ha/incumbent/internal/durable"
)

const recordVersion = 1

// Options describe the node.
type Options struct {
	// Dir is on tmpfs and has the mount points. Nothing may empty it recursively.
	Dir  string
	Node string
	GCE  config.GCE
	// Mirrors and Log are needed only for mirrored volumes.
	Mirrors Mirrors
	Log     *slog.Logger
}

// Attachment is one holding's use of a disk.
type Attachment struct {
	Policy string     `json:"policy"`
	Volume api.Volume `json:"volume"`
	Token  uint64     `json:"token"`
	// Previous is the node that held the slot before, if that is known.
	Previous string `json:"previous,omitempty"`
	// Instance is this node's VM, and User the policy's.
	Instance string `json:"instance,omitempty"`
	User     string `json:"user,omitempty"`
	// Filesystem is the UUID of the file system that has the policy's data, once there is one.
	Filesystem string `json:"filesystem,omitempty"`
}

// Confirm waits until the attachment's lease is known to have been held since the
// call, and fails only when the context ends. A driver whose storage cannot
// refuse an older token calls it right before each try at the disk.
type Confirm func(context.Context) error

// record is all that it takes to watch and undo an attachment, whatever the manifest
// has become since. Each step is noted before it is taken.
type record struct {
	Version int `json:"version"`
	Attachment
	// Operation is the latest that Compute Engine has begun for the attachment.
	Operation string `json:"operation,omitempty"`
	// Device is set from before the file system is first written to until it is seen unmounted.
	Device *device `json:"device,omitempty"`
	// UUID is that of the file system on Device.
	UUID string `json:"uuid,omitempty"`
	// Exposed is a folder of the host on which the file system may be mounted too.
	Exposed string `json:"exposed,omitempty"`
	// Took is the time from the start of the attach to the end of the mount.
	Took time.Duration `json:"took,omitempty"`
}

// Manager has a node's volumes. Its methods may be called concurrently, and
// all but Took, Filesystem, Progress and Discard may block for as long as the disk does.
type Manager struct {
	Options

	// mu also guards Options.GCE.
	mu      sync.Mutex
	volumes map[string]*volume
}

// volume is one policy's disk on this node.
type volume struct {
	*Manager
	policy string
	record atomic.Pointer[record]

	// turn is held by Attach, Mount, Fill, Release, Unmount and Detach.
	turn   sync.Mutex
	driver driver
	began  time.Time
	// using is read-locked while a file on the volume is open.
	using sync.RWMutex
	// discarded is true from Discard to the next Mount.
	discarded atomic.Bool
	// progress is set during a Fill.
	progress atomic.Pointer[intake.Progress]
	// growing is held while a mirror's file system grows, and grown has how that last ended.
	growing sync.Mutex
	grown   atomic.Pointer[Growth]
}

// New touches no disk.
func New(o Options) *Manager { return &Manager{Options: o, volumes: map[string]*volume{}} }

// SetGCE holds from each volume's next attach.
func (m *Manager) SetGCE(login config.GCE) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.GCE = login
}

func (m *Manager) gceLogin() config.GCE {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.GCE
}

func (m *Manager) volume(policy string) *volume {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.volumes[policy] == nil {
		m.volumes[policy] = &volume{Manager: m, policy: policy}
	}
	return m.volumes[policy]
}

// MountPoint makes the folder on which a policy's volume is mounted.
func (m *Manager) MountPoint(policy string) (string, error) {
	dir := m.volume(policy).dir()
	return dir, os.MkdirAll(dir, 0o700)
}

func (v *volume) dir() string { return filepath.Join(v.Dir, v.policy) }

func (v *volume) save(r record) error {
	text, err := json.Marshal(r)
	if err == nil {
		err = durable.WriteFile(v.dir()+".json", text, 0o600)
	}
	if err == nil {
		v.record.Store(&r)
	}
	return err
}

// Recover lists the policies whose disks an earlier daemon left attached. The
// error names the records that it could not read.
func (m *Manager) Recover() ([]string, error) {
	files, err := filepath.Glob(filepath.Join(m.Dir, "*.json"))
	var policies []string
	for _, file := range files {
		var r record
		text, readErr := os.ReadFile(file)
		if readErr == nil {
			readErr = json.Unmarshal(text, &r)
		}
		if readErr == nil && r.Version > recordVersion {
			readErr = fmt.Errorf("it has format version %d and this daemon reads up to %d; upgrade the daemon", r.Version, recordVersion)
		}
		policy := strings.TrimSuffix(filepath.Base(file), ".json")
		// With no record, the mount point is still unmounted before any release.
		policies = append(policies, policy)
		if readErr != nil {
			err = errors.Join(err, fmt.Errorf("read %s: %w", file, readErr))
			continue
		}
		v := m.volume(policy)
		v.record.Store(&r)
		if r.Device != nil && r.UUID == "" {
			go v.learnUUID(&r)
		}
	}
	return policies, err
}

// Mounted reports whether a disk that Recover listed may have been written
// to. If not, its Attach may be repeated.
func (m *Manager) Mounted(policy string) bool {
	r := m.volume(policy).record.Load()
	return r == nil || r.Device != nil
}

// Took is how long the node took to get the disk that it has mounted, or 0.
func (m *Manager) Took(policy string) time.Duration {
	if r := m.volume(policy).record.Load(); r != nil {
		return r.Took
	}
	return 0
}

// Attach fences every other host from the disk, and waits for its device.
// Whether it fails or not, Detach must follow. For the token of an attach that
// an earlier daemon left, it waits out what that began, and attaches again.
func (m *Manager) Attach(ctx context.Context, a Attachment, confirm Confirm) error {
	v := m.volume(a.Policy)
	v.turn.Lock()
	defer v.turn.Unlock()
	limit := a.Volume.AttachTimeout
	ctx, cancel := context.WithTimeoutCause(ctx, time.Duration(limit), fmt.Errorf("not done within `attachTimeout`, %v", limit))
	defer cancel()
	dir, err := m.MountPoint(a.Policy)
	if err != nil {
		return err
	}
	if a.Volume.Driver == api.DriverMirror {
		if a, err = m.onMirror(a); err != nil {
			return err
		}
	}
	// An earlier mount has pages from before another holder wrote. Given the disk back, it would write them.
	if isMounted(dir) || isHeld(a.Volume.Device) {
		return errInUse(&a.Volume)
	}
	r := record{Version: recordVersion, Attachment: a}
	if left := v.record.Load(); left != nil && left.Token == a.Token {
		r.Previous, r.Operation = left.Previous, left.Operation
	}
	if v.driver, err = v.driverFor(r); err != nil {
		return err
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	v.began = time.Now()
	if err := v.save(r); err != nil {
		return err
	}
	if err := v.driver.attach(ctx, confirm); err != nil {
		return fmt.Errorf("attach %s: %w", a.Volume.Device, err)
	}
	return awaitDevice(ctx, &a.Volume)
}

// Detach gives an unmounted disk up. It is tried once: the next holder does not
// depend on it, since it fences the disk for itself.
func (m *Manager) Detach(ctx context.Context, policy string) error {
	v := m.volume(policy)
	v.turn.Lock()
	defer v.turn.Unlock()
	var err error
	if r := v.record.Load(); r != nil {
		if r.Device != nil {
			return fmt.Errorf("%s is not seen to be unmounted", r.Volume.Device)
		}
		if v.driver == nil {
			v.driver, err = v.driverFor(*r)
		}
		if err == nil {
			err = v.driver.detach(ctx)
		}
	}
	v.driver = nil
	v.record.Store(nil)
	return errors.Join(err, os.RemoveAll(v.dir()+".json"))
}

// Filesystem is the UUID of the file system that the node has mounted, or "".
func (m *Manager) Filesystem(policy string) string {
	if r := m.volume(policy).record.Load(); r != nil && r.Took != 0 {
		return r.UUID
	}
	return ""
}
