package deadline

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/incumbent-ha/incumbent/internal/loops"
)

// The locks are bytes of one file. They belong to an open file, so they end
// with their holder however it dies.
const daemonByte = 0

func killByte(policy string) int64 {
	h := fnv.New64a()
	h.Write([]byte(policy))
	return 1 + int64(h.Sum64()>>2)
}

// lock runs one fcntl on a new open file, and returns the file with the kernel's answer.
func (p Paths) lock(command int, kind int16, at int64) (*os.File, int16, error) {
	if err := os.MkdirAll(p.Run, 0o755); err != nil {
		return nil, 0, err
	}
	f, err := os.OpenFile(filepath.Join(p.Run, "fences.lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, 0, err
	}
	request := unix.Flock_t{Type: kind, Start: at, Len: 1}
	if err := unix.FcntlFlock(f.Fd(), command, &request); err != nil {
		f.Close()
		return nil, 0, fmt.Errorf("lock %s: %w", f.Name(), err)
	}
	return f, request.Type, nil
}

// held says whether anyone has a lock on a byte.
func (p Paths) held(at int64) (bool, error) {
	f, holder, err := p.lock(unix.F_OFD_GETLK, unix.F_WRLCK, at)
	if err != nil {
		return false, err
	}
	return holder != unix.F_UNLCK, f.Close()
}

// BeginKill announces a kill. The watchdog calls it, then reads the lease, then
// kills, then closes the result. The daemon writes a lease, then calls
// AwaitKills, then starts. So a kill either sees the new lease or is over
// before the start. The daemon takes no lock, so it can never delay a kill.
func BeginKill(paths Paths, policy string) (io.Closer, error) {
	f, _, err := paths.lock(unix.F_OFD_SETLK, unix.F_RDLCK, killByte(policy))
	return f, err
}

// AwaitKills returns once no kill of the placement is under way.
func AwaitKills(ctx context.Context, paths Paths, policy string) error {
	for {
		if killing, err := paths.held(killByte(policy)); err != nil || !killing {
			return err
		}
		if !loops.Sleep(ctx, time.Millisecond) {
			return fmt.Errorf("the watchdog is still killing the last copy: %w", context.Cause(ctx))
		}
	}
}

// Attend tells the watchdog that a daemon looks after the fences, until the result is closed.
func Attend(paths Paths) (io.Closer, error) {
	f, _, err := paths.lock(unix.F_OFD_SETLKW, unix.F_RDLCK, daemonByte)
	return f, err
}

// Attended says whether a daemon looks after the fences. A stalled one counts.
func Attended(paths Paths) (bool, error) { return paths.held(daemonByte) }

// WhileUnattended calls do if there is no daemon, and makes one that starts meanwhile wait.
func WhileUnattended(paths Paths, do func() error) error {
	f, _, err := paths.lock(unix.F_OFD_SETLK, unix.F_WRLCK, daemonByte)
	if errors.Is(err, unix.EAGAIN) {
		return nil
	} else if err != nil {
		return err
	}
	defer f.Close()
	return do()
}
