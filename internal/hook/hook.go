// Package hook runs a program on the host for a disk or a cold standby. Names
// reach it as arguments and variables, and never through a shell.
package hook

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"time"
)

const (
	// outputKept is how much of the end of a program's output is kept.
	outputKept = 2048
	// pipeWait is how long a program's children may keep its output open.
	pipeWait = time.Second
)

// Run returns the end of what the program printed. The program and its children
// are killed when ctx ends. An error quotes the output, and wraps an
// *exec.ExitError if the program failed.
func Run(ctx context.Context, argv []string, env ...string) (string, error) {
	output, err := run(ctx, argv, env)
	if err != nil {
		return output, failure(argv[0], err, output)
	}
	return output, nil
}

func failure(name string, err error, output string) error {
	if output == "" {
		return fmt.Errorf("%s: %w", name, err)
	}
	return fmt.Errorf("%s: %w: %s", name, err, strings.Join(strings.Fields(output), " "))
}

func run(ctx context.Context, argv, env []string) (string, error) {
	var out tail
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	// The daemon's own variables would let a program speak for it to systemd.
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=/root", "LC_ALL=C"}, env...)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = "/", &out, &out, pipeWait
	// A program must not go on attaching for a daemon that is gone. The signal
	// follows the thread that started it, so that thread is kept.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	err := cmd.Run()
	text := strings.TrimSpace(strings.ToValidUTF8(string(out.bytes), "?"))
	switch {
	case err == nil, errors.Is(err, exec.ErrWaitDelay): // it succeeded, and left a service running
		return text, nil
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	}
	return text, err
}

type tail struct{ bytes []byte }

func (t *tail) Write(p []byte) (int, error) {
	t.bytes = append(t.bytes, p...)
	t.bytes = t.bytes[max(0, len(t.bytes)-outputKept):]
	return len(p), nil
}
