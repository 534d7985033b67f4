package cli

import (
	"context"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// tidyTime is how long an interrupted command has to clean up and say where it stopped.
const tidyTime = time.Second

// interrupts has this process's Ctrl-C and SIGTERM, while they are caught.
var interrupts = make(chan os.Signal, 1)

// seenThrough is set for a command that must not be left half done, however long it takes.
var seenThrough atomic.Bool

func catchInterrupts() { signal.Notify(interrupts, os.Interrupt, syscall.SIGTERM) }

// endOnInterrupt ends the command's context at a signal. Work that heeds no
// context, such as parsing or a write to a full pipe, then ends with the program.
func endOnInterrupt(cancel context.CancelFunc) {
	<-interrupts
	cancel()
	if seenThrough.Load() {
		return
	}
	time.Sleep(tidyTime)
	abandon(context.Canceled)
}

// abandon ends the program while its command is still at work.
func abandon(err error) {
	sayLast(os.Stderr, err)
	os.Exit(exitFailed)
}

// sayLast reports err, and gives up only if f takes no more, as a full pipe does.
// Time alone is no reason: a loader that has run away can stall the program for long.
func sayLast(f *os.File, err error) {
	said := make(chan struct{})
	go func() {
		defer close(said)
		// The command's own screen is in use.
		last := &app{err: newScreen(f)}
		last.report(err)
	}()
	for {
		select {
		case <-said:
			return
		case <-time.After(tidyTime / 4):
		}
		room := []unix.PollFd{{Fd: int32(f.Fd()), Events: unix.POLLOUT}} //nolint:gosec // a descriptor
		if ready, err := unix.Poll(room, 0); err == nil && ready == 0 {
			return
		}
	}
}
