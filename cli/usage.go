package cli

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/incumbent-ha/incumbent/api"
)

// unknownFlag adds the nearest spelling, also to a long flag that was given one dash.
func unknownFlag(cmd *cobra.Command, err error) error {
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok {
		return err
	}
	var names []string
	cmd.Flags().VisitAll(func(f *pflag.Flag) { names = append(names, f.Name) })
	typed, _, _ := strings.Cut(cmp.Or(unknown.GetSpecifiedShortnames(), unknown.GetSpecifiedName()), "=")
	if near, ok := api.Nearest(typed, names); ok && len(typed) > 1 {
		return badCallf("%v; did you mean --%s?", err, near)
	}
	if cmd.Name() == "exec" {
		return badCallf("%v; %s", err, putDashes)
	}
	return err
}

// habits are what people bring from other tools, with what to run here. The nearest spelling would mislead.
var habits = map[string]string{
	"edit":        "run `incumbent get POLICY > FILE`, edit that, and `incumbent apply -f FILE`",
	"scale":       "change the policy's `replicas`, and apply it",
	"cordon":      "run `incumbent drain NODE`, which also moves its copies",
	"uncordon":    "run `incumbent undrain NODE`",
	"rollout":     "`incumbent history`, `rollback` and `restart` take a policy",
	"node ls":     "run `incumbent nodes`",
	"node list":   "run `incumbent nodes`",
	"node add":    "run `incumbent token`, and its line on the new host",
	"node drain":  "run `incumbent drain NODE`",
	"node update": "run `incumbent node set NODE`, or `incumbent drain NODE`",
}

// meantFlags has, by command, the flag that a second argument is most likely meant for.
var meantFlags = map[string]string{"logs": "service", "move": "to", "rollback": "to"}

// helpTopic refuses a wrong name, which cobra would answer with the help of the command above it.
func helpTopic(help *cobra.Command, args []string) error {
	cmd, rest, err := help.Root().Find(args)
	if err == nil && len(rest) > 0 && cmd.HasSubCommands() {
		return unknownCommand(cmd, rest)
	}
	return err
}

func unknownCommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 && !cmd.HasParent() {
		return cmd.Help()
	}
	var names []string
	for _, sub := range cmd.Commands() {
		names = append(names, sub.Name())
	}
	if len(args) == 0 {
		return badCallf("`%s` needs one of: %s", cmd.CommandPath(), strings.Join(names, ", "))
	}
	if instead, known := habits[strings.TrimPrefix(cmd.CommandPath()+" "+args[0], "incumbent ")]; known {
		return badCallf("there is no command %q; %s", args[0], instead)
	}
	if cmd.HasParent() {
		// Among so few short words the nearest misleads: `secret get` is not `secret set`.
		return badCallf("there is no command %q; `%s` has: %s", args[0], cmd.CommandPath(), strings.Join(names, ", "))
	}
	near, ok := api.Nearest(args[0], names)
	for _, sub := range cmd.Commands() {
		if slices.Contains(sub.SuggestFor, args[0]) {
			near, ok = sub.Name(), true
		}
	}
	if ok {
		return badCallf("there is no command %q; did you mean %q?", args[0], near)
	}
	return badCallf("there is no command %q", args[0])
}

// positional lists the words of a usage line between the command and its first flag.
func positional(use string) []string {
	use, _, _ = strings.Cut(use, " -")
	return strings.Fields(use)[1:]
}

func argumentsOf(use string) cobra.PositionalArgs {
	words := positional(use)
	return func(cmd *cobra.Command, args []string) error {
		for i, word := range words {
			if given := i < len(args); (given && args[i] == "") || (!given && !strings.HasPrefix(word, "[")) {
				return badCallf("%s is missing", strings.Trim(word, "[]"))
			}
		}
		if flag := meantFlags[cmd.Name()]; flag != "" && len(args) == len(words)+1 && !cmd.Flags().Changed(flag) {
			return badCallf("the argument %q is one too many; did you mean --%s %[1]s?", args[len(words)], flag)
		}
		if len(args) > len(words) {
			return badCallf("the argument %q is one too many", args[len(words)])
		}
		return nil
	}
}

// completeArgument goes by the name that the usage line gives the argument.
func (a *app) completeArgument(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	words := positional(cmd.Use)
	if len(args) >= len(words) {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	switch strings.Trim(words[len(args)], "[]") {
	case "FILE":
		return nil, cobra.ShellCompDirectiveDefault
	case "NODE":
		return a.completeNode(cmd, args, "")
	case "POLICY":
		return offer(a, (*api.Client).Policies, func(p api.PolicyStatus) string { return p.Name })
	}
	return nil, cobra.ShellCompDirectiveNoFileComp
}

func (a *app) completeNode(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	return offer(a, (*api.Client).Nodes, func(n api.NodeStatus) string { return n.Name })
}

// offer completes with what a daemon lists. It offers nothing, rather than an error or a wait, if none answers.
func offer[T any](a *app, list func(*api.Client, context.Context) ([]T, error), word func(T) string) ([]string, cobra.ShellCompDirective) {
	c, err := a.client()
	if err != nil {
		return nil, cobra.ShellCompDirectiveDefault
	}
	defer c.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	items, _ := list(c, ctx)
	var words []string
	for _, item := range items {
		if w := word(item); w != "" {
			words = append(words, w)
		}
	}
	slices.Sort(words)
	return slices.Compact(words), cobra.ShellCompDirectiveNoFileComp
}

func completeFlag(cmd *cobra.Command, flag string, complete cobra.CompletionFunc) {
	if err := cmd.RegisterFlagCompletionFunc(flag, complete); err != nil {
		panic(err) // only a misspelt flag in this package can cause it
	}
}
