package cli

import (
	"cmp"
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/durable"
)

func (a *app) backupCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "backup FILE",
		Short: "Save the controller's records",
		Long:  "Save the controller's records to a file, or with - to standard output. A backup\nholds the signing key and every secret.",
		RunE: a.connected(func(ctx context.Context, c *api.Client, args []string) error {
			path := args[0]
			if path == "-" && a.out.terminal {
				return badCallf("a backup is not for a terminal; name a file, or redirect the output")
			}
			data, err := busy(a, "taking the backup", func() ([]byte, error) { return c.Backup(ctx) })
			if err != nil {
				return err
			}
			if path == "-" {
				_, err := a.out.Write(data)
				return err
			}
			if err := durable.ReplaceFile(path, data, 0o600); err != nil {
				return fileError("write", path, err)
			}
			return a.show(map[string]any{"file": path, "bytes": len(data)}, func() {
				a.out.printf("Saved %s. It holds the signing key and every secret: keep it safe.\n", path)
			})
		}),
	}
}

func (a *app) restoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Make this host the controller, from a backup",
		Long:  "Make this host, a member or a new one, the controller of a backup's cluster.\nNo copy restarts. The old controller must be gone, and a majority of the nodes\nmust answer.",
	}
	options := nodeFlags(cmd, "those it has, and controller,relay")
	gone := cmd.Flags().StringSlice("gone", nil, "remove these `NODES`, which will never come back,\nand do without their answers")
	cmd.RunE = showing(a, func(ctx context.Context, c *api.Client, args []string) (api.RestoreResponse, error) {
		for i, name := range *gone {
			(*gone)[i] = strings.ToLower(strings.TrimSpace(name))
		}
		data, err := readInput(args[0], api.MaxBackupSize)
		if err != nil {
			return api.RestoreResponse{}, err
		}
		req := api.RestoreRequest{NodeOptions: *options, Backup: data, Gone: *gone}
		return busy(a, "restoring, and catching up with the nodes", func() (api.RestoreResponse, error) { return c.Restore(ctx, req) })
	}, func(s *screen, r api.RestoreResponse) {
		s.printf("Restored %s from the backup of %s.\nThe controller is now %s.\n",
			plural(r.Policies, "policy", "policies"), stamp(r.TakenAt), describe(r.Enrolment))
		a.err.warning("", r.Warnings...)
	})
	return cmd
}

func (a *app) signingKeyCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "signing-key COMMAND", Short: "Replace the key that signs manifests"}
	cmd.AddCommand(&cobra.Command{
		Use:   "rotate",
		Short: "Make a new signing key, and retire the old one",
		RunE: showing(a, calling((*api.Client).RotateSigningKey), func(s *screen, r api.KeyRotation) {
			s.printf("Signing key %d is %s.\nEarlier backups hold the retired key: take a new one.\n", r.Epoch, r.Fingerprint)
		}),
	})
	return cmd
}

func (a *app) apiTokenCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "api-token COMMAND", Short: "Give and revoke access to the API from other hosts"}
	cmd.AddCommand(a.apiTokenCreateCommand(),
		listing(a, "List the API tokens, without their values", (*api.Client).APITokens, (*screen).apiTokens),
		a.removing("Revoke an API token", (*api.Client).RemoveAPIToken))
	return cmd
}

func (s *screen) apiTokens(tokens []api.APIToken) {
	t := newTable("TOKEN", "SCOPE", "MADE")
	for _, token := range tokens {
		t.add(token.Name, token.Scope, ago(token.CreatedAt))
	}
	s.table(t)
}

func (a *app) apiTokenCreateCommand() *cobra.Command {
	var admin bool
	cmd := &cobra.Command{
		Use:   "create NAME",
		Short: "Print new credentials: address, API token and certificate",
		Long:  "Print new credentials: an address, an API token and the cluster's certificate.\nThe API token is read-only unless you give --admin, and is shown only this once.",
		Example: "  (umask 077; incumbent api-token create ci --admin > ci.json)\n" +
			"  incumbent --credentials ci.json status    # on any host",
		RunE: a.connected(func(ctx context.Context, c *api.Client, args []string) error {
			info, err := c.Info(ctx)
			if err != nil {
				return err
			}
			req := api.APITokenRequest{Name: args[0], Scope: api.ScopeReadOnly}
			if admin {
				req.Scope = api.ScopeAdmin
			}
			t, err := c.CreateAPIToken(ctx, req)
			if err != nil {
				return err
			}
			if info.URL == "" {
				a.err.paragraph(styled{"warning: ", yellow}, "the API is not served over TCP yet; "+
					"add `api: {listen: 7443}` to /etc/incumbent/config.yaml, and restart incumbentd; "+
					"until then, give `--socket "+api.DefaultSocket+"` with these on any node")
			}
			return a.out.json(api.Credentials{
				Version: api.CredentialsVersion, Server: cmp.Or(info.URL, "https://"+info.Controller+":7443"),
				Token: t.Token, Certificate: t.Certificate,
			}, "  ")
		}),
	}
	cmd.Flags().BoolVar(&admin, "admin", false, "let the API token change things, and read logs")
	return cmd
}
