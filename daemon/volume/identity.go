package volume

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/incumbent-ha/incumbent/internal/hook"
)

// probeRetry is how often the UUID of a recovered mount is asked for, until it is known.
const probeRetry = 5 * time.Second

// probe returns what blkid sees on a device, by blkid's names.
func probe(ctx context.Context, path string) (map[string]string, error) {
	out, err := hook.Run(ctx, []string{"blkid", "--probe", "--output", "export", path})
	if err != nil && exitStatus(err) != blkidFoundNothing {
		return nil, fmt.Errorf("identify %s: %w", path, err)
	}
	found := map[string]string{}
	for line := range strings.SplitSeq(out, "\n") {
		key, value, _ := strings.Cut(line, "=")
		found[key] = value
	}
	return found, nil
}

// checkIdentity refuses any file system but the one that has the policy's data, if there is one yet.
func checkIdentity(device, found, want string) error {
	if want == "" || strings.EqualFold(found, want) {
		return nil
	}
	has := "the file system " + found
	if found == "" {
		has = "no file system that can be recognised"
	}
	return fmt.Errorf("%s has %s, and the policy's data is on %s; see that `device` is the same disk on every candidate, "+
		"or, once you have copied all of the data to another disk, set `volume.uuid` to that one's. "+
		"To start empty on another, delete the policy and apply it with a new `uuid`", device, has, want)
}

// checkBeforeFencing keeps a disk that is plainly another from being taken from
// those who use it. What cannot be told yet is left to the mount: the last holder
// may be writing, or may have the disk closed to readers.
func checkBeforeFencing(ctx context.Context, c Attachment) error {
	if c.Filesystem == "" {
		return nil
	}
	head, err := readFresh(c.Volume.Device)
	if err != nil {
		return nil
	}
	found, err := probe(ctx, c.Volume.Device)
	if err != nil {
		return nil
	}
	if found["UUID"] == "" && found["PTTYPE"] == "" && !isBlank(head) {
		return nil
	}
	return checkIdentity(c.Volume.Device, found["UUID"], c.Filesystem)
}

// Filesystem is the UUID of the file system that the node has mounted, or "".
func (m *Manager) Filesystem(policy string) string {
	if r := m.volume(policy).record.Load(); r != nil && r.Took != 0 {
		return r.UUID
	}
	return ""
}

// mountedUUID asks the disk if the record is an older daemon's, which has no UUID.
func (v *volume) mountedUUID(ctx context.Context, r *record) (string, error) {
	if r.UUID != "" {
		return r.UUID, nil
	}
	known := *r
	var err error
	if known.UUID, err = uuidOf(ctx, r.Device.Path); err == nil {
		v.record.CompareAndSwap(r, &known)
	}
	return known.UUID, err
}

func uuidOf(ctx context.Context, path string) (string, error) {
	found, err := probe(ctx, path)
	if err != nil {
		return "", err
	}
	return uuidIn(found, path)
}

func uuidIn(found map[string]string, device string) (string, error) {
	if found["UUID"] == "" {
		return "", fmt.Errorf("the file system on %s has no UUID; give it one with tune2fs or xfs_admin", device)
	}
	return strings.ToLower(found["UUID"]), nil
}

// learnUUID completes a recovered record, for as long as that is the volume's.
func (v *volume) learnUUID(r *record) {
	for v.record.Load() == r && isMounted(v.dir()) {
		if _, err := v.mountedUUID(context.Background(), r); err == nil {
			return
		}
		time.Sleep(probeRetry)
	}
}
