package drbd

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"time"
)

// Unfit says what this host lacks for any mirror, with the remedy, or "" if it lacks nothing. It loads no module.
func Unfit(ctx context.Context) string { return thisHost().unfit(ctx) }

// LoadModules loads what a mirror needs, if the host is fit, and answers as [Unfit] does.
// Until it has answered "", nothing may ask the kernel for DRBD, since that would load the module.
func LoadModules(ctx context.Context) string { return thisHost().load(ctx) }

var (
	// The kernel loads the loop module by itself.
	neededModules = []string{"drbd", "wireguard"}
	neededTools   = []string{"drbdmeta"}
)

// A hostSystem is the machine's files and programs.
type hostSystem struct {
	root fs.FS
	find func(program string) (string, error)
	run  func(ctx context.Context, program string, args ...string) (string, error)
}

func thisHost() hostSystem {
	return hostSystem{root: os.DirFS("/"), find: exec.LookPath, run: func(ctx context.Context, program string, args ...string) (string, error) {
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		out, err := exec.CommandContext(ctx, program, args...).CombinedOutput()
		return strings.TrimSpace(string(out)), err
	}}
}

func (h hostSystem) unfit(ctx context.Context) string {
	var lacks []string
	// Before 6.0 a loop device's direct writes ignore the file's flag for synchronous writes.
	if major, _, _ := strings.Cut(h.release(), "."); slices.Contains([]string{"4", "5"}, major) {
		lacks = append(lacks, "a mirror needs Linux 6.0 or newer, and this is "+h.release()+"; install a newer kernel, such as Ubuntu's linux-generic-hwe-22.04, and reboot")
	}
	for _, module := range neededModules {
		if !h.loaded(module) && h.moduleFile(module) == "" {
			lacks = append(lacks, fmt.Sprintf("the kernel has no %s module; %s", module, h.moduleRemedy(module)))
		}
	}
	if version := h.drbdVersion(ctx); version != "" && !strings.HasPrefix(version, "8.4.") {
		major, _, _ := strings.Cut(version, ".")
		lacks = append(lacks, fmt.Sprintf("the drbd module is version %s, and DRBD %s is not supported; "+
			"remove the package that brought it, such as drbd-dkms or kmod-drbd9x, and reboot, to use the kernel's own 8.4", version, major))
	}
	if slices.ContainsFunc(neededTools, h.lacksTool) {
		lacks = append(lacks, "drbd-utils is not installed; "+h.toolsRemedy())
	}
	if len(lacks) == 0 && h.contained() {
		return "the daemon is in a container or a network namespace, where DRBD does not work; run it on the host itself"
	}
	return strings.Join(lacks, ". Also, ")
}

func (h hostSystem) load(ctx context.Context) string {
	if unfit := h.unfit(ctx); unfit != "" {
		return unfit
	}
	for _, module := range neededModules {
		if h.loaded(module) {
			continue
		}
		if out, err := h.run(ctx, "modprobe", module); err != nil {
			return fmt.Sprintf("the %s module does not load (%v: %s); see `dmesg`, and /etc/modprobe.d for a rule against it", module, err, out)
		}
	}
	// Only now is the version certain.
	return h.unfit(ctx)
}

// contained is true where the kernel belongs to another system, whose modules are not ours to load.
func (h hostSystem) contained() bool {
	// Only the first network namespace has this setting, and DRBD's sockets are always in that one.
	return !h.has("proc/sys/net/core/netdev_max_backlog") ||
		h.has("run/systemd/container") ||
		h.has("run/.containerenv") ||
		h.has(".dockerenv")
}

// loaded is also true of these modules when they are built in.
func (h hostSystem) loaded(module string) bool { return h.has("sys/module/" + module) }

// moduleFile is the one that modprobe would load, under the running kernel's folder, or "".
func (h hostSystem) moduleFile(module string) string {
	for line := range strings.Lines(h.text(path.Join("lib/modules", h.release(), "modules.dep"))) {
		file, _, _ := strings.Cut(line, ":")
		if strings.HasPrefix(path.Base(file), module+".ko") {
			return file
		}
	}
	return ""
}

// drbdVersion is "" if it is not known.
func (h hostSystem) drbdVersion(ctx context.Context) string {
	if h.loaded("drbd") {
		return h.text("sys/module/drbd/version")
	}
	if h.moduleFile("drbd") == "" {
		return ""
	}
	version, err := h.run(ctx, "modinfo", "--field", "version", "drbd")
	if err != nil {
		return ""
	}
	return version
}

func (h hostSystem) moduleRemedy(module string) string {
	release := h.release()
	switch {
	case h.has("lib/modules") && !h.has(path.Join("lib/modules", release)):
		return "the modules of the running kernel, " + release + ", are gone, so reboot into one that is installed"
	case h.like("ubuntu"):
		return "run `apt install linux-modules-extra-" + release + "` and, so that the next kernel has it too, " +
			"install the metapackage, such as linux-image-extra-virtual or linux-modules-extra-aws"
	case h.like("debian"):
		return "Debian's own kernels have it: run `apt install linux-image-$(dpkg --print-architecture)`, and reboot"
	case h.like("rhel") && module == "drbd":
		return "this distribution's kernel leaves it out: install ELRepo's kernel-ml, and reboot"
	case h.like("fedora"):
		return "run `dnf install kernel-modules-" + release + " kernel-modules-extra-" + release + "`"
	case h.like("suse"):
		return "run `zypper install kernel-default`, and reboot"
	}
	return "install a kernel that has it, as Debian's linux-image and Ubuntu's linux-modules-extra packages do"
}

func (h hostSystem) toolsRemedy() string {
	switch {
	case h.like("debian"):
		return "run `apt install --no-install-recommends drbd-utils`"
	case h.like("rhel"):
		return "install ELRepo's drbd84-utils or EPEL's drbd-utils"
	case h.like("fedora"):
		return "run `dnf install drbd-utils`"
	case h.like("suse"):
		return "run `zypper install drbd-utils`"
	}
	return "install that package"
}

// like reports whether the distribution is the named one, or derives from it.
func (h hostSystem) like(distribution string) bool {
	for line := range strings.Lines(h.text("etc/os-release")) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		if (key == "ID" || key == "ID_LIKE") && slices.Contains(strings.Fields(strings.Trim(value, `"'`)), distribution) {
			return true
		}
	}
	return false
}

func (h hostSystem) release() string { return h.text("proc/sys/kernel/osrelease") }

func (h hostSystem) lacksTool(program string) bool {
	_, err := h.find(program)
	return err != nil
}

func (h hostSystem) has(name string) bool {
	_, err := fs.Stat(h.root, name)
	return err == nil
}

// text is empty for a file that cannot be read.
func (h hostSystem) text(name string) string {
	data, _ := fs.ReadFile(h.root, name)
	return strings.TrimSpace(string(data))
}
