package lab

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Service is a process that a host's pid 1 keeps running.
type Service string

// The services.
const (
	ServiceContainerd Service = "containerd"
	ServiceDockerd    Service = "dockerd"
	ServiceWatchdog   Service = "watchdog"
	ServiceDaemon     Service = "daemon"
)

type unit struct {
	argv   []string
	env    []string
	socket string // accepts once the service is up
	nice   int    // as in the shipped unit
}

var units = map[Service]unit{
	ServiceContainerd: {argv: []string{"containerd"}, socket: "/run/containerd/containerd.sock"},
	ServiceDockerd: {
		argv: []string{"dockerd", "--containerd=/run/containerd/containerd.sock", "--exec-opt=native.cgroupdriver=cgroupfs"},
		// This is the oldest API that Docker 29.0 serves. Docker 20.10 ignores the variable.
		env:    []string{"DOCKER_MIN_API_VERSION=1.44"},
		socket: "/run/docker.sock",
	},
	ServiceWatchdog: {argv: []string{"incumbent-watchdog"}, nice: -20},
	ServiceDaemon:   {argv: []string{"incumbentd"}, socket: "/run/incumbent/api.sock", nice: -10},
}

// up reports whether the service has got as far as its unit's READY=1, in the
// host whose files path leads to.
func (s Service) up(path func(string) string) bool {
	if s == ServiceWatchdog {
		return exists(path("/run/incumbent/watchdog.json"))
	}
	return accepts(path(units[s].socket))
}

// disabledFile, while it exists, keeps pid 1 from starting the service.
func (s Service) disabledFile() string { return "/var/lib/lab/" + string(s) + ".disabled" }

// LogFile is where a host keeps the service's output, across boots.
func (s Service) LogFile() string { return "/var/log/" + string(s) + ".log" }

func (s Service) cgroup(host cgroup) cgroup {
	return host.child("system.slice/" + string(s) + ".service")
}

// mainPID picks the service's own process from its cgroup, which also holds
// shims and other children. It returns 0 if there is none.
func (s Service) mainPID(host cgroup, initPID int) int {
	for _, pid := range s.cgroup(host).pids() {
		cmdline, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		if strings.HasPrefix(string(cmdline), units[s].argv[0]+"\x00") &&
			strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", initPID)) {
			return pid
		}
	}
	return 0
}

// LocalPID is for a process inside a host: it returns the id of that host's
// service, or 0 if it is not running.
func LocalPID(s Service) int { return s.mainPID("/sys/fs/cgroup", 1) }

// Services lists the host's services in the order in which they start.
func (h HostSpec) Services() []Service {
	var services []Service
	if h.Runtime != "" {
		services = append(services, ServiceContainerd)
	}
	if h.Runtime == Docker {
		services = append(services, ServiceDockerd)
	}
	if h.HasRole("runner") || (h.Runtime != "" && len(h.Roles) > 0) {
		services = append(services, ServiceWatchdog)
	}
	if len(h.Roles) > 0 {
		services = append(services, ServiceDaemon)
	}
	return services
}

// PID returns the machine's id for the service's process, or 0 if it is not running.
func (h *Host) PID(s Service) int { return s.mainPID(h.cgroup(), h.initPID()) }

// Signal signals the service's own process. If that ends it, pid 1 starts it again.
func (h *Host) Signal(s Service, signal syscall.Signal) error {
	if !slices.Contains(h.Services(), s) {
		return fmt.Errorf("%s has no %s: its services are %v", h.Name, s, h.Services())
	}
	if !h.Running() {
		return h.errOff()
	}
	// One that was killed a moment ago is about to be back.
	ctx, cancel := context.WithTimeout(context.Background(), 3*failureDelay)
	defer cancel()
	var pid int
	if Await(ctx, pollInterval, func() bool { pid = h.PID(s); return pid != 0 }) != nil {
		return fmt.Errorf("%s is not running on %s: see %s", s, h.Name, h.Path(s.LogFile()))
	}
	return syscall.Kill(pid, signal)
}

// StopService ends the service with the signal, waits until it is gone, and
// keeps it dead, across boots too, until StartService.
func (h *Host) StopService(ctx context.Context, s Service, signal syscall.Signal) error {
	if err := os.WriteFile(h.Path(s.disabledFile()), nil, 0o644); err != nil {
		return err
	}
	signalled := 0
	return Await(ctx, pollInterval, func() bool {
		pid := h.PID(s)
		if pid != 0 && pid != signalled {
			signalled = pid
			_ = syscall.Kill(pid, signal) // fails only if it is gone already
		}
		return pid == 0 && (signalled == 0 || hasExited(signalled))
	})
}

// hasExited is true once a process has closed its files. It loses its command line before that.
func hasExited(pid int) bool {
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return true
	}
	defer unix.Close(fd)
	ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0) //nolint:gosec // a descriptor
	return ready > 0
}

// AllowService lets a stopped or disabled service run.
func (h *Host) AllowService(s Service) error {
	if err := os.Remove(h.Path(s.disabledFile())); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// StartService also waits until it answers.
func (h *Host) StartService(ctx context.Context, s Service) error {
	if err := h.AllowService(s); err != nil {
		return err
	}
	return h.awaitService(ctx, s)
}

// RestartService ends the service with the signal and waits for its successor.
func (h *Host) RestartService(ctx context.Context, s Service, signal syscall.Signal) error {
	if err := h.StopService(ctx, s, signal); err != nil {
		return err
	}
	return h.StartService(ctx, s)
}

func (h *Host) awaitService(ctx context.Context, s Service) error {
	if exists(h.Path(s.disabledFile())) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, bootLimit)
	defer cancel()
	err := Await(ctx, pollInterval, func() bool {
		return h.PID(s) != 0 && s.up(h.LivePath)
	})
	if err != nil {
		return fmt.Errorf("%s did not start on %s: %w; its log ends:\n%s", s, h.Name, err, h.LogTail(s, 10))
	}
	return nil
}

// Log returns all that the service has printed.
func (h *Host) Log(s Service) string {
	path := h.Path(s.LogFile())
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	data, _ := os.ReadFile(path)
	return string(data)
}

// LogTail returns the last lines of the service's log.
func (h *Host) LogTail(s Service, lines int) string {
	all := strings.Split(strings.TrimRight(h.Log(s), "\n"), "\n")
	return strings.Join(all[max(0, len(all)-lines):], "\n")
}

const pollInterval = 10 * time.Millisecond

func accepts(socket string) bool {
	conn, err := net.Dial("unix", socket)
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
