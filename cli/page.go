package cli

import (
	"context"
	"crypto/rand"
	"net"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/loopback"
)

func (a *app) pageCommand() *cobra.Command {
	var port uint16
	cmd := &cobra.Command{
		Use:   "page",
		Short: "Open the web page to a browser on this host, until Ctrl-C",
		Long: "Open the web page to a browser on this host, until Ctrl-C. The address that it\n" +
			"prints has a secret, and whoever has that can do all that this command can.",
		Example:    "  ssh -t -L 7450:127.0.0.1:7450 n1 sudo incumbent page   # from your own machine",
		SuggestFor: []string{"web", "ui", "dashboard"},
		RunE: a.connected(func(ctx context.Context, c *api.Client, _ []string) error {
			if _, err := c.Info(ctx); err != nil {
				return err
			}
			l, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:"+strconv.Itoa(int(port)))
			if err != nil {
				return api.Errorf(api.CodeListenFailed, "%v", err).WithRemedy("choose another port with --port")
			}
			token := rand.Text()
			url := loopback.URL(l.Addr(), token)
			if err := a.show(map[string]string{"url": url}, func() { a.out.printf("%s\n", url) }); err != nil {
				return err
			}
			return loopback.Serve(ctx, l, token, c.Proxy())
		}),
	}
	cmd.Flags().Uint16Var(&port, "port", 7450, "the `PORT` on 127.0.0.1; 0 picks a free one")
	return cmd
}
