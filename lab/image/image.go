// Package image writes `docker save` archives from files on this machine, so
// that the lab needs no registry and no builder. It touches no runtime.
package image

import (
	"archive/tar"
	"bytes"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// Spec declares an image of one layer.
type Spec struct {
	Tag string
	// Files maps paths in the image to files on this machine.
	Files map[string]string
	// Trees maps paths in the image to folders on this machine, which keep their owners and modes.
	Trees map[string]string
	// Dirs are empty folders that anyone may write to.
	Dirs []string
	// Owners has the user and group of those files and folders that are not root's.
	Owners map[string]int
	Config v1.Config
}

// Image builds the image in memory. The same files give the same image id.
func (s Spec) Image() (v1.Image, error) {
	layer, err := s.layer()
	if err != nil {
		return nil, err
	}
	base, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, Config: s.Config, RootFS: v1.RootFS{Type: "layers"},
	})
	if err != nil {
		return nil, err
	}
	// Uncompressed, since every host of every test unpacks it.
	return mutate.AppendLayers(base, static.NewLayer(layer, types.DockerUncompressedLayer))
}

// Save writes the image to path.
func (s Spec) Save(path string) error {
	tag, err := name.NewTag(s.Tag)
	if err != nil {
		return err
	}
	img, err := s.Image()
	if err != nil {
		return err
	}
	return tarball.WriteToFile(path, tag, img)
}

func (s Spec) layer() ([]byte, error) {
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	for _, dir := range s.Dirs {
		if err := archive.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: strings.Trim(dir, "/") + "/", Mode: 0o1777, Uid: s.Owners[dir], Gid: s.Owners[dir]}); err != nil {
			return nil, err
		}
	}
	for _, path := range slices.Sorted(maps.Keys(s.Files)) {
		data, err := os.ReadFile(s.Files[path])
		if err != nil {
			return nil, err
		}
		if err := archive.WriteHeader(&tar.Header{Name: strings.TrimPrefix(path, "/"), Mode: 0o755, Size: int64(len(data)), Uid: s.Owners[path], Gid: s.Owners[path]}); err != nil {
			return nil, err
		}
		if _, err := archive.Write(data); err != nil {
			return nil, err
		}
	}
	for _, path := range slices.Sorted(maps.Keys(s.Trees)) {
		if err := addTree(archive, path, os.DirFS(s.Trees[path])); err != nil {
			return nil, err
		}
	}
	if err := archive.Close(); err != nil {
		return nil, err
	}
	return layer.Bytes(), nil
}

func addTree(archive *tar.Writer, at string, tree fs.FS) error {
	return fs.WalkDir(tree, ".", func(name string, _ fs.DirEntry, err error) error {
		info, statErr := fs.Stat(tree, name)
		if err = errors.Join(err, statErr); err != nil {
			return err
		}
		header, err := tar.FileInfoHeader(info, "")
		if err != nil {
			return err
		}
		header.Name = filepath.Join(at, name)[1:]
		if err := archive.WriteHeader(header); err != nil || info.IsDir() {
			return err
		}
		data, err := fs.ReadFile(tree, name)
		if err == nil {
			_, err = archive.Write(data)
		}
		return err
	})
}

// WorkloadTag names the test workload's image. No resolver knows its registry.
const WorkloadTag = "lab.invalid/workload:1"

// Workload is the image whose one file, /workload, is the given static program.
func Workload(program string) Spec {
	return Spec{Tag: WorkloadTag, Files: map[string]string{"/workload": program}, Config: v1.Config{Cmd: []string{"/workload"}}}
}
