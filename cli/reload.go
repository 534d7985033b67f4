package cli

import (
	"cmp"
	"context"
	"errors"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/incumbent-ha/incumbent/api"
)

// reloadWait ends before systemd's patience does, so that the reason is ours.
const reloadWait = time.Minute

func (a *app) reloadCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "reload",
		Short: "Put this host's config file in force, with no restart",
		Long: "Have this host's daemon read its config again, as `systemctl reload incumbentd`\ndoes. No copy restarts. " +
			"If any of the file cannot be put in force, none of it\nis, and the error says why.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if a.credentials != "" || a.server != "" {
				return badCallf("reload works on its own host; run it there, with no --credentials or --server")
			}
			c := api.NewClient(cmp.Or(a.socket, os.Getenv("INCUMBENT_SOCKET"), api.DefaultSocket))
			defer c.Close()
			ctx, cancel := context.WithTimeout(cmd.Context(), reloadWait)
			defer cancel()
			done, err := c.Reload(ctx)
			switch {
			case api.CodeOf(err) == api.CodeDaemonUnreachable && a.socket == "" && os.Getenv("INCUMBENT_CREDENTIALS") != "":
				return api.Errorf(api.CodeDaemonUnreachable, "no daemon answers on this host, and reload does not use INCUMBENT_CREDENTIALS").
					WithRemedy("run it on the node whose config has changed")
			case api.CodeOf(err) == api.CodeNotFound:
				return api.Errorf(api.CodeDaemonOutdated, "the daemon's release cannot reload its config").
					WithRemedy("run `systemctl restart incumbentd`, which keeps the copies running")
			case err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded):
				return api.Errorf(api.CodeTimedOut, "the daemon has not finished the reload after %v", reloadWait).
					WithRemedy("see whether the config file can be read; `journalctl -u incumbentd` will have the result")
			case err != nil:
				return err
			}
			return a.show(done, func() { a.out.paragraph(plain(""), "Reloaded. Changed: "+cmp.Or(commas(done.Changed), "nothing")+".") })
		},
	}
}

// examineConfigs is doctor's check that each node's file is the config in force.
func examineConfigs(hosts []api.HostCheck) check {
	c := check{Name: "config files", Findings: []string{}}
	for _, host := range hosts {
		c.addFindings(host.NodeID, host.Config)
	}
	return c
}
