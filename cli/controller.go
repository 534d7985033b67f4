package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/durable"
)

func (a *app) backupCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "backup FILE",
		Short: "Save the controllers' records",
		Long:  "Save the controllers' records to a file, or with - to standard output. A backup\nholds the signing key and every secret.",
		RunE: a.connected(func(ctx context.Context, c *api.Client, args []string) error {
			path := args[0]
			if path == "-" && a.out.terminal {
				return badCallf("a backup is not for a terminal; name a file, or redirect the output")
			}
			data, err := busy(a, "taking the backup", func() ([]byte, error) { return c.Backup(ctx) })
			if err != nil {
				return err
			}
			if why := leaderless(ctx, c); why != nil {
				a.err.paragraph(styled{"warning: ", yellow}, "this backup is from one controller's own records, which may lack the last changes: "+why.Message)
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
		Short: "Make this host the only controller, from a backup",
		Long:  "Make this host, a member or a new one, the controller of a backup's cluster.\nNo copy restarts. The old controllers must be gone, and a majority of the nodes\nmust answer. If a controller is left, `incumbent controller rebuild` loses less.",
	}
	options := nodeFlags(cmd, "those it has, and controller,relay")
	gone := goneFlag(cmd)
	cmd.RunE = showing(a, func(ctx context.Context, c *api.Client, args []string) (api.RestoreResponse, error) {
		data, err := readInput(args[0], api.MaxBackupSize)
		if err != nil {
			return api.RestoreResponse{}, err
		}
		req := api.RestoreRequest{NodeOptions: *options, Backup: data, Gone: gone()}
		return busy(a, "restoring, and catching up with the nodes", func() (api.RestoreResponse, error) { return c.Restore(ctx, req) })
	}, func(s *screen, r api.RestoreResponse) {
		s.printf("Restored %s from the backup of %s.\nThe controller is now %s.\n",
			plural(r.Policies, "policy", "policies"), stamp(r.TakenAt), describe(r.Enrolment))
		a.tellRuntime(r.Enrolment)
		a.err.warning("", r.Warnings...)
	})
	return cmd
}

func goneFlag(cmd *cobra.Command) (gone func() []string) {
	words := cmd.Flags().StringSlice("gone", nil, "remove these `NODES`, which will never come back,\nand do without their answers")
	return func() (names []string) {
		for _, word := range *words {
			names = append(names, strings.ToLower(strings.TrimSpace(word)))
		}
		return names
	}
}

func (a *app) controllerCommand() *cobra.Command {
	rebuild := &cobra.Command{
		Use:   "rebuild --they-are-off",
		Short: "Make this controller the only one, from its own records",
		Long: "Make this controller the only one, from its own records, when most of the others\n" +
			"are lost. It needs no backup, and no copy restarts.\n\n" +
			"Nothing checks your word that they are off. If they are only cut off, two\n" +
			"controllers sign. Without --they-are-off it only names those that must be off.",
	}
	off := rebuild.Flags().Bool("they-are-off", false, "say that you know the silent controllers to be off")
	gone := goneFlag(rebuild)
	rebuild.RunE = showing(a, func(ctx context.Context, c *api.Client, _ []string) (api.RestoreResponse, error) {
		req := api.RebuildRequest{TheyAreOff: *off, Gone: gone()}
		r, err := busy(a, "rebuilding, and catching up with the nodes", func() (api.RestoreResponse, error) { return c.Rebuild(ctx, req) })
		a.err.warning("", r.Warnings...)
		return r, err
	}, (*screen).rebuilt)
	cmd := &cobra.Command{Use: "controller COMMAND", Aliases: []string{"controllers"}, Short: "Go on when most of the controllers are lost"}
	cmd.AddCommand(rebuild)
	return cmd
}

func (s *screen) rebuilt(r api.RestoreResponse) {
	s.printf("Rebuilt from this host's records, with %s.\nThe only controller is now %s.\n\nNext:\n", plural(r.Policies, "policy", "policies"), describe(r.Enrolment))
	s.paragraph(plain("1. "), "For each host that is gone for good, run `incumbent confirm-down NODE --it-is-off`. Workloads that have lost most of their voters wait for that. "+
		"Then run `incumbent node rm NODE`, and wipe the host before it runs again.")
	s.paragraph(plain("2. "), "Add controllers again, with `incumbent node set NODE --roles controller,runner`.")
	s.paragraph(plain("3. "), "Take a new backup once `incumbent events` shows that the signing key has been replaced. Earlier backups then stop working.")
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
		Long:  "Print new credentials: the controllers' addresses, an API token and the\ncluster's certificate. The API token is read-only unless you give --admin, and\nis shown only this once.",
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
			servers := info.Servers
			if info.URL != "" {
				servers = append([]string{info.URL}, servers...)
			}
			switch len(servers) {
			case 1:
				a.err.paragraph(styled{"warning: ", yellow}, "these credentials stop working while "+servers[0]+" is down, since no other controller serves the API; "+
					"for some that outlast a host, give several controllers `api: {listen: 7443}` in /etc/incumbent/config.yaml, and make them again")
			case 0:
				servers = []string{"https://" + info.Controller + ":7443"}
				a.err.paragraph(styled{"warning: ", yellow}, "the API is not served over TCP yet; "+
					"add `api: {listen: 7443}` to /etc/incumbent/config.yaml, and run `incumbent reload`; "+
					"until then, give `--socket "+api.DefaultSocket+"` with these on any node")
			}
			return a.out.json(api.Credentials{
				Version: api.CredentialsVersion, Server: servers[0], Servers: servers[1:],
				Token: t.Token, Certificate: t.Certificate,
			}, "  ")
		}),
	}
	cmd.Flags().BoolVar(&admin, "admin", false, "let the API token change things, and read logs")
	return cmd
}
