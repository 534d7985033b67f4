package kept

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/incumbent-ha/incumbent/internal/durable"
)

const ownersVersion = 1

// ownersFile is beside the data and not among the node's keys, so it lasts as long as what it describes.
type ownersFile struct {
	Version int     `json:"version"`
	Owners  []owner `json:"owners"`
}

// owner says that a policy has had a volume or a host's path.
type owner struct {
	Policy   string `json:"policy"`
	Name     string `json:"name"`
	Kind     string `json:"kind"`
	Source   string `json:"source"`
	External bool   `json:"external,omitempty"`
	// Runtime is the one that last had the volume, while that was the policy's only copy of its data.
	Runtime string `json:"runtime,omitempty"`
}

func (o owner) same(other owner) bool {
	return o.Policy == other.Policy && o.Kind == other.Kind && o.Source == other.Source
}

func (s *Store) ownersPath() string { return filepath.Join(s.dir, "owners.json") }

func (s *Store) readOwners() ([]owner, error) {
	text, err := os.ReadFile(s.ownersPath())
	if os.IsNotExist(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var file ownersFile
	err = json.Unmarshal(text, &file)
	if file.Version > ownersVersion {
		return nil, fmt.Errorf("%s has format version %d and this daemon reads up to %d; upgrade the daemon", s.ownersPath(), file.Version, ownersVersion)
	} else if err != nil {
		return nil, fmt.Errorf("read %s: %w; delete that one file, which only says whose each volume was", s.ownersPath(), err)
	}
	return file.Owners, nil
}

// editOwners touches the disk only for a change.
func (s *Store) editOwners(edit func([]owner) []owner) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	before, err := s.readOwners()
	if err != nil {
		return err
	}
	after := edit(slices.Clone(before))
	if slices.Equal(before, after) {
		return nil
	}
	text, err := json.Marshal(ownersFile{ownersVersion, after})
	if err != nil {
		return err
	}
	return durable.WriteFile(s.ownersPath(), text, 0o600)
}
