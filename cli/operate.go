package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/incumbent-ha/incumbent/api"
)

// starter is a call that starts operations on the policy or the node that is named.
type starter func(c *api.Client, ctx context.Context, name string) ([]api.Operation, error)

// operating makes cmd start operations and see them through. Done says what
// is true of the named thing afterwards.
func (a *app) operating(cmd *cobra.Command, start starter, done string) *cobra.Command {
	waits, timeout := waitFlags(cmd)
	cmd.RunE = a.connected(func(ctx context.Context, c *api.Client, args []string) error {
		name := strings.ToLower(args[0])
		ops, err := start(c, ctx, name)
		if err != nil {
			return err
		}
		for _, op := range ops {
			a.notes(op.Notes, nil)
		}
		if !waits() && len(ops) > 0 {
			return a.show(ops, func() {
				for _, op := range ops {
					a.out.printf("%s: %s begun as operation %d; `incumbent ops` follows it\n", subject(op), op.Kind, op.ID)
				}
			})
		}
		w := a.newWaiter(c, *timeout)
		errs := make([]error, len(ops))
		for i, op := range ops {
			ops[i], errs[i] = w.operation(ctx, op)
		}
		failed := errors.Join(errs...)
		return errors.Join(failed, a.show(ops, func() {
			switch {
			case failed != nil:
			case len(ops) > 0:
				a.out.printf("%s: %s in %s\n", name, done, time.Since(w.began).Round(10*time.Millisecond))
			case positional(cmd.Use)[0] == "POLICY":
				a.out.printf("%s: nothing to do\n", name)
			default:
				a.out.printf("%s: %s\n", name, done)
			}
		}))
	})
	return cmd
}

func (a *app) moveCommand() *cobra.Command {
	var to, from string
	cmd := a.operating(&cobra.Command{
		Use:   "move POLICY --to NODE",
		Short: "Hand a policy's copy to another node",
		Long:  "Hand a policy's copy to another node. The old copy stops before the new one\nstarts, and ingresses hold new connections meanwhile. A node that lacks a\nmirror's data is filled first.",
		PreRunE: func(*cobra.Command, []string) error {
			if to == "" {
				return badCallf("--to NODE is missing")
			}
			return nil
		},
	}, func(c *api.Client, ctx context.Context, name string) ([]api.Operation, error) {
		return c.Move(ctx, api.MoveRequest{Policy: name, To: strings.ToLower(to), From: strings.ToLower(from)})
	}, "moved")
	cmd.Flags().StringVar(&to, "to", "", "the `NODE` that is to hold it")
	cmd.Flags().StringVar(&from, "from", "", "the `NODE` whose replica moves, if there are several")
	completeFlag(cmd, "to", a.completeNode)
	completeFlag(cmd, "from", a.completeNode)
	return cmd
}

func (a *app) volumeForceCommand() *cobra.Command {
	var on string
	var accept bool
	cmd := a.operating(&cobra.Command{
		Use:   "force POLICY --on NODE --accept-data-loss",
		Short: "Start a mirror from a copy that may lack writes",
		Long: "Start a mirror that waits for its data from the copy on one node. Every write\n" +
			"that this copy lacks is lost for good, and the other copies are overwritten.\n\n" +
			"Without --accept-data-loss it only says what is known of each node's copy.",
		PreRunE: func(*cobra.Command, []string) error {
			if on == "" {
				return badCallf("--on NODE is missing")
			}
			return nil
		},
	}, func(c *api.Client, ctx context.Context, name string) ([]api.Operation, error) {
		return c.ForceVolume(ctx, api.ForceRequest{Policy: name, On: strings.ToLower(on), AcceptDataLoss: accept})
	}, "forced, and serving")
	cmd.Flags().StringVar(&on, "on", "", "the `NODE` whose copy is to be the true one")
	cmd.Flags().BoolVar(&accept, "accept-data-loss", false, "say that you give up the writes that it lacks")
	completeFlag(cmd, "on", a.completeNode)
	return cmd
}

func (a *app) policyOperations() []*cobra.Command {
	return []*cobra.Command{
		a.operating(&cobra.Command{
			Use:   "restart POLICY",
			Short: "Stop and start each copy where it is, one at a time",
		}, (*api.Client).Restart, "restarted"),
		a.operating(&cobra.Command{
			Use:   "stop POLICY",
			Short: "Stop every copy, and keep the policy",
		}, (*api.Client).Stop, "stopped"),
		a.operating(&cobra.Command{
			Use:   "start POLICY",
			Short: "Start a stopped policy, or end a disable",
		}, (*api.Client).Start, "started"),
		a.operating(&cobra.Command{
			Use:   "disable POLICY",
			Short: "End failover, and leave the serving copy running",
			Long:  "End failover for a policy. The serving copy runs on with no lease, and the\nstandbys are removed. `incumbent start` turns failover back on.",
		}, (*api.Client).Disable, "disabled"),
		a.operating(&cobra.Command{
			Use:        "delete POLICY",
			Short:      "Stop every copy, and remove the policy; its data stays",
			SuggestFor: []string{"rm", "remove", "down"},
		}, a.deletePolicy, "deleted"),
	}
}

func (a *app) nodeOperations() []*cobra.Command {
	node := &cobra.Command{Use: "node COMMAND", Short: "Change a node, or remove it from the cluster"}
	node.AddCommand(a.nodeSetCommand(), a.operating(&cobra.Command{
		Use:     "rm NODE",
		Aliases: []string{"remove"},
		Short:   "Revoke a node everywhere",
		Long:    "Take a node out of its policies, and revoke its keys everywhere. The host can\njoin again only as a new node. Removing a controller replaces the signing key.",
	}, (*api.Client).RemoveNode, "removed"))
	return []*cobra.Command{
		a.drainCommand(),
		a.operating(&cobra.Command{
			Use:   "undrain NODE",
			Short: "Let a drained node run copies again",
		}, (*api.Client).Undrain, "undrained"),
		a.confirmDownCommand(),
		node,
	}
}

func (a *app) confirmDownCommand() *cobra.Command {
	var off bool
	cmd := a.operating(&cobra.Command{
		Use:   "confirm-down NODE --it-is-off",
		Short: "Give your word that a node is off, so that it is replaced",
		Long: "Give your word that a node is off and will stay off. The controller then\n" +
			"replaces its legacy copies, and its votes where a majority is lost.\n\n" +
			"Nothing checks your word. If the node is only cut off, two copies run at once.\n" +
			"A policy in lease mode that has its majority never needs this.",
		PreRunE: func(_ *cobra.Command, args []string) error {
			if off {
				return nil
			}
			return badCall{&api.Error{
				Code:    api.CodeInvalid,
				Message: fmt.Sprintf("if %s is still running, or only cut off, confirming it down makes two copies run at once", args[0]),
				Remedy:  "power it off, make sure that it stays off, and add --it-is-off",
			}}
		},
	}, (*api.Client).ConfirmDown, "confirmed down")
	cmd.Flags().BoolVar(&off, "it-is-off", false, "say that you know the host to be powered off")
	return cmd
}
