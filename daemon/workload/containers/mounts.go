package containers

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

// mounts finds a missing source now, rather than in the middle of a takeover.
func (p *project) mounts(manifest *cluster.Manifest, index int, s *api.Service, onVolume []api.Mount, secrets map[string]string) ([]api.Mount, error) {
	unpacked, err := unpackCarried(p.File("carried"), manifest, secrets)
	if err != nil {
		return nil, err
	}
	var mounts, carried []api.Mount
	for _, m := range s.Mounts {
		if name, ok := m.Carried(); ok {
			m.Source = filepath.Join(unpacked, name)
			carried = append(carried, m)
		}
		if _, err := os.Stat(m.Source); m.Kind == api.MountBind && err != nil {
			return nil, fmt.Errorf("%s mounts %s, which must be on every candidate: %w", s.Name, m.Source, err)
		}
		mounts = append(mounts, m)
	}
	// The folder is mounted, not the file, so that the file can be replaced.
	mounts = append(mounts, api.Mount{Kind: api.MountBind, Source: p.LeaseDir(), Target: api.LeaseDir, ReadOnly: true})
	for i, f := range s.Files {
		path := p.File("file-" + strconv.Itoa(index) + "-" + strconv.Itoa(i))
		if err := errors.Join(os.WriteFile(path, f.Content, 0o600), os.Chown(path, f.UID, f.GID), os.Chmod(path, os.FileMode(f.Mode).Perm())); err != nil {
			return nil, err
		}
		mounts = append(mounts, api.Mount{Kind: api.MountBind, Source: path, Target: f.Target, ReadOnly: true})
	}
	all := slices.Clone(mounts)
	for _, m := range onVolume {
		all = append(all, api.Mount{Kind: api.MountVolume, Target: m.Target})
	}
	for _, folder := range carried {
		if err := makeMountPoints(folder, all); err != nil {
			return nil, err
		}
	}
	return mounts, nil
}
