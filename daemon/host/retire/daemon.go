package retire

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// handoverTime is what the daemon's unit allows it when the host shuts down.
const handoverTime = 90 * time.Second

// Lock keeps a reset apart from another, and from a daemon that is starting.
// Unlock may be called more than once.
func Lock(ctx context.Context, runDir string) (unlock func(), err error) {
	if err := os.MkdirAll(runDir, 0o755); err != nil {
		return nil, err
	}
	f, err := os.OpenFile(filepath.Join(runDir, "start.lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	// The wait is in the kernel, so that a daemon that fails over and over cannot starve a reset.
	locked := make(chan error, 1)
	go func() { locked <- unix.Flock(int(f.Fd()), unix.LOCK_EX) }()
	select {
	case err = <-locked:
	case <-ctx.Done():
		err = fmt.Errorf("wait for a reset, or for a daemon that is starting: %w", ctx.Err())
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return sync.OnceFunc(func() { _ = f.Close() }), nil
}

// stopDaemon has the daemon on a socket hand its slots over and exit, and sees
// it gone. The one that its supervisor starts next waits for the [Lock].
func stopDaemon(socket string) error {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
	if errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ECONNREFUSED) {
		return nil
	} else if err != nil {
		return err
	}
	defer conn.Close()
	daemon, err := openPeer(conn)
	if errors.Is(err, unix.ESRCH) {
		return nil
	} else if err != nil {
		return fmt.Errorf("find the process of incumbentd: %w", err)
	}
	defer func() { _ = unix.Close(daemon) }()
	if signalAndWait(daemon, handoverTime, unix.SIGUSR1, unix.SIGTERM, unix.SIGCONT) || signalAndWait(daemon, patience, unix.SIGKILL) {
		return nil
	}
	return errors.New("incumbentd does not exit even when killed: reboot, and run this again")
}

// openPeer returns a pidfd of the process at the other end.
func openPeer(conn *net.UnixConn) (int, error) {
	f, err := conn.File()
	if err != nil {
		return 0, err
	}
	defer f.Close()
	peer, err := unix.GetsockoptUcred(int(f.Fd()), unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return 0, err
	}
	return unix.PidfdOpen(int(peer.Pid), 0)
}

// signalAndWait reports whether the process has exited within the limit.
func signalAndWait(pidfd int, limit time.Duration, signals ...unix.Signal) bool {
	for _, s := range signals {
		_ = unix.PidfdSendSignal(pidfd, s, nil, 0) // The wait tells whether it is gone.
	}
	for end := time.Now().Add(limit); time.Now().Before(end); {
		if ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, 1000); ready > 0 {
			return true
		}
	}
	return false
}
