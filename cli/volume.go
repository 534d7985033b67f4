package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"

	"github.com/incumbent-ha/incumbent/api"
)

func (a *app) volumeCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "volume COMMAND", Aliases: []string{"volumes"}, Short: "List and remove the data that nodes keep"}
	cmd.AddCommand(&cobra.Command{
		Use:               "ls [POLICY]",
		Aliases:           []string{"list"},
		Short:             "List the data on each node's own disk, and its size",
		ValidArgsFunction: a.completeVolume,
		RunE: showing(a, func(ctx context.Context, c *api.Client, args []string) ([]api.KeptData, error) {
			return c.Volumes(ctx, strings.Join(args, ""))
		}, (*screen).kept),
	}, a.volumeRemoveCommand(), a.volumeForceCommand())
	return cmd
}

func (a *app) volumeRemoveCommand() *cobra.Command {
	var nodes []string
	var yes bool
	cmd := &cobra.Command{
		Use:     "rm POLICY [NAME...]",
		Aliases: []string{"remove"},
		Short:   "Delete a policy's volumes for good, after asking",
		Long: "Delete a policy's volumes for good, or those named. It lists them and asks\n" +
			"first, and refuses one that is in use. Volumes' full names need no POLICY.",
		Example: "  incumbent volume rm shop\n  incumbent volume rm shop db --node n2\n  incumbent volume rm shop_db --yes",
		Args: func(cmd *cobra.Command, args []string) error {
			// An empty word is a script's unset variable, and must not widen what is deleted.
			if slices.Contains(args, "") || slices.Contains(nodes, "") || (cmd.Flags().Changed("node") && len(nodes) == 0) {
				return badCallf("a name is empty")
			}
			return argumentsOf(cmd.Use)(cmd, args[:min(len(args), 1)])
		},
		ValidArgsFunction: a.completeVolume,
		RunE: a.connected(func(ctx context.Context, c *api.Client, args []string) error {
			kept, err := c.Volumes(ctx, "")
			if err != nil {
				return err
			}
			doomed, spared, err := choose(kept, args, nodes)
			if err != nil {
				return err
			}
			a.err.kept(doomed)
			for _, k := range spared {
				a.err.paragraph(styled{"stays: ", yellow}, fmt.Sprintf("%s on %s, which is yours to remove", k.Source, k.NodeID))
			}
			if !yes && !a.confirm(ctx, fmt.Sprintf("Delete %s for good? [yes/no]", plural(len(doomed), "volume", "volumes"))) {
				return cmp.Or(ctx.Err(), errors.New("nothing was removed; answer yes, or give --yes"))
			}
			return a.removeVolumes(ctx, c, doomed)
		}),
	}
	cmd.Flags().StringSliceVar(&nodes, "node", nil, "only on this `NODE`; may be repeated")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	completeFlag(cmd, "node", a.completeNode)
	return cmd
}

// choose picks all that the arguments name or, with an error, nothing.
func choose(kept []api.KeptData, args, nodes []string) (doomed, spared []api.KeptData, err error) {
	policy, names := args[0], args[1:]
	if !slices.ContainsFunc(kept, func(k api.KeptData) bool { return k.Policy == policy }) {
		policy, names = "", args
	}
	called := func(k api.KeptData, name string) bool { return name == k.Source || (policy != "" && name == k.Name) }
	for _, k := range kept {
		chosen := (policy == "" || k.Policy == policy) &&
			(len(names) == 0 || slices.ContainsFunc(names, func(name string) bool { return called(k, name) }))
		switch {
		case len(nodes) > 0 && !slices.Contains(nodes, k.NodeID):
		case !chosen && k.State != api.KeptUnknown:
		case len(names) == 0 && k.UsersOwn():
			spared = append(spared, k)
		case k.CheckRemovable() != nil:
			return nil, nil, k.CheckRemovable()
		case !slices.ContainsFunc(doomed, func(d api.KeptData) bool { return d.NodeID == k.NodeID && d.Source == k.Source }):
			doomed = append(doomed, k)
		}
	}
	if len(doomed) == 0 && len(spared) > 0 {
		return nil, nil, spared[0].CheckRemovable()
	}
	const remedy = "see `incumbent volume ls`"
	for _, node := range nodes {
		if !slices.ContainsFunc(doomed, func(k api.KeptData) bool { return k.NodeID == node }) {
			return nil, nil, api.Errorf(api.CodeNotFound, "no node %q keeps a volume of %s", node, strings.Join(args, " ")).WithRemedy(remedy)
		}
	}
	for _, name := range names {
		if !slices.ContainsFunc(doomed, func(k api.KeptData) bool { return called(k, name) }) {
			return nil, nil, api.Errorf(api.CodeNotFound, "no volume is kept for %q", name).WithRemedy(remedy)
		}
	}
	return doomed, spared, nil
}

// removeVolumes stops at the first failure, and has then still said what it removed.
func (a *app) removeVolumes(ctx context.Context, c *api.Client, doomed []api.KeptData) (err error) {
	removed := []api.KeptData{}
	for _, k := range doomed {
		if err = c.RemoveVolume(ctx, k.NodeID, k.Source); err != nil {
			break
		}
		if removed = append(removed, k); !a.json {
			a.out.printf("%s: removed from %s\n", k.Source, k.NodeID)
		}
	}
	return errors.Join(err, a.show(removed, func() {}))
}

func (s *screen) kept(kept []api.KeptData) {
	t := newTable("NODE", "POLICY", "NAME", "SIZE", "STATE", "PATH")
	t.ifEmpty = "No node keeps any such data."
	for _, k := range kept {
		size, state := "unknown", plain(strings.ReplaceAll(string(k.State), "_", "-"))
		if k.Size != nil {
			size = units.BytesSize(float64(*k.Size))
		}
		if k.State == api.KeptUnknown {
			state = styled{state.text, yellow}
		}
		t.add(k.NodeID, k.Policy, k.Name, size, state, k.Path)
	}
	s.table(t)
	for _, k := range kept {
		if k.State == api.KeptUnknown {
			s.paragraph(styled{k.NodeID + ": ", yellow}, k.Error)
		}
	}
}

// completeVolume offers deleted policies too.
func (a *app) completeVolume(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 && len(positional(cmd.Use)) == 1 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	all := func(c *api.Client, ctx context.Context) ([]api.KeptData, error) { return c.Volumes(ctx, "") }
	return offer(a, all, func(k api.KeptData) string {
		switch {
		case len(args) == 0:
			return k.Policy
		case k.Policy == args[0]:
			return k.Name
		}
		return ""
	})
}
