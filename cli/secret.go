package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/incumbent-ha/incumbent/api"
)

func (a *app) secretCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "secret COMMAND", Aliases: []string{"secrets"}, Short: "Set, list and remove secrets"}
	cmd.AddCommand(a.secretSetCommand(),
		listing(a, "List the secrets, without their values", (*api.Client).Secrets, (*screen).secrets),
		a.removing("Remove a secret that no policy names", (*api.Client).RemoveSecret))
	return cmd
}

func (a *app) secretSetCommand() *cobra.Command {
	var path string
	var raw bool
	cmd := &cobra.Command{
		Use:     "set NAME",
		Short:   "Set a secret from standard input or a file",
		Long:    "Set a secret from standard input or a file; at a terminal, it asks for it. The\nvalue is rolled out to the policies that name the secret and do not have it, and\nthe command fails if one of those rollouts does.",
		Example: "  incumbent secret set db-url\n  incumbent secret set db-url -f db-url.txt",
		Args: func(cmd *cobra.Command, args []string) error {
			// The argument is not repeated: it is probably the secret.
			if len(args) > 1 || (len(args) == 1 && strings.Contains(args[0], "=")) {
				return badCallf("a value on the command line shows in ps and in the shell's history; " +
					"give it on standard input, or with -f FILE")
			}
			return argumentsOf(cmd.Use)(cmd, args)
		},
	}
	cmd.Flags().StringVarP(&path, "file", "f", stdin, "the `FILE` that holds the value")
	cmd.Flags().BoolVar(&raw, "raw", false, "keep a final line ending and a byte order mark")
	waits, timeout := waitFlags(cmd)
	cmd.RunE = a.connected(func(ctx context.Context, c *api.Client, args []string) error {
		if err := api.CheckSecretName(args[0]); err != nil {
			return badCall{err}
		}
		value, err := a.readSecret(ctx, path)
		if err != nil {
			return err
		}
		if line, ok := bytes.CutSuffix(value, []byte("\n")); ok && !raw {
			value = bytes.TrimSuffix(line, []byte("\r"))
		}
		if !raw {
			value = bytes.TrimPrefix(value, []byte("\ufeff"))
		}
		if len(value) == 0 {
			return errors.New("the value is empty; give it on standard input, or with -f FILE")
		}
		set, err := c.SetSecret(ctx, args[0], value)
		if err != nil {
			return err
		}
		if !a.json {
			a.out.printf("%s: set, version %d\n", set.Name, set.Version)
		}
		var errs []error
		if waits() {
			w := a.newWaiter(c, *timeout)
			for i := range set.Uses {
				errs = append(errs, w.secretRolledOut(ctx, &set, &set.Uses[i]))
			}
		}
		return errors.Join(append(errs, a.show(set, func() { a.out.secretUses(set) }))...)
	})
	return cmd
}

// secretRolledOut waits until a policy has the secret's latest version, and brings its use up to date.
func (w waiter) secretRolledOut(ctx context.Context, set *api.Secret, use *api.SecretUse) error {
	switch {
	case use.Version == set.Version:
		return nil
	case use.Operation == 0:
		return fmt.Errorf("%s does not have version %d of %s, and its rollout cannot begin yet; see `incumbent status %[1]s`", use.Policy, set.Version, set.Name)
	}
	op, err := w.operation(ctx, api.Operation{ID: use.Operation, Policy: use.Policy})
	if op.Finished() {
		use.Operation = 0
	}
	if err == nil {
		use.Version = set.Version
	}
	return err
}

// secretUses leaves out a policy whose rollout has failed, since the error tells of that.
func (s *screen) secretUses(set api.Secret) {
	for _, use := range set.Uses {
		if use.Version == set.Version {
			s.printf("%s: has version %d\n", use.Policy, use.Version)
		} else if use.Operation != 0 {
			s.printf("%s: rollout begun as operation %d; `incumbent ops` follows it\n", use.Policy, use.Operation)
		}
	}
}

func (a *app) readSecret(ctx context.Context, path string) ([]byte, error) {
	fd := int(os.Stdin.Fd())
	state, err := term.GetState(fd)
	if path != stdin || err != nil {
		return readInput(path, api.MaxSecretSize)
	}
	a.err.printf("Value (not shown): ")
	defer a.err.printf("\n")
	value, err := typed(ctx, func() ([]byte, error) { return term.ReadPassword(fd) })
	if ctx.Err() != nil { // Ctrl-C must not leave the terminal without its echo.
		return nil, errors.Join(ctx.Err(), term.Restore(fd, state))
	}
	return value, err
}

func (s *screen) secrets(secrets []api.Secret) {
	t := newTable("SECRET", "VERSION", "SET", "POLICIES")
	t.ifEmpty = "No secrets. Add one with `incumbent secret set NAME`."
	for _, secret := range secrets {
		set := plain(ago(secret.UpdatedAt))
		if secret.Missing {
			set = styled{"not in the backup: set it again", yellow}
		}
		t.add(secret.Name, secret.Version, set, usersOf(secret))
	}
	s.table(t)
}

// usersOf gives each policy with the version that it has.
func usersOf(secret api.Secret) styled {
	names, behind := slices.Clone(secret.Policies), false
	for _, use := range secret.Uses {
		has := fmt.Sprint("version ", use.Version)
		if use.Version == 0 {
			has = "version unknown"
		}
		if use.Operation != 0 {
			has += ", rolling out"
		}
		if i := slices.Index(secret.Policies, use.Policy); i >= 0 {
			names[i] += " (" + has + ")"
		}
		behind = behind || use.Version != secret.Version
	}
	if behind {
		return styled{commas(names), yellow}
	}
	return plain(commas(names))
}
