package drbd

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/durable"
)

// This file tells of a node's disks before a policy is applied, and after it is deleted. None of it loads the module.

// checking keeps two surveys from taking each other's use of a device for a user's.
var checking sync.Mutex

// Survey says what the node keeps under a policy's name, what it has room for, and what is wrong with its place.
// It makes no file system and changes no image. An error means that the node cannot say what it keeps.
func Survey(ctx context.Context, dirs Dirs, policy string, v *api.Volume) (found cluster.MirrorFinding, err error) {
	p := place{Dirs: dirs, policy: policy, device: v.Device}
	if p.device != "" && !isMounted(p.dir()) {
		checking.Lock()
		defer checking.Unlock()
		// A mount point of its own, so that the unmount cannot take the device from a replica that opens meanwhile.
		p.Run = filepath.Join(dirs.Run, ".survey")
		if err = p.mount(); errors.Is(err, errBlank) {
			err = p.checkUnsigned(ctx)
		} else if err == nil {
			defer func() { err = errors.Join(err, p.unmount()) }()
		}
		if errors.Is(err, errUnusable) {
			return cluster.MirrorFinding{Unfit: err.Error(), Missing: dirs.notedVolume(policy)}, nil
		} else if err != nil {
			return found, err
		}
	}
	return p.finding()
}

func (p place) finding() (found cluster.MirrorFinding, err error) {
	im, err := openImage(p.image(), os.O_RDONLY)
	var fault string
	switch {
	case errors.Is(err, fs.ErrNotExist):
		fault = "is missing"
	case errors.Is(err, errNoFrame):
		fault = "is damaged, or has been swapped for another file"
	case err != nil:
		return found, err
	default:
		defer im.Close()
		found.Volume, found.Size, fault = im.Volume, im.backing(), "has been swapped for another volume's"
	}
	found.Capacity = p.capacity(found.Volume, im)
	// The note is the only sign that the node once had the data. A remade policy must not start empty in its place.
	if noted := p.notedVolume(p.policy); noted != 0 && noted != found.Volume {
		found.Missing = noted
		file := p.image()
		if p.device != "" {
			file = "on " + p.device
		}
		found.Unfit = fmt.Sprintf("the mirror's backing file %s %s; put the right one back, or, if the policy is deleted and "+
			"this node's data is not needed, run `incumbent volume rm %s --node NODE`", file, fault, p.policy)
	}
	return found, nil
}

// notedVolume is the one that the node has a note of, or 0.
func (d Dirs) notedVolume(policy string) uint64 {
	book := d.notebook(policy)
	note, _ := book.load() // A note that cannot be read names none.
	return note.Volume
}

// Frozen lists the policies whose mirrors acknowledge no write.
func Frozen() (policies []string, err error) {
	err = ours(nil, func(_ *kernel, s status) error {
		if s.frozen {
			policies = append(policies, s.policy())
		}
		return nil
	})
	return policies, err
}

// Abandon ends the link of each mirror that is still up, so that it cannot freeze later. One that is written to loses its disk.
func Abandon(dirs Dirs) error {
	return ours(nil, func(k *kernel, s status) error { return k.cutOff(dirs, s) })
}

// sourcePrefix makes a file's name differ from any runtime's name for a volume.
const sourcePrefix = "mirror:"

// Listed is [Kept] as `volume ls` has it, for a policy or with "" for all. It
// also has each note whose image is not beside it, but gone or on a device.
func Listed(dirs Dirs, policy string) ([]api.KeptData, error) {
	files, err := keptWithNotes(dirs)
	var listed []api.KeptData
	for _, f := range files {
		if policy == "" || policy == f.Policy {
			listed = append(listed, f.listed())
		}
	}
	return listed, err
}

func keptWithNotes(dirs Dirs) ([]KeptFile, error) {
	files, err := Kept(dirs)
	entries, _ := os.ReadDir(dirs.Data) // Kept has said why it cannot be read.
	for _, entry := range entries {
		policy, _, _ := strings.Cut(entry.Name(), ".")
		path := filepath.Join(dirs.Data, entry.Name())
		_, imageErr := os.Lstat(place{Dirs: dirs, policy: policy}.image())
		if path == dirs.notebook(policy).path && errors.Is(imageErr, fs.ErrNotExist) {
			files = append(files, KeptFile{Policy: policy, Path: path})
		}
	}
	return files, err
}

func (f KeptFile) listed() api.KeptData {
	file := filepath.Base(f.Path)
	k := api.KeptData{Policy: f.Policy, Name: "mirror", Kind: api.KeptMirror, Source: sourcePrefix + file, Path: f.Path, Size: &f.Allocated}
	switch {
	case f.Aside:
		k.Name, k.Kind = "mirror"+strings.TrimSuffix(strings.TrimPrefix(file, f.Policy), imageSuffix), api.KeptMirrorAside
	case !strings.HasSuffix(file, imageSuffix):
		k.Name = "mirror-note"
	}
	return k
}

// IsListed reports whether a source is of the kind that [Listed] gives.
func IsListed(source string) bool { return strings.HasPrefix(source, sourcePrefix) }

// RemoveListed deletes what [Listed] has under a source, unless it is up or one of the manifests may need it.
func RemoveListed(dirs Dirs, source string, manifests []*cluster.Manifest) error {
	files, err := keptWithNotes(dirs)
	if err != nil {
		return err
	}
	for _, f := range files {
		k := f.listed()
		if k.NodeID = "this node"; k.Source != source {
			continue
		}
		if err := cluster.Judge(k, manifests).CheckRemovable(); err != nil {
			return err
		}
		// A note alone is gone by the time that its path is removed.
		if err := Remove(dirs, f); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return durable.Sync(dirs.Data)
	}
	return fmt.Errorf("this node keeps no %s", source)
}
