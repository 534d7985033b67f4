package drbd

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/incumbent-ha/incumbent/daemon/agent/mirror"
	"github.com/incumbent-ha/incumbent/daemon/volume/aside"
	"github.com/incumbent-ha/incumbent/internal/loops"
)

// This file is for a host whose daemon is not at work. None of it loads the module.

// ours calls do for each of our resources, or only for those of some policies.
func ours(policies []string, do func(*kernel, status) error) error {
	k, err := findKernel()
	if k == nil {
		return err
	}
	all, err := k.all()
	for _, s := range all {
		if policy := s.policy(); policy != "" && (len(policies) == 0 || slices.Contains(policies, policy)) {
			if failure := do(k, s); failure != nil {
				err = errors.Join(err, fmt.Errorf("the mirror of %s: %w", policy, failure))
			}
		}
	}
	return err
}

// FailFrozen fails the frozen writes of the given policies' mirrors, or of all. It changes no mirror that is not frozen.
func FailFrozen(dirs Dirs, policies ...string) error {
	return ours(policies, func(k *kernel, s status) error {
		if !s.frozen {
			return nil
		}
		return k.cutOff(dirs, s)
	})
}

// TakeDown takes down the given policies' mirrors, or all, and keeps their data. One that is
// mounted is left so, with its link. If it is frozen, its writes are failed.
func TakeDown(dirs Dirs, policies ...string) error {
	if err := removeAll(dirs, policies); err != nil {
		return err
	}
	// A device is mounted also while its disk is detached.
	entries, err := os.ReadDir(dirs.Run)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if entry.IsDir() && (len(policies) == 0 || slices.Contains(policies, entry.Name())) {
			err = errors.Join(err, place{Dirs: dirs, policy: entry.Name()}.unmount())
		}
	}
	return err
}

func removeAll(dirs Dirs, policies []string) error {
	return ours(policies, func(k *kernel, s status) (err error) {
		if s.minor == noMinor {
			return k.remove(s.policy(), status{})
		}
		if s.frozen {
			err = k.cutOff(dirs, s)
		}
		// A primary that lost its peer first would freeze.
		if s.primary {
			if demoteErr := k.do(admSecondary, s.minor, group(groupRole, nil)); demoteErr != nil {
				return errors.Join(err, demoteErr)
			}
		}
		s, lookErr := k.again(s)
		if lookErr != nil || !s.exists() {
			return errors.Join(err, lookErr)
		}
		err = errors.Join(err, k.cutOff(dirs, s))
		return errors.Join(err, k.remove(s.policy(), s))
	})
}

// cutOff ends the link, notes whether the disk was whole, and then fails any frozen writes.
func (k *kernel) cutOff(dirs Dirs, s status) error {
	if err := k.disconnect(s); err != nil {
		return err
	}
	s, err := k.again(s)
	if err != nil {
		return err
	}
	if s.disk == upToDate {
		err = noteWhole(dirs.notebook(s.policy()), s)
	}
	if s.frozen {
		err = errors.Join(err, k.abort(s))
	}
	return err
}

// noteWhole saves what a daemon would have, on seeing the disk up to date with no link.
func noteWhole(book notebook, s status) error {
	note, err := book.load()
	if err != nil || note.Whole {
		return err
	}
	l, _, err := s.label(labelHint{})
	if err != nil || l.Volume == 0 {
		return err
	}
	if note.Volume != l.Volume {
		note = mirror.Note{Volume: l.Volume}
	}
	// The last stamp may have been on its way to the peer.
	note.Whole, note.PeerStamp = true, l.Stamp.Previous()
	return book.save(note)
}

type guarding struct {
	Dirs   Dirs
	Policy string
}

var guardParent = aside.Define("guard", func(ctx context.Context, g guarding) (struct{}, error) {
	// A parent that is not stuck has gone by the second look, and this process with it.
	for dying := false; loops.Sleep(ctx, time.Second/2); dying = aside.ParentIsDying() {
		if dying {
			_ = FailFrozen(g.Dirs, g.Policy) // There is nobody to tell, and it is tried again.
		}
	}
	return struct{}{}, nil
})

// KeptFile is an image in the data folder.
type KeptFile struct {
	Policy, Path string
	// Volume is 0 for a file that is damaged, or is no image.
	Volume uint64
	// Size is the volume's, and Allocated what the file takes of the disk.
	Size, Allocated int64
	// Aside is true if another volume has taken its name. InUse is true while its mirror is up.
	Aside, InUse bool
}

// Kept lists the images in the data folder, and changes nothing.
func Kept(dirs Dirs) ([]KeptFile, error) {
	entries, err := os.ReadDir(dirs.Data)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var kept []KeptFile
	for _, entry := range entries {
		name, isImage := strings.CutSuffix(entry.Name(), imageSuffix)
		if !isImage {
			continue
		}
		f := KeptFile{Path: filepath.Join(dirs.Data, entry.Name())}
		f.Policy, _, f.Aside = strings.Cut(name, ".")
		if im, err := openImage(f.Path, os.O_RDONLY); err == nil {
			f.Volume, f.Size, f.Allocated = im.Volume, im.backing(), im.allocated()
			_ = im.Close()
		} else if info, err := entry.Info(); err == nil {
			f.Allocated = info.Size()
		}
		if !f.Aside {
			if f.InUse, err = IsUp(f.Policy); err != nil {
				return nil, err
			}
		}
		kept = append(kept, f)
	}
	return kept, nil
}

// IsUp reports whether the kernel has a policy's mirror.
func IsUp(policy string) (up bool, err error) {
	err = ours([]string{policy}, func(*kernel, status) error {
		up = true
		return nil
	})
	return up, err
}

// Remove deletes an image for good, with its note. It refuses one that is in use.
func Remove(dirs Dirs, f KeptFile) error {
	if !f.Aside {
		if up, err := IsUp(f.Policy); err != nil {
			return err
		} else if up {
			return fmt.Errorf("the mirror of %s is in use; delete the policy first", f.Policy)
		}
		if err := os.RemoveAll(dirs.notebook(f.Policy).path); err != nil {
			return err
		}
	}
	return os.Remove(f.Path)
}
