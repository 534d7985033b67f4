package cgroup

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/incumbent-ha/incumbent/internal/kernel"
	"github.com/incumbent-ha/incumbent/internal/loops"
)

// A hybrid host's runtimes pause a container with the freezer of cgroup v1, under the same path.
const hybridMount, hybridFreezer = "/sys/fs/cgroup/unified/", "/sys/fs/cgroup/freezer/"

func (d Dir) v1Freezer() (Dir, bool) {
	path, hybrid := strings.CutPrefix(string(d), hybridMount)
	return Dir(hybridFreezer + path), hybrid
}

func (d Dir) has(file, text string) bool {
	content, _ := kernel.ReadFile(d.file(file)) // One that is gone has nothing.
	return bytes.Contains(content, []byte(text))
}

// Paused says whether the cgroup has processes that a freezer holds while this one runs.
func (d Dir) Paused() bool {
	if v1, hybrid := d.v1Freezer(); hybrid && v1.has("freezer.self_freezing", "1") {
		return true
	}
	// An empty cgroup counts as frozen below a closed one, and a fence kills before it closes.
	if !d.has("cgroup.events", "populated 1\nfrozen 1") {
		return false
	}
	// The mount's root and what is above it hold this process too, which is then about to stop, or has just woken.
	for ; d.parent().has("cgroup.max.depth", "\n"); d = d.parent() {
		if d.has("cgroup.freeze", "1") {
			return true
		}
	}
	return false
}

func (d Dir) parent() Dir { return Dir(filepath.Dir(string(d))) }

// Unpause undoes a pause of this very cgroup. One that is below a closed cgroup stays stopped.
func (d Dir) Unpause() error { return errors.Join(d.Open(), d.thawV1()) }

func (d Dir) thawV1() error {
	v1, hybrid := d.v1Freezer()
	if !hybrid {
		return nil
	}
	dirs, err := v1.subtree()
	for _, dir := range dirs {
		err = errors.Join(err, dir.write("freezer.state", "THAWED"))
	}
	return err
}

// Changes signals each time that the cgroup has frozen, thawed, filled or emptied, until the
// context ends. It may signal for nothing, and tells nothing of the freezer of cgroup v1.
func (d Dir) Changes(ctx context.Context) (<-chan struct{}, error) {
	events, err := os.Open(d.file("cgroup.events"))
	if err != nil {
		return nil, err
	}
	raw, err := events.SyscallConn()
	if err != nil {
		return nil, errors.Join(err, events.Close())
	}
	context.AfterFunc(ctx, func() { events.Close() })
	changes := make(chan struct{}, 1)
	// The kernel wakes the file's pollers at each change. Only its closing ends this.
	go func() { _ = raw.Read(func(uintptr) bool { loops.Poke(changes); return false }) }()
	return changes, nil
}
