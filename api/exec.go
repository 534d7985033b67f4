package api

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/incumbent-ha/incumbent/api/stream"
)

const (
	// ExecProtocol is what the connection of an exec is upgraded to. Package stream speaks it.
	ExecProtocol = "incumbent-exec"
	// MaxExecRequest bounds an [ExecRequest], as JSON.
	MaxExecRequest = 60 << 10

	// maxProgram bounds the name of a program in an event.
	maxProgram = 128
	// execOpenTimeout outlasts an election, and a search for a path to the holder.
	execOpenTimeout = time.Minute
)

// The exit statuses of a command that did not start, as a shell has them.
const (
	ExecCannotRun = 126
	ExecNotFound  = 127
)

// ExecRequest asks for a command to be run in a policy's copy.
type ExecRequest struct {
	Command []string `json:"command"`
	// Service may be left out if the policy has only one.
	Service string `json:"service,omitempty"`
	// Node picks a replica, by its holder. The default is the first that answers.
	Node string `json:"node,omitempty"`
	// User is NAME or UID, perhaps with :GROUP or :GID. It and Workdir default to the container's.
	User    string `json:"user,omitempty"`
	Workdir string `json:"workdir,omitempty"`
	// Env has NAME=VALUE for each variable to add to the container's.
	Env []string `json:"env,omitempty"`
	// Terminal gives the command one, of this size.
	Terminal *stream.Size `json:"terminal,omitempty"`
}

// Check says what is wrong with the request, and quotes no argument or variable.
func (r ExecRequest) Check() error {
	// JSON would change bytes that are not UTF-8.
	notText := func(s string) bool { return !utf8.ValidString(s) || strings.ContainsRune(s, 0) }
	encoded, _ := json.Marshal(r) // only strings and numbers
	switch {
	case len(r.Command) == 0 || r.Command[0] == "":
		return Errorf(CodeInvalid, "the command is missing").WithRemedy("name a program, such as sh")
	case slices.ContainsFunc(slices.Concat(r.Command, r.Env, []string{r.User, r.Workdir}), notText):
		return Errorf(CodeInvalid, "an argument or a variable is not UTF-8 text").WithRemedy("send such data on standard input")
	case slices.ContainsFunc(r.Env, func(v string) bool { return strings.Index(v, "=") < 1 }):
		return Errorf(CodeInvalid, "a variable lacks its name or its value").WithRemedy("write it as NAME=VALUE")
	case r.Workdir != "" && !path.IsAbs(r.Workdir):
		return Errorf(CodeInvalid, "the working directory %q is relative", r.Workdir).WithRemedy("begin it with /")
	case len(encoded) > MaxExecRequest:
		return Errorf(CodeInvalid, "the command and its variables take more than %d KiB", MaxExecRequest>>10).WithRemedy("send the data on standard input")
	}
	return nil
}

// ProgramOf is as much of a command's first word as an event may have. People
// put a whole command line there by mistake, or a variable, and those may hold a secret.
func ProgramOf(word string) string {
	for at, r := range word {
		inName := unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune("/._+-[", r)
		if at >= maxProgram || !inName {
			return word[:at] + "…"
		}
	}
	return word
}

// ExecEvent is what the audit log is told of a command that is about to run.
type ExecEvent struct {
	Node    string `json:"node"`
	Service string `json:"service,omitempty"`
	Program string `json:"program"`
}

// RecordExec implements [Admin].
func (c *Client) RecordExec(ctx context.Context, policy string, e ExecEvent) (ExecEvent, error) {
	return call[ExecEvent](ctx, c, http.MethodPost, policyPath(policy)+"/exec-event", e)
}

// ExecResult is how a command ended. With an Error it did not run to its own end, and
// Status is then [ExecCannotRun], [ExecNotFound] or zero.
type ExecResult struct {
	Status int    `json:"status"`
	Error  *Error `json:"error,omitempty"`
}

// Exec is a command that has been allowed and recorded, and has not started.
type Exec struct{ carrier io.ReadWriteCloser }

// OpenExec has a controller record a command and reach the policy's holder. It
// is sent once, and runs nothing. The caller must then call [Exec.Run] at once.
func (c *Client) OpenExec(ctx context.Context, policy string, req ExecRequest) (*Exec, error) {
	if err := req.Check(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, execOpenTimeout)
	defer cancel()
	daemon, err := c.daemonWithLeader(ctx)
	if err != nil {
		return nil, err
	}
	body, _ := json.Marshal(req) // only strings and numbers
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, daemon.base+policyPath(policy)+"/exec", bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	r.Header = http.Header{"Content-Type": {"application/json"}, "Connection": {"Upgrade"}, "Upgrade": {ExecProtocol}}
	resp, err := daemon.http.Transport.RoundTrip(r)
	if err != nil {
		return nil, daemon.unreachable(ctx, err)
	}
	if carrier, ok := resp.Body.(io.ReadWriteCloser); ok && resp.StatusCode == http.StatusSwitchingProtocols {
		return &Exec{carrier}, nil
	}
	defer resp.Body.Close()
	var refusal ErrorResponse
	if err := json.NewDecoder(io.LimitReader(resp.Body, 64<<10)).Decode(&refusal); err != nil || refusal.Error == nil {
		return nil, notOurAnswer(resp)
	}
	return nil, refusal.Error
}

// daemonWithLeader picks the one daemon for a call that is never sent again. A read finds it, and waits out an election.
func (c *Client) daemonWithLeader(ctx context.Context) (*Client, error) {
	s, resends := c.http.Transport.(*resender)
	if !resends {
		return c, nil
	}
	_, err := c.Events(ctx, EventQuery{Limit: 1})
	return s.daemons[s.last.Load()], err
}

// Run starts the command, and returns its exit status once all of its output is written. Stdin may be nil.
// After an error the command has not run to its own end, or that is not known, and the status is as in [ExecResult].
func (e *Exec) Run(ctx context.Context, stdio stream.Stdio) (int, error) {
	stdio.Stdin = cmp.Or[io.Reader](stdio.Stdin, http.NoBody)
	answer, err := stream.Call(ctx, e.carrier, stdio)
	if errors.Is(err, stream.ErrCut) {
		return 0, Errorf(CodeOutcomeUnknown, "%v, so the command may have done only part of its work, and its output may be incomplete", err).
			WithRemedy("`incumbent events` shows a takeover or a lost node; see what the command did before you run it again")
	} else if err != nil {
		return 0, err
	}
	var result ExecResult
	if err := json.Unmarshal(answer, &result); err != nil {
		return 0, Errorf(CodeOutcomeUnknown, "the command's result cannot be read: %v", err).WithRemedy("compare releases with `incumbent nodes`")
	}
	if result.Error != nil {
		return result.Status, result.Error
	}
	return result.Status, nil
}
