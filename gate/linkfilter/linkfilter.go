// Package linkfilter owns the link filter: a socket filter that
// drops what arrives on a socket once its link's window has ended. It touches
// only the sockets that it is given, and decides no window.
//
// Nothing is pinned. The filter lives as long as the sockets, which die with
// the daemon, and it needs no help from a daemon that is stopped.
package linkfilter

import (
	"errors"
	"fmt"
	"sync"
	"syscall"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/incumbent-ha/incumbent/bpf"
)

// Link numbers one link in the kernel.
type Link uint64

// Filter is the loaded filter and its maps.
type Filter struct {
	// mu is held shared by every use of objects, and alone by Grow and Close. Connections
	// outlive Close, and must not use a descriptor whose number has been given out again.
	mu      sync.RWMutex
	objects bpf.LinkObjects
	// outgrown are the earlier objects, which keep the sockets that were attached to them.
	outgrown []bpf.LinkObjects
}

// Load loads a filter with room for so many sockets at once.
func Load(sockets int) (*Filter, error) {
	objects, err := load(sockets, nil)
	if err != nil {
		return nil, err
	}
	return &Filter{objects: objects}, nil
}

func load(sockets int, shared map[string]*ebpf.Map) (objects bpf.LinkObjects, err error) {
	spec, err := bpf.LoadLink()
	if err != nil {
		return objects, fmt.Errorf("read the link filter: %w", err)
	}
	spec.Maps[bpf.LinkMapLinkSockets].MaxEntries = uint32(sockets)
	if err := spec.LoadAndAssign(&objects, &ebpf.CollectionOptions{MapReplacements: shared}); err != nil {
		return objects, fmt.Errorf("load the link filter, which needs root and BPF socket filters: %w", err)
	}
	return objects, nil
}

// Grow makes room for so many sockets at once. A map cannot grow, so later sockets get a second
// filter, which reads the same windows. The room at least doubles, which bounds the number of filters.
// Calls of Grow must not overlap.
func (f *Filter) Grow(sockets int) error {
	f.mu.RLock()
	old := f.objects
	room := int(old.LinkSockets.MaxEntries())
	if sockets <= room {
		f.mu.RUnlock()
		return nil
	}
	larger, err := load(max(sockets, 2*room), map[string]*ebpf.Map{bpf.LinkMapLinkWindows: old.LinkWindows, bpf.LinkMapLinkDrops: old.LinkDrops})
	f.mu.RUnlock()
	if err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.objects, f.outgrown = larger, append(f.outgrown, old)
	return nil
}

// Set ends a link's window at until, in nanoseconds of the kernel's CLOCK_BOOTTIME.
func (f *Filter) Set(link Link, until uint64) error {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.objects.LinkWindows.Put(uint64(link), until)
}

// Remove forgets a link, which closes it.
func (f *Filter) Remove(link Link) error {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.objects.LinkWindows.Delete(uint64(link))
}

// Attach puts a socket behind a link's window until detach is called, which
// must happen before the socket is closed: a graceful close needs its ACKs.
func (f *Filter) Attach(conn syscall.Conn, link Link) (detach func(), err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	var cookie uint64
	var sockets *ebpf.Map
	var failed error
	err = raw.Control(func(fd uintptr) {
		f.mu.RLock()
		defer f.mu.RUnlock()
		sockets = f.objects.LinkSockets
		cookie, failed = f.attach(int(fd), link)
	})
	if err = errors.Join(err, failed); err != nil {
		return nil, fmt.Errorf("attach the link filter: %w", err)
	}
	return func() {
		_ = raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_DETACH_BPF, 0) })
		f.mu.RLock()
		defer f.mu.RUnlock()
		_ = sockets.Delete(cookie)
	}, nil
}

func (f *Filter) attach(fd int, link Link) (uint64, error) {
	cookie, err := unix.GetsockoptUint64(fd, unix.SOL_SOCKET, unix.SO_COOKIE)
	if err != nil {
		return 0, err
	}
	if err := f.objects.LinkSockets.Put(cookie, uint64(link)); err != nil {
		return 0, err
	}
	if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ATTACH_BPF, f.objects.LinkFilter.FD()); err != nil {
		return 0, errors.Join(err, f.objects.LinkSockets.Delete(cookie))
	}
	return cookie, nil
}

// Drops counts the packets that the filter has dropped.
func (f *Filter) Drops() (uint64, error) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	var n uint64
	err := f.objects.LinkDrops.Lookup(uint32(0), &n)
	return n, err
}

// Close releases the filter. Sockets that are attached keep their filter.
func (f *Filter) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	err := f.objects.Close()
	for _, old := range f.outgrown {
		err = errors.Join(err, old.Close())
	}
	return err
}
