package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/api/stream"
)

// exitNoResult is the status of an exec whose command was refused or cut off. Commands often exit with 1 themselves.
const exitNoResult = 125

// exitWith ends the program with a status of its own, and reports the cause if there is one.
type exitWith struct {
	status int
	cause  error
}

func (e exitWith) Error() string { return fmt.Sprintf("exit status %d", e.status) }

func (a *app) execCommand() *cobra.Command {
	var req api.ExecRequest
	var noTerminal, interactive bool
	cmd := &cobra.Command{
		Use:   "exec POLICY -- COMMAND [ARG...]",
		Short: "Run a command in a policy's copy, on whichever node has it",
		Long: "Run a command in a policy's copy, with a terminal if standard input and output\n" +
			"are one. It is killed when the copy stops, or when this command does.\n\n" +
			"The exit status is the command's own, or 125 if it was refused or cut off.",
		Example: "  incumbent exec web -- sh\n  incumbent exec shop --service db -- pg_dump shop > shop.sql",
		Args:    execArguments,
		RunE: func(cmd *cobra.Command, args []string) error {
			req.Command, req.Node, req.Env = args[1:], strings.ToLower(req.Node), withOwnValues(req.Env)
			if !noTerminal && term.IsTerminal(int(os.Stdin.Fd())) && term.IsTerminal(int(os.Stdout.Fd())) {
				req.Terminal = new(terminalSize())
			}
			stdio := stream.Stdio{Stdout: os.Stdout, Stderr: os.Stderr}
			if interactive {
				stdio.Stdin = os.Stdin
			}
			status, err := a.execute(cmd.Context(), args[0], req, stdio)
			if _, bad := errors.AsType[badCall](err); bad || (err == nil && status == 0) {
				return err
			}
			return exitWith{cmp.Or(status, exitNoResult), err}
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&req.Service, "service", "", "run it in this `SERVICE` of a Compose project")
	flags.StringVar(&req.Node, "node", "", "run it in the replica on this `NODE`")
	flags.StringVarP(&req.User, "user", "u", "", "run it as this `USER`, or USER:GROUP")
	flags.StringVarP(&req.Workdir, "workdir", "w", "", "run it in this `FOLDER`")
	flags.StringArrayVarP(&req.Env, "env", "e", nil, "set `NAME=VALUE`; NAME alone has its value here")
	flags.BoolVarP(&noTerminal, "no-tty", "T", false, "give it no terminal")
	flags.BoolVarP(&interactive, "interactive", "i", true, "pass standard input on")
	flags.BoolP("tty", "t", true, "change nothing, so that -it works")
	flags.Lookup("tty").Hidden = true
	completeFlag(cmd, "node", a.completeNode)
	return cmd
}

const putDashes = "put -- before the command, and name a service with --service"

// execArguments insists on the dashes. Without them, a flag of the command's could pass for one of ours.
func execArguments(cmd *cobra.Command, args []string) error {
	switch dashes := cmd.ArgsLenAtDash(); {
	case len(args) == 0 || dashes == 0 || args[0] == "":
		return badCallf("POLICY is missing")
	case len(args) == 1:
		return badCallf("COMMAND is missing")
	case dashes < 0:
		return badCallf(putDashes)
	case dashes > 1:
		return badCallf("the argument %q is one too many; name a service with --service", args[1])
	}
	return nil
}

// withOwnValues gives a bare name the value that it has here, so that a secret need not be on the command line. One with none is left out.
func withOwnValues(variables []string) (env []string) {
	for _, variable := range variables {
		if strings.Contains(variable, "=") {
			env = append(env, variable)
		} else if value, set := os.LookupEnv(variable); set {
			env = append(env, variable+"="+value)
		}
	}
	return env
}

func (a *app) execute(ctx context.Context, policy string, req api.ExecRequest, stdio stream.Stdio) (int, error) {
	c, err := a.client()
	if err != nil {
		return 0, err
	}
	defer c.Close()
	exec, err := c.OpenExec(ctx, policy, req)
	if err != nil {
		return 0, explained(ctx, c, err)
	}
	if req.Terminal == nil {
		return exec.Run(ctx, stdio)
	}
	// These would end the program with the terminal still raw. Ctrl-C and SIGTERM end ctx already.
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGHUP, syscall.SIGQUIT)
	defer stop()
	stdio.Resized = terminalSizes(ctx)
	if stdio.Stdin != nil {
		before, err := term.MakeRaw(int(os.Stdin.Fd()))
		if err != nil {
			return 0, err
		}
		defer func() { _ = term.Restore(int(os.Stdin.Fd()), before) }() // It fails only if the terminal has gone.
	}
	return exec.Run(ctx, stdio)
}

func terminalSize() stream.Size {
	columns, rows, _ := term.GetSize(int(os.Stdout.Fd())) // Zero says that it is not known.
	return stream.Size{Rows: uint16(rows), Columns: uint16(columns)}
}

// terminalSizes gives the size now, which may have changed since the request, and after each change.
func terminalSizes(ctx context.Context) <-chan stream.Size {
	changed, sizes := make(chan os.Signal, 1), make(chan stream.Size)
	signal.Notify(changed, syscall.SIGWINCH)
	go func() {
		defer signal.Stop(changed)
		for ctx.Err() == nil {
			select {
			case sizes <- terminalSize():
			case <-ctx.Done():
			}
			select {
			case <-changed:
			case <-ctx.Done():
			}
		}
	}()
	return sizes
}
