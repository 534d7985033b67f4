// Package command runs a user's command in a container that is running. It knows nothing
// of leases: the command is in the container's cgroup, where every fence of the copy reaches it.
//
// It asks containerd under either runtime. Docker's own exec drops the output that a slow
// reader has not taken 2 s after the exit, and reports the command's success all the same.
package command

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/errdefs"
	"golang.org/x/sync/errgroup"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/api/stream"
	"github.com/incumbent-ha/incumbent/gate/cgroup"
)

// runtimeWait bounds each call to containerd but the wait for the exit. A delete takes
// up to 10 s if the command has left a process that keeps its output open.
const runtimeWait = 20 * time.Second

// Container says where a container runs.
type Container struct {
	// Socket and Namespace are those of the containerd that has its task.
	Socket    string     `json:"socket"`
	Namespace string     `json:"namespace"`
	ID        string     `json:"id"`
	Cgroup    cgroup.Dir `json:"cgroup"`
	// PID is its first process.
	PID int `json:"-"`
}

// session is one command.
type session struct {
	Container
	// dir has the pipes and the note for a later daemon. Its name is the command's id in containerd.
	dir     string
	process containerd.Process
	pipes   pipes
}

// Run returns the command's exit status once all of its output is written. When ctx ends or the output
// cannot be written, the command is killed with all that it started in its session. It never sees a false end of its input.
func Run(ctx context.Context, runDir string, in Container, req api.ExecRequest, stdio stream.Stdio) (int, error) {
	client, err := in.connect()
	if err != nil {
		return 0, err
	}
	defer client.Close()
	s := &session{Container: in, dir: filepath.Join(runDir, folder, "exec-"+rand.Text())}
	defer os.RemoveAll(s.dir)
	defer s.pipes.close()
	if err := errors.Join(s.note(), s.pipes.make(s.dir, req.Terminal != nil)); err != nil {
		return 0, err
	}
	if err := s.create(ctx, client, req); err != nil {
		return 0, err
	}
	defer s.discard(ctx)
	exited, err := s.process.Wait(ctx)
	if err = cmp.Or(err, context.Cause(ctx)); err != nil {
		return 0, err
	}
	// A start that was given up could still land, with no process id to kill it by.
	starting, cancel := patiently(ctx)
	defer cancel()
	if err := s.process.Start(starting); err != nil {
		return notStarted(req, err)
	}
	return s.follow(ctx, exited, stdio)
}

func (c Container) connect() (*containerd.Client, error) {
	return containerd.New(c.Socket, containerd.WithDefaultNamespace(c.Namespace))
}

// patiently is for a call that must be made even after ctx has ended.
func patiently(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), runtimeWait)
}

func (s *session) create(ctx context.Context, client *containerd.Client, req api.ExecRequest) error {
	ctx, cancel := context.WithTimeout(ctx, runtimeWait)
	defer cancel()
	c, err := client.LoadContainer(ctx, s.ID)
	if err != nil {
		return fmt.Errorf("ask containerd: %w", err)
	}
	spec, err := c.Spec(ctx)
	if err != nil {
		return err
	}
	if err := shape(spec.Process, req, fmt.Sprintf("/proc/%d/root", s.PID)); err != nil {
		return err
	}
	task, err := c.Task(ctx, nil)
	if err == nil {
		s.process, err = task.Exec(ctx, filepath.Base(s.dir), spec.Process, s.pipes.forShim)
	}
	return err
}

func notStarted(req api.ExecRequest, err error) (int, error) {
	_, cause, refused := strings.Cut(err.Error(), "OCI runtime exec failed: ")
	if !refused {
		return 0, err
	}
	cause = strings.TrimSuffix(strings.TrimPrefix(strings.TrimPrefix(cause, "exec failed: "), "unable to start container process: "), ": unknown")
	if strings.Contains(cause, "executable file not found") || (strings.Contains(cause, "no such file") && !strings.Contains(cause, "chdir")) {
		return api.ExecNotFound, api.Errorf(api.CodeNotFound, "the container has no program %q", api.ProgramOf(req.Command[0])).
			WithRemedy("name one that the image has, such as sh, and give each argument as a word of its own")
	}
	return api.ExecCannotRun, api.Errorf(api.CodeStartFailed, "the command cannot be run: %.500s", cause).WithRemedy("check the program, --user and --workdir")
}

// follow passes input and output on until the command is over.
func (s *session) follow(ctx context.Context, exited <-chan containerd.ExitStatus, stdio stream.Stdio) (int, error) {
	output, ctx := errgroup.WithContext(ctx)
	for pipe, to := range s.pipes.outputs(stdio) {
		output.Go(func() error {
			_, err := io.Copy(to, pipe)
			return err
		})
	}
	go s.feed(ctx, stdio.Stdin)
	go s.resize(ctx, stdio.Resized)
	var exit containerd.ExitStatus
	select {
	case exit = <-exited:
	case <-ctx.Done():
		return 0, errors.Join(context.Cause(ctx), s.kill(int(s.process.Pid())))
	}
	if err := exit.Error(); err != nil {
		return 0, errors.Join(fmt.Errorf("containerd lost track of it: %w", err), s.kill(int(s.process.Pid())))
	}
	// The delete ends the output even if a process that was left behind keeps it open. The shim
	// then drops what it could not pass on, so there must be room for that first.
	if err := s.pipes.enlarge(); err != nil {
		return 0, err
	}
	// If the copy has stopped meanwhile, the shim may have gone with some of it.
	if err := cmp.Or(s.delete(ctx), context.Cause(ctx)); err != nil {
		return 0, err
	}
	return int(exit.ExitCode()), output.Wait()
}

// feed ends the command's input only at the true end of the caller's. Until it is
// told to, the shim keeps the pipe open, even if this daemon dies.
func (s *session) feed(ctx context.Context, from io.Reader) {
	pipe, err := s.pipes.openInput(ctx)
	if err != nil {
		return // The command is over.
	}
	defer pipe.Close()
	// A terminal's input has no end: the shim would stop passing on its output.
	if _, err := io.Copy(pipe, from); err == nil && !s.pipes.config.Terminal {
		_ = s.process.CloseIO(ctx, containerd.WithStdinCloser) // The wait for the exit fails too.
	}
}

func (s *session) resize(ctx context.Context, sizes <-chan stream.Size) {
	for {
		select {
		case size := <-sizes:
			_ = s.process.Resize(ctx, uint32(size.Columns), uint32(size.Rows)) // The command may have exited.
		case <-ctx.Done():
			return
		}
	}
}

// delete has containerd forget the command. An older dockerd does that by itself, for any that exits.
func (s *session) delete(ctx context.Context) error {
	ctx, cancel := patiently(ctx)
	defer cancel()
	if _, err := s.process.Delete(ctx, containerd.WithProcessKill); !errdefs.IsNotFound(err) {
		return err
	}
	return nil
}

// discard leaves nothing in the shim, which would wait for ever to write output that nobody reads.
func (s *session) discard(ctx context.Context) {
	for pipe := range s.pipes.outputs(stream.Stdio{}) {
		go func() { _, _ = io.Copy(io.Discard, pipe) }()
	}
	_ = s.delete(ctx) // What is left goes with the container's task.
}
