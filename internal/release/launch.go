package release

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"github.com/incumbent-ha/incumbent/api"
)

const (
	// PackagedVariable is set to keep a program from passing control on.
	PackagedVariable = "INCUMBENT_USE_PACKAGED"
	// StartLimit is how long a new release has to come up.
	StartLimit = 30 * time.Second

	guardName     = "incumbentd-guard"
	guardVariable = "INCUMBENT_GUARD"
)

// passesOn is true in a packaged program.
func (s Store) passesOn() bool {
	release, _, err := s.Running()
	return err == nil && release == "" && os.Getenv(PackagedVariable) == ""
}

// become keeps the process id, so systemd goes on supervising what runs. It
// returns nil at once for the packaged release.
func (s Store) become(release, program string) error {
	if release == "" {
		return nil
	}
	path := s.Program(release, program)
	return fmt.Errorf("run %s: %w", path, syscall.Exec(path, os.Args, os.Environ()))
}

// LaunchCommand becomes the command line of the release that the daemon runs.
// It returns if that is this one, or if this user may not see the store.
func (s Store) LaunchCommand() {
	if state, err := s.Read(); err == nil && state.Packaged == api.Version && !state.Unproven() && s.passesOn() {
		_ = s.become(state.Current, Command) // The packaged command speaks the same API.
	}
}

// LaunchWatchdog becomes the watchdog that the daemon has chosen. After an
// error the caller carries on, since any watchdog is better than none.
func (s Store) LaunchWatchdog() error {
	if !s.passesOn() {
		return nil
	}
	state, err := s.Read()
	return errors.Join(err, s.become(state.Watchdog, Watchdog))
}

// LaunchDaemon becomes the current release's daemon, or the one before if that
// has failed its trial. It returns if this process is to be the daemon, even
// after an error. A release that is not up within the limit is killed, so that
// the next start rolls it back.
func (s Store) LaunchDaemon(limit time.Duration) error {
	defer reapGuard()
	if !s.passesOn() {
		return nil
	}
	before, err := s.Read()
	if err != nil || before.Packaged == "" {
		return err
	}
	state := before.Start(api.Version)
	if state != before {
		err = s.Write(state)
	}
	if state.Unproven() {
		if err == nil {
			err = s.startGuard(limit)
		}
		if err == nil {
			err = s.become(state.Current, Daemon)
		}
		if err == nil {
			return nil
		}
		// A start that is not counted and timed could never be rolled back.
		state = state.RollBack(err.Error())
		err = errors.Join(err, s.Write(state))
	}
	if before.Trial != nil && state.Failed == before.Trial.Roll {
		fmt.Fprintln(os.Stderr, "incumbentd:", state.Why)
	}
	return errors.Join(err, s.become(state.Current, Daemon))
}

// startGuard leaves a process of the packaged program behind to time the start.
// No timer that kills would outlast the exec.
func (s Store) startGuard(limit time.Duration) error {
	guard := exec.Cmd{Path: "/proc/self/exe", Args: []string{guardName, string(s), limit.String(), strconv.Itoa(os.Getpid())}, Stderr: os.Stderr}
	if err := guard.Start(); err != nil {
		return err
	}
	return os.Setenv(guardVariable, strconv.Itoa(guard.Process.Pid))
}

func reapGuard() {
	if pid, err := strconv.Atoi(os.Getenv(guardVariable)); err == nil && pid > 1 {
		_ = os.Unsetenv(guardVariable)
		go func() { _, _ = syscall.Wait4(pid, nil, 0, nil) }()
	}
}

// Guard does the guard's work and exits, if this process was started as one.
func Guard() {
	if os.Args[0] != guardName || len(os.Args) != 4 {
		return
	}
	limit, _ := time.ParseDuration(os.Args[2])
	pid, _ := strconv.Atoi(os.Args[3])
	// This holds a pidfd, and the process is seen to be our parent after that.
	daemon, _ := os.FindProcess(pid)
	for end := time.Now().Add(limit); os.Getppid() == pid; time.Sleep(50 * time.Millisecond) {
		if state, err := Store(os.Args[1]).Read(); err == nil && !state.Unproven() {
			break
		}
		if time.Now().After(end) {
			_ = daemon.Kill() // It fails only if the daemon has gone by itself.
			fmt.Fprintf(os.Stderr, "incumbentd: the new release was not at work after %v, and was killed\n", limit)
			break
		}
	}
	os.Exit(0)
}

// Stopped notes that the daemon has exited cleanly, which is no crash.
func (s Store) Stopped() error {
	state, err := s.Read()
	if err != nil || state.Trial == nil || !state.Trial.Up {
		return nil
	}
	state.Trial.Starts = 0
	return s.Write(state)
}

// RollBack makes the next start that of the release before, and returns its version.
func (s Store) RollBack() (string, error) {
	state, err := s.Read()
	if err != nil {
		return "", err
	}
	if state.Current == state.Previous {
		return "", errors.New("this host has no earlier release to return to")
	}
	state = state.RollBack("an operator asked for it")
	return state.Name(state.Current), s.Write(state)
}
