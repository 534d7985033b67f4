// Package command is the command line of incumbent-lab. It parses and prints;
// package lab does the work.
package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab"
)

// exitStatus passes on the status of a command that ran in a host.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprint("exit status ", int(s)) }

// failure is an error of the work, as opposed to one of the call.
type failure struct{ error }

// Main runs one command and returns the exit status: 0 done, 1 failed, 2 bad call.
func Main(args []string) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	root := &cobra.Command{
		Use:           "incumbent-lab",
		Short:         "Run a real Incumbent cluster in namespaces on this machine",
		Long:          "Run a real Incumbent cluster in namespaces on this machine.\nIt needs root. INCUMBENT_LAB names the lab, so that several can run.",
		Version:       api.Version,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(upCommand(), downCommand(), demoCommand(), dirCommand(), pageCommand(), loadCommand(), imageCommand(), execCommand(), cutCommand(), signalCommand())
	root.AddCommand(hostCommands()...)
	root.SetFlagErrorFunc(flagError)
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)

	var (
		status exitStatus
		failed failure
	)
	switch {
	case err == nil:
		return 0
	case !errors.As(err, &failed):
		fmt.Fprintf(os.Stderr, "incumbent-lab: %v\nUsage: %s\n", err, cmd.UseLine())
		return 2
	case errors.As(failed.error, &status):
		return int(status)
	}
	fmt.Fprintln(os.Stderr, "incumbent-lab:", err)
	return 1
}

// flagError keeps the words of Go's parser from a user who gave a flag a bad number.
func flagError(_ *cobra.Command, err error) error {
	bad, ok := errors.AsType[*pflag.InvalidValueError](err)
	switch {
	case !ok || bad.GetFlag().Value.Type() != "int":
		return err
	case errors.Is(err, strconv.ErrRange):
		return fmt.Errorf("--%s takes a smaller number, not %q", bad.GetFlag().Name, bad.GetValue())
	case errors.Is(err, strconv.ErrSyntax):
		return fmt.Errorf("--%s takes a whole number, not %q", bad.GetFlag().Name, bad.GetValue())
	}
	return err
}

func labName() string { return cmp.Or(os.Getenv("INCUMBENT_LAB"), "default") }

// work marks the errors of f as failures.
func work(f func(cmd *cobra.Command, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		if err := f(cmd, args); err != nil {
			return failure{err}
		}
		return nil
	}
}

func inLab(f func(ctx context.Context, l *lab.Lab, args []string) error) func(*cobra.Command, []string) error {
	return work(func(cmd *cobra.Command, args []string) error {
		l, err := lab.Open(labName())
		if err != nil {
			return err
		}
		return f(cmd.Context(), l, args)
	})
}

// onHost takes the first argument as a host's name and passes on the rest.
func onHost(f func(ctx context.Context, h *lab.Host, args []string) error) func(*cobra.Command, []string) error {
	return inLab(func(ctx context.Context, l *lab.Lab, args []string) error {
		h, err := l.Host(args[0])
		if err != nil {
			return err
		}
		return f(ctx, h, args[1:])
	})
}
