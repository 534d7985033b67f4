// Package aside does I/O that may never return in a process of its own.
//
// A thread that writes to a frozen mirror cannot be killed. In the daemon, or
// anywhere in its service's cgroup, it would keep the next daemon from starting,
// and only a daemon lets the mirror go on. The package knows nothing of the jobs that it runs.
package aside

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"

	"github.com/incumbent-ha/incumbent/gate/cgroup"
)

// name is the process's argv[0], and its cgroup.
const name = "incumbent-mirror-io"

// request begins a job. With no Job, it cancels the one that has its ID.
type request struct {
	ID   uint64
	Job  string
	Args json.RawMessage
}

type reply struct {
	ID     uint64
	Result json.RawMessage
	Err    *failure
}

// failure is a job's error, with what callers may ask of it.
type failure struct {
	Text   string
	Errno  syscall.Errno
	Status int
}

func (f *failure) Error() string        { return f.Text }
func (f *failure) Is(target error) bool { return f.Errno != 0 && errors.Is(f.Errno, target) }

// ExitCode is that of the program that the job ran, or -1.
func (f *failure) ExitCode() int { return f.Status }

// Job is a function that both processes know by its name.
type Job[A, R any] struct {
	name string
	do   func(context.Context, A) (R, error)
}

var jobs = map[string]func(context.Context, json.RawMessage) (any, error){}

// Define is for package variables, so that a job is known before [Main] runs. A and R travel as JSON.
func Define[A, R any](name string, do func(context.Context, A) (R, error)) Job[A, R] {
	jobs[name] = func(ctx context.Context, text json.RawMessage) (any, error) {
		var args A
		if err := json.Unmarshal(text, &args); err != nil {
			return nil, err
		}
		return do(ctx, args)
	}
	return Job[A, R]{name, do}
}

// Do runs the job in p, or in this process if p is nil. The job is told when ctx ends, and is waited for even then.
func (j Job[A, R]) Do(ctx context.Context, p *Process, args A) (result R, err error) {
	if p == nil {
		return j.do(ctx, args)
	}
	text, err := json.Marshal(args)
	if err != nil {
		return result, err
	}
	c, err := p.running()
	if err != nil {
		return result, err
	}
	answer := c.call(ctx, j.name, text)
	if answer.Result != nil {
		err = json.Unmarshal(answer.Result, &result)
	}
	switch {
	case answer.Err == nil:
		return result, err
	case ctx.Err() != nil:
		return result, context.Cause(ctx)
	}
	return result, answer.Err
}

// Process is this program, run again. The zero value starts when it is first
// needed, and again if it has died. It ends when its parent does.
type Process struct {
	mu    sync.Mutex
	child *child
}

// Start spares the first job the wait.
func (p *Process) Start() error {
	_, err := p.running()
	return err
}

func (p *Process) running() (*child, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.child != nil {
		select {
		case <-p.child.gone:
		default:
			return p.child, nil
		}
	}
	var err error
	if p.child, err = start(); err != nil {
		return nil, fmt.Errorf("start %s: %w", name, err)
	}
	return p.child, nil
}

type child struct {
	gone chan struct{}

	sending  sync.Mutex
	requests *json.Encoder
	last     uint64
	// waiting has a chan reply for each ID.
	waiting sync.Map
}

func start() (*child, error) {
	// It gets none of the daemon's descriptors or variables, by which it could speak for the service.
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{name}, Dir: "/", Env: []string{"PATH=" + os.Getenv("PATH")},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	requests, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	replies, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	c := &child{gone: make(chan struct{}), requests: json.NewEncoder(requests)}
	go func() {
		c.receive(replies)
		_ = requests.Close()
		_ = cmd.Wait() // The calls that were under way report its end.
	}()
	if err := leaveService(cmd.Process.Pid); err != nil {
		return nil, errors.Join(err, requests.Close())
	}
	return c, nil
}

// leaveService is a variable for tests, which keep to their own cgroup.
var leaveService = func(pid int) error {
	root, err := cgroup.Mount()
	if err != nil {
		return err
	}
	dir := filepath.Join(string(root), name)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "cgroup.procs"), []byte(strconv.Itoa(pid)), 0)
}

func (c *child) receive(replies io.Reader) {
	defer close(c.gone)
	for decoder := json.NewDecoder(replies); ; {
		var r reply
		if decoder.Decode(&r) != nil {
			return
		}
		if waiting, ok := c.waiting.LoadAndDelete(r.ID); ok {
			waiting.(chan reply) <- r
		}
	}
}

func (c *child) call(ctx context.Context, job string, args json.RawMessage) reply {
	answer := make(chan reply, 1)
	c.sending.Lock()
	c.last++
	id := c.last
	c.waiting.Store(id, answer)
	_ = c.requests.Encode(request{id, job, args}) // It fails only if the process has gone.
	c.sending.Unlock()
	defer context.AfterFunc(ctx, func() {
		c.sending.Lock()
		defer c.sending.Unlock()
		_ = c.requests.Encode(request{ID: id})
	})()
	select {
	case r := <-answer:
		return r
	case <-c.gone:
		return reply{Err: &failure{Text: name + " has ended", Status: -1}}
	}
}
