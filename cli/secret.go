package cli

import (
	"bytes"
	"context"
	"errors"
	"os"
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
		Long:    "Set a secret from standard input or a file; at a terminal, it asks for it. A new\nvalue is rolled out to the policies that name the secret.",
		Example: "  incumbent secret set db-url\n  incumbent secret set db-url -f db-url.txt",
		Args: func(cmd *cobra.Command, args []string) error {
			// The argument is not repeated: it is probably the secret.
			if len(args) > 1 || (len(args) == 1 && strings.Contains(args[0], "=")) {
				return badCallf("a value on the command line shows in ps and in the shell's history; " +
					"give it on standard input, or with -f FILE")
			}
			return argumentsOf(cmd.Use)(cmd, args)
		},
		RunE: showing(a, func(ctx context.Context, c *api.Client, args []string) (api.Secret, error) {
			if err := api.CheckSecretName(args[0]); err != nil {
				return api.Secret{}, badCall{err}
			}
			value, err := a.readSecret(ctx, path)
			if err != nil {
				return api.Secret{}, err
			}
			if line, ok := bytes.CutSuffix(value, []byte("\n")); ok && !raw {
				value = bytes.TrimSuffix(line, []byte("\r"))
			}
			if !raw {
				value = bytes.TrimPrefix(value, []byte("\ufeff"))
			}
			if len(value) == 0 {
				return api.Secret{}, errors.New("the value is empty; give it on standard input, or with -f FILE")
			}
			return c.SetSecret(ctx, args[0], value)
		}, func(s *screen, set api.Secret) {
			s.printf("%s: set, version %d\n", set.Name, set.Version)
			if len(set.Policies) > 0 {
				s.printf("It is used by %s; `incumbent ops` follows the rollout.\n", commas(set.Policies))
			}
		}),
	}
	cmd.Flags().StringVarP(&path, "file", "f", stdin, "the `FILE` that holds the value")
	cmd.Flags().BoolVar(&raw, "raw", false, "keep a final line ending and a byte order mark")
	return cmd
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
		t.add(secret.Name, secret.Version, set, commas(secret.Policies))
	}
	s.table(t)
}
