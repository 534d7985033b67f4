package sockets

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/incumbent-ha/incumbent/gate/cgroup"
)

// maxDescriptors bounds the search of one process. A server opens its listeners before its connections.
const maxDescriptors = 512

// CgroupBelow returns the socket's cgroup if that is the root or lies below it, and else "".
func (s Socket) CgroupBelow(root cgroup.Dir) (found cgroup.Dir, err error) {
	err = filepath.WalkDir(string(root), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			var id uint64
			if id, err = cgroup.Dir(path).ID(); err == nil && id == s.Cgroup {
				found = cgroup.Dir(path)
				return fs.SkipAll
			}
		}
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENODEV) {
			return nil // It was removed meanwhile.
		}
		return err
	})
	return found, err
}

// Open reports whether the socket still listens.
func (s Socket) Open() (bool, error) {
	all, err := List(s.Protocol)
	return slices.ContainsFunc(all, func(other Socket) bool { return other.Inode == s.Inode }), err
}

// Program names a process of the cgroup that has the socket, or is empty.
func (s Socket) Program(in cgroup.Dir) string {
	procs, _ := os.ReadFile(filepath.Join(string(in), "cgroup.procs"))
	for pid := range strings.FieldsSeq(string(procs)) {
		if s.heldBy(pid) {
			name, _ := os.ReadFile("/proc/" + pid + "/comm")
			return strings.TrimSpace(string(name))
		}
	}
	return ""
}

func (s Socket) heldBy(pid string) bool {
	dir, err := os.Open("/proc/" + pid + "/fd")
	if err != nil {
		return false
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(maxDescriptors)
	want := fmt.Sprintf("socket:[%d]", s.Inode)
	return slices.ContainsFunc(names, func(name string) bool {
		target, _ := os.Readlink(filepath.Join(dir.Name(), name))
		return target == want
	})
}
