package command

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"

	"github.com/containerd/containerd/api/services/tasks/v1"
	tasktypes "github.com/containerd/containerd/api/types/task"
	"github.com/containerd/errdefs"
	"golang.org/x/sys/unix"
)

const (
	// folder is in the daemon's run directory, and has one for each command.
	folder = "exec"
	// noteFile has the command's [Container], so that a later daemon can end it.
	noteFile = "container.json"
	// maxSweeps bounds the search for processes that were forked during the last one.
	maxSweeps = 100
)

// kill ends the session that a command leads, and asks only the kernel. It stops every process
// before it kills any, or the end of a pipeline could take the death of its source for the end of its input.
func (c Container) kill(leader int) (err error) {
	stopped := map[int]int{} // a pidfd for each process
	for known, sweeps := -1, 0; len(stopped) > known && sweeps < maxSweeps && err == nil; sweeps++ {
		known = len(stopped)
		var pids []int
		pids, err = c.Cgroup.Processes()
		for _, pid := range pids {
			if _, seen := stopped[pid]; seen {
				continue
			}
			if fd, ok := openMember(pid, leader); ok {
				stopped[pid] = fd
				_ = unix.PidfdSendSignal(fd, unix.SIGSTOP, nil, 0) // It may have exited.
			}
		}
	}
	for _, fd := range stopped {
		_, _ = unix.PidfdSendSignal(fd, unix.SIGKILL, nil, 0), unix.Close(fd)
	}
	return err
}

// openMember returns a pidfd if the process is in the session. It looks after opening, since the number may pass to another.
func openMember(pid, leader int) (fd int, ok bool) {
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return 0, false
	}
	if session, err := unix.Getsid(pid); err != nil || leader <= 0 || session != leader {
		_ = unix.Close(fd)
		return 0, false
	}
	return fd, true
}

func (s *session) note() error {
	text, err := json.Marshal(s.Container)
	return errors.Join(err, os.MkdirAll(s.dir, 0o700), os.WriteFile(filepath.Join(s.dir, noteFile), text, 0o600))
}

// Leftovers are the folders of commands whose daemon has gone.
type Leftovers []string

// Left must be called before this daemon runs any command.
func Left(runDir string) Leftovers {
	dirs, _ := filepath.Glob(filepath.Join(runDir, folder, "*")) // The pattern is well formed.
	return dirs
}

// End kills the commands. One that containerd cannot say anything of is left for the next daemon.
func (l Leftovers) End(ctx context.Context) error {
	var all error
	for _, dir := range l {
		err := endLeft(ctx, dir)
		if err == nil || errdefs.IsNotFound(err) {
			err = os.RemoveAll(dir)
		}
		all = errors.Join(all, err)
	}
	return all
}

func endLeft(ctx context.Context, dir string) error {
	s := &session{dir: dir}
	if text, _ := os.ReadFile(filepath.Join(dir, noteFile)); json.Unmarshal(text, &s.Container) != nil {
		return errdefs.ErrNotFound // Nothing starts before the note is whole.
	}
	client, err := s.connect()
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, runtimeWait)
	defer cancel()
	c, err := client.LoadContainer(ctx, s.ID)
	if err != nil {
		return err
	}
	task, err := c.Task(ctx, nil)
	if err != nil {
		return err
	}
	if s.process, err = task.LoadProcess(ctx, filepath.Base(dir), nil); err != nil {
		return err
	}
	defer s.pipes.close()
	defer s.discard(ctx)
	state, err := client.TaskService().Get(ctx, &tasks.GetRequest{ContainerID: s.ID, ExecID: filepath.Base(dir)})
	if err == nil && state.GetProcess().GetStatus() == tasktypes.Status_RUNNING {
		err = s.kill(int(state.GetProcess().GetPid()))
	}
	return errors.Join(err, s.pipes.make(dir, false))
}
