package compose

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"unicode/utf8"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/userfile"
)

var errTooMuch = fmt.Errorf("with it the policy's files are over the limit of %v or %d files", api.Bytes(api.MaxCarriedSize), api.MaxCarriedFiles)

// carrier reads the files that go to a policy's candidates.
type carrier struct {
	*converter
	// writable are the host's paths that some service writes to.
	writable []string
	read     map[string]*tree
	files    api.Carried
	size     int
	full     bool
}

// tree is a file or folder that has been read, however many services mount it.
type tree struct {
	// name is its path among the carried files.
	name string
	// holes are the paths in it that are not carried, relative to it.
	holes []string
}

// carry points each mount that can be carried at its files, and adds those to the project.
func (c *converter) carry(project *api.Project) {
	k := carrier{converter: c, read: map[string]*tree{}}
	for _, s := range project.Services {
		for _, m := range s.Mounts {
			if m.Kind == api.MountBind && !m.ReadOnly {
				k.writable = append(k.writable, path.Clean(m.Source))
			}
		}
	}
	slices.Sort(k.writable)
	for i := range project.Services {
		s := &project.Services[i]
		for j, m := range s.Mounts {
			if m.Kind == api.MountBind && m.ReadOnly && m.Source != "" {
				k.mount(s, j)
			}
		}
	}
	project.Carried = k.files
}

func (k *carrier) mount(s *api.Service, index int) {
	m := &s.Mounts[index]
	source := path.Clean(m.Source)
	secretAt, isSecret := k.secretKeys[mountAt{s.Name, m.Target}]
	if k.unmanaged(source) {
		return
	}
	if data, isView := k.viewOf(source); isView && !isSecret {
		m.Source, m.Name = data, k.inProject(data)
		return
	}
	// A socket, a pipe or a device is the host's own.
	if info, err := os.Stat(source); (err == nil && !info.IsDir() && !info.Mode().IsRegular()) || (m.Name == "" && !isSecret) {
		if !onEveryHost(source) {
			k.notice(api.CodeLocalMount, "%s is not copied: it must be at that path on every candidate", source)
		}
		return
	}
	t, err := k.tree(source)
	if err != nil {
		name := cmp.Or(m.Name, source)
		k.bad.Add(cmp.Or(secretAt, fmt.Sprintf("services.%s.volumes[%d]", s.Name, index)),
			"%s cannot be carried to the candidates: %v; %s, or put it at %s on every candidate and add `unmanagedData: [%q]` to the policy",
			name, err, remedyFor(err), source, name)
		return
	}
	m.Source = api.CarriedSource(t.name)
	// What is left out is mounted from where it is, so the container sees the whole folder.
	within := m.Target
	for _, hole := range t.holes {
		data := path.Join(source, hole)
		if target := path.Join(within, hole); !covers(s, within, target) {
			s.Mounts = append(s.Mounts, api.Mount{Kind: api.MountBind, Source: data, Name: k.inProject(data), Target: target, ReadOnly: true})
		}
	}
}

// onEveryHost reports whether every host has a path, which is mounted to see that host's own.
func onEveryHost(source string) bool {
	return slices.Contains([]string{"/", "/dev", "/etc", "/etc/localtime", "/lib/modules", "/proc", "/run", "/sys", "/sys/fs/cgroup", "/var/log", "/var/run"}, source)
}

// covers reports whether a service mounts something inside a folder that hides a path.
func covers(s *api.Service, folder, target string) bool {
	hides := func(at string) bool {
		relative, inside := api.Beneath(folder, at)
		_, over := api.Beneath(at, target)
		return inside && relative != "." && over
	}
	return slices.ContainsFunc(s.Mounts, func(m api.Mount) bool { return hides(m.Target) }) ||
		slices.ContainsFunc(s.Files, func(f api.File) bool { return hides(f.Target) })
}

func remedyFor(err error) string {
	switch {
	case errors.Is(err, errTooMuch):
		return "mount less, or build it into the image"
	case errors.Is(err, fs.ErrNotExist):
		return "create it"
	case errors.Is(err, fs.ErrPermission):
		return "apply as a user who can read it"
	}
	return "move that away"
}

func (k *carrier) unmanaged(source string) bool {
	return k.policy.Unmanaged(k.policy.PlaceOf("", api.Mount{Kind: api.MountBind, Source: source, Name: k.inProject(source)}))
}

// viewOf finds a path at or beneath a writable one, perhaps by way of a link. A copy of it would go stale.
func (k *carrier) viewOf(source string) (data string, isView bool) {
	for _, resolve := range []func(string) string{path.Clean, withoutLinks} {
		for _, dir := range k.writable {
			if relative, within := api.Beneath(resolve(dir), resolve(source)); within {
				return path.Join(dir, relative), true
			}
		}
	}
	return "", false
}

func withoutLinks(name string) string {
	resolved, _ := filepath.EvalSymlinks(name) // A path that is not there has no link.
	return cmp.Or(resolved, name)
}

// tree follows a link at the source itself, as a bind mount does, and none beneath it.
func (k *carrier) tree(source string) (*tree, error) {
	if t := k.read[source]; t != nil {
		return t, nil
	}
	t := &tree{name: strconv.Itoa(len(k.read))}
	k.read[source] = t
	for _, dir := range k.writable {
		if relative, within := api.Beneath(source, dir); within && relative != "." {
			t.holes = append(t.holes, relative)
		}
	}
	info, err := os.Stat(source)
	// One refusal for the size is enough.
	if err == nil && !k.full {
		err = k.add(t, source, ".", info)
		k.full = errors.Is(err, errTooMuch)
	}
	t.holes = slices.Compact(slices.Sorted(slices.Values(t.holes)))
	return t, err
}

func (k *carrier) add(t *tree, source, relative string, info fs.FileInfo) (err error) {
	name := filepath.Join(source, relative)
	f := api.CarriedFile{Path: path.Join(t.name, relative), Mode: uint32(info.Mode().Perm())}
	if owner, ok := info.Sys().(*syscall.Stat_t); ok {
		f.UID, f.GID = owner.Uid, owner.Gid
	}
	switch {
	case !utf8.ValidString(relative):
		err = fmt.Errorf("the name %q is not UTF-8", name)
	case info.IsDir():
		f.Kind = api.CarriedFolder
	case info.Mode().IsRegular():
		f.Kind, f.Secret = api.CarriedRegular, k.secretAt(name)
		f.Content, err = userfile.ReadUpTo(name, api.MaxCarriedSize-k.size)
	case info.Mode()&fs.ModeSymlink != 0:
		var to string
		to, err = os.Readlink(name)
		f.Kind, f.Content = api.CarriedLink, []byte(to)
	default:
		err = fmt.Errorf("%q is a socket, a pipe or a device", name)
	}
	if err != nil {
		return err
	}
	k.files, k.size = append(k.files, f), k.size+len(f.Content)
	if k.size > api.MaxCarriedSize || len(k.files) > api.MaxCarriedFiles {
		return errTooMuch
	}
	if info.IsDir() {
		return k.addEntries(t, source, relative)
	}
	return nil
}

// secretAt names the Compose secret that a file is, or is a part of. It may also be in a folder that is mounted whole.
func (k *carrier) secretAt(name string) string {
	for _, key := range sorted(k.source.Secrets) {
		if file := k.source.Secrets[key].File; file != "" {
			if relative, within := api.Beneath(withoutLinks(file), withoutLinks(name)); within {
				return path.Join(key, relative)
			}
		}
	}
	return ""
}

func (k *carrier) addEntries(t *tree, source, folder string) error {
	names, err := namesIn(filepath.Join(source, folder))
	if err != nil {
		return err
	}
	for _, name := range names {
		relative := path.Join(folder, name)
		full := filepath.Join(source, relative)
		if slices.Contains(t.holes, relative) || k.unmanaged(full) {
			k.leaveOut(t, full, relative)
			continue
		}
		info, err := os.Lstat(full)
		if err == nil {
			err = k.add(t, source, relative, info)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// leaveOut puts an empty file in a file's place, to mount it on. A node makes
// such places itself, but cannot tell what a path on a volume is before it has the volume.
func (k *carrier) leaveOut(t *tree, full, relative string) {
	t.holes = append(t.holes, relative)
	if info, err := os.Stat(full); err == nil && !info.IsDir() {
		k.files = append(k.files, api.CarriedFile{Path: path.Join(t.name, relative), Kind: api.CarriedRegular})
	}
}

// namesIn lists a folder in order, and does not read a huge one to its end.
func namesIn(dir string) ([]string, error) {
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	names, err := f.Readdirnames(api.MaxCarriedFiles + 1)
	if len(names) > api.MaxCarriedFiles {
		return nil, errTooMuch
	} else if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	slices.Sort(names)
	return names, nil
}
