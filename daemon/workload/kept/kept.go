// Package kept knows what data a node keeps on its own disk, and whose it is,
// after the policy is deleted too. It deletes only a volume that it is asked
// to, and touches no container.
package kept

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/workload/runtimes"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/loops"
)

// releaseWait is how long a removal waits for the containers of a policy that has just been deleted to go.
const releaseWait = 5 * time.Second

// Store is one node's kept data. Its methods may be called concurrently.
type Store struct {
	dir     string
	runtime runtimes.Volumes
	// mu guards the file of owners.
	mu sync.Mutex
}

// Open touches nothing. Dir is the node's [runtimes.DataDir].
func Open(dir string, runtime runtimes.Volumes) *Store { return &Store{dir: dir, runtime: runtime} }

// Note remembers the policies' volumes and paths. Only a candidate may call it:
// what has the same name on another node is not theirs.
func (s *Store) Note(manifests ...*cluster.Manifest) error {
	return s.editOwners(func(owners []owner) []owner {
		for _, m := range manifests {
			for _, source := range m.Sources() {
				o := owner{Policy: m.Policy.Name, Name: source.Name, Kind: source.Kind, Source: source.Source, External: source.External}
				// An unmanaged path is a socket, a share or scratch.
				if source.Kind == api.MountBind && (m.Policy.Unmanaged(source.Place) || source.LooksLikeASocket()) {
					continue
				}
				if i := slices.IndexFunc(owners, o.same); i >= 0 {
					owners[i].External = owners[i].External || o.External
				} else {
					owners = append(owners, o)
				}
			}
		}
		return owners
	})
}

// CheckRuntime refuses to let a node whose runtime was changed make a policy's
// local volume anew, while the data is still with the other runtime.
func (s *Store) CheckRuntime(ctx context.Context, runtime string, m *cluster.Manifest) error {
	for _, place := range m.Data.Local() {
		if place.Kind != api.MountVolume {
			continue
		}
		here, err := s.runtime.Volume(ctx, place.Source)
		if err != nil {
			return err
		}
		var refusal error
		err = s.editOwners(func(owners []owner) []owner {
			o := owner{Policy: m.Policy.Name, Name: place.Name, Kind: place.Kind, Source: place.Source, Runtime: runtime}
			switch i := slices.IndexFunc(owners, o.same); {
			case i < 0:
				return append(owners, o)
			case here == nil && owners[i].Runtime != "" && owners[i].Runtime != runtime:
				refusal = fmt.Errorf("the data of %s is in %s's volume %s, and this node now runs %s; set `runtime: %[2]s` in its config again, "+
					"or copy the data into a volume of that name under %[4]s", place.Name, owners[i].Runtime, place.Source, runtime)
			default:
				owners[i].Runtime = runtime
			}
			return owners
		})
		if err := cmp.Or(err, refusal); err != nil {
			return err
		}
	}
	return nil
}

// List has a policy's data, or with "" all, with no node and no state.
func (s *Store) List(ctx context.Context, policy string, sized bool) ([]api.KeptData, error) {
	owners, err := s.readOwners()
	if err != nil {
		return nil, err
	}
	volumes, err := s.runtime.Volumes(ctx)
	if err != nil {
		return nil, err
	}
	kept := slices.DeleteFunc(attribute(volumes, owners), func(k api.KeptData) bool { return policy != "" && k.Policy != policy })
	if sized {
		kept = measure(ctx, kept)
	}
	slices.SortFunc(kept, func(a, b api.KeptData) int {
		return cmp.Or(cmp.Compare(a.Policy, b.Policy), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Source, b.Source))
	})
	return kept, nil
}

// attribute leaves out the volumes that have never been a policy's.
func attribute(volumes []runtimes.Volume, owners []owner) []api.KeptData {
	var kept []api.KeptData
	for _, v := range volumes {
		k := api.KeptData{Name: v.Name, Kind: api.MountVolume, Source: v.Name, Path: v.Path, External: v.Remote, Containers: v.UsedBy}
		own := slices.DeleteFunc(slices.Clone(owners), func(o owner) bool { return o.Kind != api.MountVolume || o.Source != v.Name })
		k.External = k.External || slices.ContainsFunc(own, func(o owner) bool { return o.External })
		for _, o := range own {
			k.Policy, k.Name = o.Policy, o.Name
			kept = append(kept, k)
		}
		if k.Policy = api.PolicyOfVolume(v.Name); len(own) == 0 && (v.Ours || k.Policy != "") {
			kept = append(kept, k)
		}
	}
	for _, o := range owners {
		if o.Kind == api.MountBind {
			kept = append(kept, api.KeptData{Policy: o.Policy, Name: o.Name, Kind: o.Kind, Source: o.Source, Path: o.Source})
		}
	}
	return kept
}

// Remove deletes a volume, and returns nil only once it has seen it gone. The
// manifests are the node's own, which may be newer than a restored controller's.
func (s *Store) Remove(ctx context.Context, name string, manifests func() []*cluster.Manifest) error {
	var refusal error
	for began := time.Now(); ; {
		err := s.removeOnce(ctx, name, manifests())
		if _, refused := errors.AsType[*api.Error](err); refused || errors.Is(err, runtimes.ErrVolumeInUse) {
			refusal = err
		} else if err == nil || ctx.Err() == nil {
			return err
		}
		if time.Since(began) > releaseWait || !loops.Sleep(ctx, 100*time.Millisecond) {
			return cmp.Or(refusal, err) // A try that was cut short must not hide what was in the way.
		}
	}
}

func (s *Store) removeOnce(ctx context.Context, name string, manifests []*cluster.Manifest) error {
	kept, err := s.List(ctx, "", false)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(kept, func(k api.KeptData) bool { return k.Source == name })
	if i < 0 {
		return fmt.Errorf("the node keeps no volume %q", name)
	}
	kept[i].NodeID = "this node"
	if err := cluster.Judge(kept[i], manifests).CheckRemovable(); err != nil {
		return err
	}
	if err := s.runtime.RemoveVolume(ctx, name); err != nil {
		return err
	}
	if left, err := s.runtime.Volume(ctx, name); err != nil {
		return err
	} else if left != nil {
		return fmt.Errorf("%w, in %s", runtimes.ErrVolumeInUse, left.Path)
	}
	// A later volume of that name may be anyone's.
	return s.editOwners(func(owners []owner) []owner {
		return slices.DeleteFunc(owners, func(o owner) bool { return o.Kind == api.MountVolume && o.Source == name })
	})
}
