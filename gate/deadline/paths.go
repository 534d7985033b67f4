// Package deadline is everything that the daemon and the watchdog share: each
// placement's pinned lease and its record, the bell that announces a change,
// the watchdog's heartbeat, and two advisory locks.
//
// The two programs are upgraded apart, so every format here has a version. The
// package decides nothing and kills nothing.
package deadline

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/incumbent-ha/incumbent/internal/durable"
)

// Paths says where the shared state lives. None of it survives a reboot.
type Paths struct {
	// Run is a directory on tmpfs.
	Run string
	// Pins is a directory on bpffs.
	Pins string
}

// DefaultPaths is where a host keeps the shared state.
var DefaultPaths = Paths{Run: "/run/incumbent", Pins: "/sys/fs/bpf/incumbent"}

// A name becomes a file name and a slice name, and bpffs allows no dot.
var nameText = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9_-]*$`)

func safeName(name string) bool { return len(name) <= 128 && nameText.MatchString(name) }

// CheckName refuses a policy name that cannot be part of a path.
func CheckName(policy string) error {
	if !safeName(policy) {
		return fmt.Errorf("policy name %q cannot name a fence: use letters, digits, - and _", policy)
	}
	return nil
}

// PinDir is the directory of one placement's pins.
func (p Paths) PinDir(policy string) string { return filepath.Join(p.Pins, "fences", policy) }

// RecordFile is the file of one placement's record.
func (p Paths) RecordFile(policy string) string {
	return filepath.Join(p.Run, "fences", policy+".json")
}

// Policies lists, in order, every policy that has a record or pins.
func (p Paths) Policies() ([]string, error) {
	var names []string
	var errs []error
	for _, root := range []string{p.Run, p.Pins} {
		entries, err := os.ReadDir(filepath.Join(root, "fences"))
		if !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
		for _, entry := range entries {
			if name := strings.TrimSuffix(entry.Name(), ".json"); safeName(name) {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names), errors.Join(errs...)
}

// Forget removes a placement's record and pins, which detaches its gate and
// cancels its kernel kill.
func (p Paths) Forget(policy string) error {
	if err := os.RemoveAll(p.RecordFile(policy)); err != nil {
		return err
	}
	return os.RemoveAll(p.PinDir(policy))
}

// writeJSON replaces a file in one step. It does not sync: the file is on tmpfs.
func writeJSON(path string, value any) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return durable.Swap(path, append(text, '\n'), 0o600)
}

// decode checks the version first, since a newer format may give any field another type.
func decode(text []byte, known int, into any) error {
	var head struct {
		Version int `json:"version"`
	}
	if err := json.Unmarshal(text, &head); err != nil {
		return err
	}
	switch {
	case head.Version < 1:
		return errors.New("it has no format version")
	case head.Version > known:
		return fmt.Errorf("it has format version %d and this program reads up to %d: upgrade it", head.Version, known)
	}
	return json.Unmarshal(text, into)
}
