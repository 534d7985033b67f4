package release

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/durable"
)

// DefaultStateDir is where a daemon keeps its state.
const DefaultStateDir = "/var/lib/incumbent"

const stateVersion = 1

// Store is the folder of a host's releases. Only the daemon writes to it.
type Store string

// In returns the store of a state directory.
func In(stateDir string) Store { return Store(filepath.Join(stateDir, "releases")) }

func (s Store) stateFile() string { return filepath.Join(string(s), "state.json") }

// dir keeps releases apart from the store's own files, whatever their versions are called.
func (s Store) dir(version string) string { return filepath.Join(string(s), "v"+version) }

// Program is the path of one of a staged release's programs.
func (s Store) Program(version, program string) string { return filepath.Join(s.dir(version), program) }

// Running returns the release that this process is of, which is empty for a
// packaged program, and the folder that it was started from.
func (s Store) Running() (release, dir string, err error) {
	self, err := os.Executable()
	if err != nil {
		return "", "", err
	}
	dir = filepath.Dir(self)
	// Either path may lead through a symbolic link.
	store, storeErr := os.Stat(string(s))
	above, aboveErr := os.Stat(filepath.Dir(dir))
	if storeErr == nil && aboveErr == nil && os.SameFile(store, above) {
		release = filepath.Base(dir)[1:]
	}
	return release, dir, nil
}

// Read gives the zero state on a host that was never upgraded.
func (s Store) Read() (State, error) {
	var state State
	text, err := os.ReadFile(s.stateFile())
	if errors.Is(err, fs.ErrNotExist) {
		return state, nil
	} else if err != nil {
		return state, err
	}
	switch err := json.Unmarshal(text, &state); {
	case state.Version > stateVersion:
		return State{}, api.Errorf(api.CodeNewerVersion, "%s has version %d, and this program reads %d", s.stateFile(), state.Version, stateVersion).
			WithRemedy("install the release that wrote it")
	case err != nil:
		return State{}, fmt.Errorf("%s is damaged: %w", s.stateFile(), err)
	case state.Version != stateVersion:
		return State{}, fmt.Errorf("%s is damaged: it has no version", s.stateFile())
	}
	return state, nil
}

// Write returns once the state is on disk. It replaces a damaged one, and never a later release's.
func (s Store) Write(state State) error {
	if _, err := s.Read(); api.CodeOf(err) == api.CodeNewerVersion {
		return err
	}
	state.Version = stateVersion
	text, err := json.Marshal(state)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(string(s), 0o755); err != nil {
		return err
	}
	if err := durable.ReplaceFile(s.stateFile(), append(text, '\n'), 0o644); err != nil {
		return err
	}
	return durable.Sync(string(s))
}

// Prune removes every release but those named.
func (s Store) Prune(keep ...string) error {
	entries, err := os.ReadDir(string(s))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if entry.IsDir() && !slices.Contains(keep, entry.Name()[1:]) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(string(s), entry.Name())))
		}
	}
	return err
}
