package api

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
)

// The limits of one policy's carried files. Folders and links count as files.
const (
	MaxCarriedSize  = 1 << 20
	MaxCarriedFiles = 1000
	// maxCarriedPath is the longest path that Linux takes.
	maxCarriedPath = 4095
)

// carriedRoot begins the Source of a carried mount. No host can have such a
// path, so a release that carries no files fails to prepare, and mounts none of its own.
const carriedRoot = "/proc/carried-by-incumbent/"

// The kinds of carried file.
const (
	CarriedRegular = "file"
	CarriedFolder  = "folder"
	CarriedLink    = "link"
)

// CarriedFile is a file, folder or symbolic link that goes to a policy's
// candidates alone. It has no time, so that only an edit makes it differ.
type CarriedFile struct {
	// Path is relative. Its first element is what a mount names.
	Path string `json:"path"`
	Kind string `json:"kind"`
	// Mode has the permission bits and no others.
	Mode uint32 `json:"mode" file:"octal"`
	UID  uint32 `json:"uid,omitempty"`
	GID  uint32 `json:"gid,omitempty"`
	// Content is a file's bytes, or where a link leads.
	Content []byte `json:"content,omitempty"`
	// Secret is the name of the Compose secret that the file is. No call returns its Content.
	Secret string `json:"secret,omitempty"`
	// Encrypted stands for a secret's Content in a PolicyFile. Only the cluster's controllers can read it.
	Encrypted []byte `json:"encrypted,omitempty"`
}

// Carried is all of a policy's carried files, each after the folder that has it.
type Carried []CarriedFile

// CarriedSource is the Source of a mount of the carried file or folder with this path.
func CarriedSource(name string) string { return carriedRoot + name }

// Carried returns the path of the carried file or folder that is mounted, if one is.
func (m Mount) Carried() (name string, carried bool) {
	name, carried = strings.CutPrefix(m.Source, carriedRoot)
	return name, carried && m.Kind == MountBind && m.ReadOnly
}

// CarriesFiles reports whether the policy's containers mount carried files.
func (p *Policy) CarriesFiles() bool { return len(p.carriedNames()) > 0 }

func (p *Policy) carriedNames() (names []string) {
	if p.Project == nil {
		return nil
	}
	for _, s := range p.Project.Services {
		for _, m := range s.Mounts {
			if name, carried := m.Carried(); carried {
				names = append(names, name)
			}
		}
	}
	return names
}

// CarriedBy collects the policies' files for an ApplyRequest.
func CarriedBy(policies []Policy) map[string]Carried {
	all := map[string]Carried{}
	for _, p := range policies {
		if p.CarriesFiles() {
			all[p.Name] = p.Project.Carried
		}
	}
	return all
}

// Equal reports whether a container could tell no difference, and the same files are secret.
func (c Carried) Equal(other Carried) bool {
	return slices.EqualFunc(c, other, func(a, b CarriedFile) bool {
		return a.Path == b.Path && a.Kind == b.Kind && a.Mode == b.Mode && a.UID == b.UID && a.GID == b.GID &&
			a.Secret == b.Secret && bytes.Equal(a.Content, b.Content)
	})
}

// Check refuses files that are over the limits, that lack one which the policy
// mounts, or that could lead a node out of the folder where it puts them.
func (c Carried) Check(p *Policy) error {
	kinds, size := map[string]string{".": CarriedFolder}, 0
	for _, f := range c {
		if err := f.check(kinds); err != nil {
			return fmt.Errorf("the carried file %.200q %w", f.Path, err)
		}
		kinds[f.Path] = f.Kind
		if size += len(f.Content); size > MaxCarriedSize || len(c) > MaxCarriedFiles {
			return fmt.Errorf("the carried files are over the limit of %v or %d files", Bytes(MaxCarriedSize), MaxCarriedFiles)
		}
	}
	for _, name := range p.carriedNames() {
		if kinds[name] == "" || path.Dir(name) != "." || name == "." {
			return errors.New("a file that it mounts did not come with it")
		}
	}
	return nil
}

// check is given the kinds of the files before this one, by path.
func (f CarriedFile) check(kinds map[string]string) error {
	switch {
	case !fs.ValidPath(f.Path), len(f.Path) > maxCarriedPath, strings.ContainsRune(f.Path, 0):
		return errors.New("has no plain relative path")
	case kinds[f.Path] != "":
		return errors.New("is there twice")
	case kinds[path.Dir(f.Path)] != CarriedFolder:
		// Beneath a link, it would be written wherever that leads.
		return errors.New("is not in a folder that came before it")
	case f.Kind == CarriedLink && path.Dir(f.Path) == ".":
		// The runtime would follow it on the host, and mount what it found.
		return errors.New("is a link outside any folder")
	case f.Kind == CarriedLink && (len(f.Content) == 0 || len(f.Content) > maxCarriedPath || bytes.IndexByte(f.Content, 0) >= 0):
		return errors.New("is a link that leads to no path")
	case !slices.Contains([]string{CarriedRegular, CarriedFolder, CarriedLink}, f.Kind):
		return errors.New("is not a file, folder or link")
	case len(f.Secret) > maxCarriedPath || (f.Secret != "" && f.Kind != CarriedRegular):
		return errors.New("cannot be that secret")
	case f.Encrypted != nil && (f.Secret == "" || f.Content != nil):
		return errors.New("has `encrypted`, which goes only with `secret`, and in place of its text")
	case f.Mode > uint32(fs.ModePerm):
		return errors.New("has a mode with more than permissions")
	}
	return nil
}
