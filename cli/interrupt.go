package cli

import (
	"context"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"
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
	// Standard error may be a full pipe too.
	time.AfterFunc(tidyTime/4, func() { os.Exit(exitFailed) })
	// The command's own screen is in use.
	last := &app{err: newScreen(os.Stderr)}
	last.report(err)
	os.Exit(exitFailed)
}
