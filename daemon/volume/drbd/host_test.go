package drbd

import (
	"context"
	"errors"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

// madeUpHost is a fit Ubuntu that has loaded nothing. Its modprobe touches no kernel.
type madeUpHost struct {
	files           fstest.MapFS
	version         string
	noTools, broken bool
	probed          []string
}

func (h *madeUpHost) put(name, text string) { h.files[name] = &fstest.MapFile{Data: []byte(text)} }

func newMadeUpHost() *madeUpHost {
	h := &madeUpHost{files: fstest.MapFS{}, version: "8.4.11"}
	h.put("etc/os-release", "ID=ubuntu\nID_LIKE=debian\n")
	h.put("proc/sys/kernel/osrelease", "6.8.0-1\n")
	h.put("proc/sys/net/core/netdev_max_backlog", "1000\n")
	h.put("lib/modules/6.8.0-1/modules.dep", "kernel/drbd.ko.zst: kernel/lru_cache.ko.zst\nkernel/wireguard.ko.zst:\n")
	return h
}

func (h *madeUpHost) system() hostSystem {
	find := func(program string) (string, error) {
		if h.noTools {
			return "", exec.ErrNotFound
		}
		return program, nil
	}
	return hostSystem{root: h.files, find: find, run: func(_ context.Context, program string, args ...string) (string, error) {
		if program == "modinfo" {
			return h.version, nil
		}
		if h.probed = append(h.probed, args[0]); h.broken {
			return "Key was rejected", errors.New("exit status 1")
		}
		h.put("sys/module/"+args[0]+"/version", h.version)
		return "", nil
	}}
}

func TestAnUnfitHostIsToldTheRemedyAndLoadsNothing(t *testing.T) {
	noDRBD := func(h *madeUpHost) {
		h.put("lib/modules/6.8.0-1/modules.dep", "kernel/wireguard.ko:\nkernel/drbd_transport_tcp.ko:\n")
	}
	for want, spoil := range map[string]func(*madeUpHost){
		"no drbd module; run `apt install linux-modules-extra-6.8.0-1`": noDRBD,
		"ELRepo":                      func(h *madeUpHost) { noDRBD(h); h.put("etc/os-release", `ID_LIKE="rhel centos fedora"`) },
		"no wireguard module":         func(h *madeUpHost) { h.put("lib/modules/6.8.0-1/modules.dep", "kernel/drbd.ko:\n") },
		"needs Linux 6.0 or newer":    func(h *madeUpHost) { h.put("proc/sys/kernel/osrelease", "5.15.0-1") },
		"6.5.0, are gone":             func(h *madeUpHost) { h.put("proc/sys/kernel/osrelease", "6.5.0") },
		"9.2.8, and DRBD 9 is not":    func(h *madeUpHost) { h.version = "9.2.8" },
		"9.1.0, and DRBD 9 is not":    func(h *madeUpHost) { h.put("sys/module/drbd/version", "9.1.0\n") },
		"drbd-utils is not installed": func(h *madeUpHost) { h.noTools = true },
		"in a container":              func(h *madeUpHost) { h.put(".dockerenv", "") },
		"a network namespace":         func(h *madeUpHost) { delete(h.files, "proc/sys/net/core/netdev_max_backlog") },
	} {
		h := newMadeUpHost()
		spoil(h)
		if got := h.system().load(t.Context()); !strings.Contains(got, want) || len(h.probed) > 0 {
			t.Errorf("got %q after loading %q, want %q", got, h.probed, want)
		}
	}
}

func TestModulesAreLoadedOnceAndOnlyWhenAskedFor(t *testing.T) {
	h := newMadeUpHost()
	if got := h.system().unfit(t.Context()); got != "" || len(h.probed) > 0 {
		t.Fatalf("got %q after loading %q", got, h.probed)
	}
	if got := h.system().load(t.Context()) + h.system().load(t.Context()); got != "" || !slices.Equal(h.probed, neededModules) {
		t.Errorf("got %q after loading %q", got, h.probed)
	}
	h = newMadeUpHost()
	h.broken = true
	if got := h.system().load(t.Context()); !strings.Contains(got, "Key was rejected") {
		t.Errorf("got %q", got)
	}
}
