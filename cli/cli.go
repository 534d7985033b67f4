// Package cli owns the incumbent command: what a user types and reads. It
// reaches nodes only through the api package, and decides nothing for them.
package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/compose"
)

// The exit statuses, besides 0.
const (
	exitFailed  = 1
	exitBadCall = 2
)

// app is one run of the command.
type app struct {
	// out has results. err has progress, warnings and errors.
	out, err *screen

	socket, credentials, server string
	json                        bool
	// running is set once the call has been found well formed.
	running bool
}

// badCall is a mistake in the command line that only the command itself could find.
type badCall struct{ error }

// exitStatus ends a command that has said all that it has to say.
type exitStatus int

func (e exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

func badCallf(format string, args ...any) error { return badCall{fmt.Errorf(format, args...)} }

// Main runs the command line of this process and returns its exit status.
func Main() int {
	ctx, cancel := context.WithCancel(compose.OnRunaway(context.Background(), abandon))
	defer cancel()
	a := &app{out: newScreen(os.Stdout), err: newScreen(os.Stderr)}
	catchInterrupts()
	go endOnInterrupt(cancel)
	// What is piped is still read by someone, in a pager or a ticket. An error stays one line, for logs.
	a.out.width = cmp.Or(a.out.width, 80)
	cmd, err := a.root().ExecuteContextC(ctx)
	if err = cmp.Or(err, a.out.failure); err == nil {
		return 0
	}
	if status, is := errors.AsType[exitStatus](err); is {
		return int(status)
	}
	if exit, ok := errors.AsType[exitWith](err); ok {
		if exit.cause != nil {
			a.report(exit.cause)
		}
		return exit.status
	}
	a.report(err)
	if _, bad := errors.AsType[badCall](err); bad || !a.running {
		a.err.printf("Usage: %s\nSee `%s --help`.\n", strings.TrimSuffix(cmd.UseLine(), " [flags]"), cmd.CommandPath())
		return exitBadCall
	}
	return exitFailed
}

func (a *app) report(err error) {
	a.err.clearProgress()
	label := styled{"error: ", red}
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		a.err.paragraph(label, coded(refusal.Message, refusal.Code))
		if refusal.Remedy != "" {
			a.err.paragraph(styled{" hint: ", dim}, refusal.Remedy)
		}
		return
	}
	if errors.Is(err, context.Canceled) {
		err = errors.New("interrupted")
	}
	for line := range strings.SplitSeq(err.Error(), "\n") {
		a.err.paragraph(label, line)
	}
}

// coded gives the code too, since that is what the manual is searched by.
func coded(message string, code api.Code) string {
	if code == "" {
		return message
	}
	return fmt.Sprintf("%s [%s]", message, code)
}

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "incumbent COMMAND",
		Short: "Keep a container running on exactly one of a few hosts",
		Long: "Incumbent keeps a container running on exactly one of a few hosts, and moves it\n" +
			"in seconds when that host dies, hangs or is cut off.",
		Example: "  incumbent init                        # on the first host\n" +
			"  incumbent join TOKEN                  # on each other host\n" +
			"  incumbent apply -f web.yaml --wait\n  incumbent status",
		Version:       api.Version,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	// A command that only groups others runs to refuse a wrong one, and has no use of its own to show.
	root.SetUsageTemplate(strings.NewReplacer(
		"{{if .HasAvailableSubCommands}}\n  {{.CommandPath}} [command]{{end}}", "",
		`[command] --help" for more information about a command.`, `COMMAND --help" for more.`,
	).Replace(root.UsageTemplate()))
	root.SetVersionTemplate("incumbent {{.Version}}\n")
	flags := root.PersistentFlags()
	flags.BoolVar(&a.json, "json", false, "print the result as JSON")
	flags.StringVar(&a.socket, "socket", "", "the `PATH` of the daemon's socket ($INCUMBENT_SOCKET)")
	flags.StringVar(&a.credentials, "credentials", "", "use the API over TCP, with this `FILE` from\napi-token create ($INCUMBENT_CREDENTIALS)")
	flags.StringVar(&a.server, "server", "", "the one `URL` to call, in place of those in the\ncredentials")

	cobra.EnableCommandSorting = false
	for _, group := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Make a cluster:", []*cobra.Command{a.initCommand(), a.tokenCommand(), a.joinCommand()}},
		{"Run workloads:", append([]*cobra.Command{
			a.validateCommand(), a.importCommand(), a.diffCommand(), a.applyCommand(), a.getCommand(), a.historyCommand(), a.rollbackCommand(),
			a.secretCommand(), a.volumeCommand(), a.nginxCommand(), a.moveCommand(),
		}, a.policyOperations()...)},
		{"Look:", []*cobra.Command{
			a.statusCommand(), a.nodesCommand(), a.logsCommand(), a.execCommand(), a.whyCommand(), a.doctorCommand(), a.eventsCommand(), a.opsCommand(),
			a.pageCommand(), a.webhookCommand(),
		}},
		{"Look after hosts:", append(a.nodeOperations(), a.reloadCommand(), a.resetCommand(), a.upgradeCommand())},
		{"Look after the controllers:", []*cobra.Command{
			a.backupCommand(), a.restoreCommand(), a.controllerCommand(), a.apiTokenCommand(), a.signingKeyCommand(),
		}},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, cmd := range group.commands {
			cmd.GroupID = group.title
			root.AddCommand(cmd)
		}
	}
	root.AddCommand(a.schemaCommand(), a.versionCommand())
	root.InitDefaultCompletionCmd()
	a.finish(root)
	root.SetFlagErrorFunc(flagError)
	root.InitDefaultHelpCmd()
	help, _, _ := root.Find([]string{"help"}) // It has just been added.
	help.Args = helpTopic
	return root
}

// finish gives every command the checks that follow from its usage line.
func (a *app) finish(cmd *cobra.Command) {
	for _, sub := range cmd.Commands() {
		a.finish(sub)
	}
	if cmd.HasSubCommands() && cmd.RunE == nil {
		cmd.Args, cmd.RunE = cobra.ArbitraryArgs, unknownCommand
		cmd.DisableFlagsInUseLine = true
		cmd.Use = cmd.Name() + " COMMAND"
		return
	}
	if cmd.Args == nil {
		cmd.Args = argumentsOf(cmd.Use)
	}
	if cmd.ValidArgsFunction == nil {
		cmd.ValidArgsFunction = a.completeArgument
	}
	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		a.running = true
		seenThrough.Store(cmd.CommandPath() == "incumbent reset")
		return run(cmd, args)
	}
}

// connected gives a command's work a client of the daemon that was asked for.
func (a *app) connected(run func(ctx context.Context, c *api.Client, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		c, err := a.client()
		if err != nil {
			return err
		}
		defer c.Close()
		return explained(cmd.Context(), c, run(cmd.Context(), c, args))
	}
}

func (a *app) client() (*api.Client, error) {
	path := a.credentials
	if a.socket == "" {
		path = cmp.Or(path, os.Getenv("INCUMBENT_CREDENTIALS"))
	}
	switch {
	case path == "" && a.server != "":
		return nil, badCallf("--server needs --credentials; `incumbent api-token create` makes them")
	case path == "":
		return api.NewClient(cmp.Or(a.socket, os.Getenv("INCUMBENT_SOCKET"), api.DefaultSocket)), nil
	case a.socket != "" && a.server != "":
		return nil, badCallf("--socket and --server name two daemons; give one")
	}
	data, err := readInput(path, 64<<10)
	if err != nil {
		return nil, err
	}
	var credentials api.Credentials
	data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil || json.Unmarshal(data, &credentials) != nil {
		return nil, api.Errorf(api.CodeInvalid, "%s does not hold credentials", path).
			WithRemedy("make them with `incumbent api-token create NAME > FILE`")
	}
	if a.socket != "" {
		return api.NewClient(a.socket).WithCredentials(credentials), nil
	}
	if a.server != "" {
		credentials.Server, credentials.Servers = a.server, nil
	}
	return api.NewRemoteClient(credentials)
}

// show prints a result as JSON if that was asked for, else as text does.
func (a *app) show(result any, text func()) error {
	a.err.clearProgress()
	if a.json {
		return a.out.json(result, "  ")
	}
	text()
	return nil
}

// A query gets a command's result from a daemon.
type query[T any] func(ctx context.Context, c *api.Client, args []string) (T, error)

// calling is the query of a command that makes one call, with no arguments.
func calling[T any](call func(*api.Client, context.Context) (T, error)) query[T] {
	return func(ctx context.Context, c *api.Client, _ []string) (T, error) { return call(c, ctx) }
}

// showing is the whole work of a command that gets one result and prints it.
func showing[T any](a *app, get query[T], text func(*screen, T)) func(*cobra.Command, []string) error {
	return a.connected(func(ctx context.Context, c *api.Client, args []string) error {
		result, err := get(ctx, c, args)
		if err != nil {
			return err
		}
		return a.show(result, func() { text(a.out, result) })
	})
}

func listing[T any](a *app, short string, list func(*api.Client, context.Context) (T, error), text func(*screen, T)) *cobra.Command {
	return &cobra.Command{Use: "list", Aliases: []string{"ls"}, Short: short, RunE: showing(a, calling(list), text)}
}

func (a *app) removing(short string, remove func(*api.Client, context.Context, string) error) *cobra.Command {
	return &cobra.Command{
		Use:     "rm NAME",
		Aliases: []string{"remove"},
		Short:   short,
		RunE: a.connected(func(ctx context.Context, c *api.Client, args []string) error {
			if err := remove(c, ctx, args[0]); err != nil {
				return err
			}
			return a.show(map[string]string{"removed": args[0]}, func() { a.out.printf("%s: removed\n", args[0]) })
		}),
	}
}

// fileError leaves out the name of the system call.
func fileError(verb, path string, err error) error {
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		err = e.Err
	}
	return fmt.Errorf("cannot %s %s: %w", verb, path, err)
}
