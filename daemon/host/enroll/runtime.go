package enroll

import (
	"cmp"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/workload/runtimes"
	"github.com/incumbent-ha/incumbent/internal/config"
)

// This file chooses the container runtime of a host that is about to become a node. A node never chooses again.

// Runtimes is what a host's files show of its container runtimes.
type Runtimes struct {
	Docker, Containerd Presence
	// DockerHasRun is true if Docker has left its data folder.
	DockerHasRun bool
	// Podman is true if Docker's socket is Podman's.
	Podman bool
	// Volumes is true if the host keeps volumes from its time as a node with containerd.
	Volumes bool
}

// Presence is how much there is of a runtime.
type Presence uint8

// The degrees of presence.
const (
	Absent Presence = iota
	Stopped
	Running
)

// findRuntimes connects to nothing: that would start a Docker which systemd only listens for.
func findRuntimes(root, stateDir string, onPath func(program string) bool) (r Runtimes) {
	has := func(path string) bool {
		_, err := os.Stat(filepath.Join(root, path))
		return err == nil
	}
	presence := func(runtime string, installed bool) Presence {
		info, err := os.Stat(filepath.Join(root, (&config.Config{Runtime: runtime}).Socket()))
		switch {
		case err == nil && info.Mode()&fs.ModeSocket != 0:
			return Running
		case installed:
			return Stopped
		}
		return Absent
	}
	target, _ := os.Readlink(filepath.Join(root, "run/docker.sock"))
	r.Podman = strings.Contains(target, "podman")
	// Others offer Docker's socket and its command too, so only its daemon counts.
	if !r.Podman && (onPath("dockerd") || has("run/docker.pid") || has("snap/docker/current")) {
		r.Docker = presence(config.RuntimeDocker, true)
	}
	r.DockerHasRun = has("var/lib/docker")
	r.Containerd = presence(config.RuntimeContainerd, onPath("containerd"))
	for _, shelf := range runtimes.VolumeFolders(stateDir) {
		volumes, _ := os.ReadDir(filepath.Join(root, shelf))
		r.Volumes = r.Volumes || len(volumes) > 0
	}
	return r
}

func onPath(program string) bool {
	_, err := exec.LookPath(program)
	return err == nil
}

// choose takes the runtime that the user has named, if any. The note says what the choice is, why, and how to make the other.
func (r Runtimes) choose(named, configPath string) (runtime, note string) {
	instead := func(other string) string {
		return " To use " + other + " instead, set `runtime: " + strings.ToLower(other) + "` in " + configPath + " and restart incumbentd."
	}
	switch {
	case named == config.RuntimeDocker:
		return named, "It runs containers with Docker."
	case named != "":
		// A name that is no runtime's is refused with the rest of the config.
		return named, "It runs containers with containerd."
	case r.Docker != Absent && r.Volumes:
		return config.RuntimeContainerd, "It runs containers with containerd, since it has volumes that were made with that." + instead("Docker")
	case r.Docker == Running:
		// Docker brings a containerd along, in which none of the user's images are.
		return config.RuntimeDocker, "It runs containers with Docker, which this host runs." + instead("containerd")
	case r.Docker == Stopped && r.Containerd == Running && !r.DockerHasRun:
		return config.RuntimeContainerd, "It runs containers with containerd, since Docker is installed but has never run." + instead("Docker")
	case r.Docker == Stopped:
		return config.RuntimeDocker, "It runs containers with Docker, which is installed but stopped: run `systemctl enable --now docker`." + instead("containerd")
	}
	if r.Podman {
		note = " Its docker.sock is Podman's, which Incumbent cannot use."
	}
	switch r.Containerd {
	case Running:
		return config.RuntimeContainerd, "It runs containers with containerd." + note
	case Stopped:
		return config.RuntimeContainerd, "It runs containers with containerd, which is installed but stopped: run `systemctl enable --now containerd`." + note
	}
	return api.NoRuntime, "It has no container runtime, which only a policy with containers needs." + note + " For those, install containerd." + instead("Docker")
}

// runtimeChoice is the runtime that a host enrols with, or api.NoRuntime.
type runtimeChoice struct{ name, note string }

// chooseRuntime lays the flag over the config file, and that over what the host has.
func (h Host) chooseRuntime(flag string, cfg config.Config) (choice runtimeChoice) {
	named := strings.ToLower(flag)
	if h.Config().NamesRuntime() {
		named = cmp.Or(named, cfg.Runtime)
	}
	var found Runtimes
	if h.Runtimes != nil {
		found = h.Runtimes()
	}
	choice.name, choice.note = found.choose(named, h.ConfigPath)
	return choice
}

// Planned is the config that a plain init or join would start from.
func (h Host) Planned() (config.Config, error) {
	cfg, err := h.Config().Load()
	if err != nil {
		return cfg, api.Errorf(api.CodeInvalid, "%v", err)
	}
	return h.chooseRuntime("", cfg).applyTo(cfg), nil
}

// applyTo leaves a host with no runtime at the default, so that it takes up a containerd which is installed later.
func (c runtimeChoice) applyTo(cfg config.Config) config.Config {
	if c.name != api.NoRuntime {
		cfg.Runtime = c.name
	}
	return cfg
}
