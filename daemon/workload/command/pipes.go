package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/containerd/containerd/v2/pkg/cio"
	"github.com/containerd/fifo"
	"golang.org/x/sys/unix"

	"github.com/incumbent-ha/incumbent/api/stream"
)

const (
	// lastOutput is room for all that can be on its way when a command exits: its own pipe, which it may
	// have enlarged to 1 MiB, and the shim's buffer. A daemon without CAP_SYS_RESOURCE gets only leastLastOutput.
	lastOutput, leastLastOutput = 4 << 20, 1 << 20
)

// pipes are the named pipes between the daemon and the shim. Those for output must not be
// read before the command has started, since a pipe with no writer yet reads as ended.
type pipes struct {
	config         cio.Config
	stdout, stderr *os.File
}

// make also opens pipes that an earlier daemon made.
func (p *pipes) make(dir string, terminal bool) (err error) {
	p.config = cio.Config{Terminal: terminal, Stdin: filepath.Join(dir, "stdin"), Stdout: filepath.Join(dir, "stdout")}
	if err := makePipe(p.config.Stdin); err != nil {
		return err
	}
	if p.stdout, err = openOutput(p.config.Stdout); err != nil || terminal {
		return err
	}
	p.config.Stderr = filepath.Join(dir, "stderr")
	p.stderr, err = openOutput(p.config.Stderr)
	return err
}

func makePipe(path string) error {
	if err := unix.Mkfifo(path, 0o600); err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("make %s: %w", path, err)
	}
	return nil
}

func openOutput(path string) (*os.File, error) {
	if err := makePipe(path); err != nil {
		return nil, err
	}
	return os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
}

// openInput waits for the shim to open its end. What was written and closed before that would be lost.
func (p *pipes) openInput(ctx context.Context) (io.WriteCloser, error) {
	pipe, err := fifo.OpenFifo(ctx, p.config.Stdin, unix.O_WRONLY, 0)
	if err == nil {
		context.AfterFunc(ctx, func() { _ = pipe.Close() })
	}
	return pipe, err
}

// outputs has each pipe for output, with where it leads.
func (p *pipes) outputs(stdio stream.Stdio) map[*os.File]io.Writer {
	all := map[*os.File]io.Writer{p.stdout: stdio.Stdout, p.stderr: stdio.Stderr}
	delete(all, nil)
	return all
}

// enlarge lets the shim pass on the last of the output at once, however slowly the caller reads.
func (p *pipes) enlarge() error {
	for pipe := range p.outputs(stream.Stdio{}) {
		raw, err := pipe.SyscallConn()
		if err != nil {
			return err
		}
		closed := raw.Control(func(fd uintptr) {
			if _, err = unix.FcntlInt(fd, unix.F_SETPIPE_SZ, lastOutput); err != nil {
				_, err = unix.FcntlInt(fd, unix.F_SETPIPE_SZ, leastLastOutput)
			}
		})
		if err = errors.Join(closed, err); err != nil {
			return fmt.Errorf("make room for the end of its output: %w", err)
		}
	}
	return nil
}

func (p *pipes) close() {
	for pipe := range p.outputs(stream.Stdio{}) {
		_ = pipe.Close() // It was only read.
	}
}

// forShim is a [cio.Creator] that only names the pipes.
func (p *pipes) forShim(string) (cio.IO, error) { return named(p.config), nil }

type named cio.Config

func (n named) Config() cio.Config { return cio.Config(n) }
func (named) Cancel()              {}
func (named) Wait()                {}
func (named) Close() error         { return nil }
