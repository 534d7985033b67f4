package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/api/policyfile"
)

// versionFlag refuses 0, which the API takes for no version.
func versionFlag(cmd *cobra.Command, name string, version *uint64, usage string) {
	cmd.Flags().Uint64Var(version, name, 0, usage)
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if cmd.Flags().Changed(name) && *version == 0 {
			return badCallf("--%s takes a number from `incumbent history`, which begin at 1", name)
		}
		return nil
	}
}

func (a *app) getCommand() *cobra.Command {
	var version uint64
	cmd := &cobra.Command{
		Use:   "get POLICY",
		Short: "Print what is deployed, as a file that applies unchanged",
		Long: "Print what is deployed as one file, with its Compose project, carried files and\n" +
			"pinned images. It applies unchanged from any host, and may be edited. It has\n" +
			"no secret's value. A read-only token gets no settings, and cannot apply it.",
		Example:    "  incumbent get web > web.yaml",
		SuggestFor: []string{"export", "inspect", "config"},
		RunE: a.connected(func(ctx context.Context, c *api.Client, args []string) error {
			file, err := c.PolicyFile(ctx, strings.ToLower(args[0]), version)
			if err != nil {
				return err
			}
			if a.json {
				return a.out.json(file, "  ")
			}
			switch {
			case file.HasGaps():
				a.out.printf("# Incomplete, and cannot be applied: the settings need admin rights.\n")
			case file.Project != nil:
				a.out.printf("# Edit the containers under `project`: with that, no other file is read,\n" +
					"# and ${NAME} is plain text. A secret is written @incumbent.secret.NAME@.\n")
				if len(file.Files) > 0 {
					a.out.printf("# A mount of %s is the path N under `files`.\n", api.CarriedSource("N"))
				}
				fallthrough
			case len(file.Pins) > 0:
				a.out.printf("# Remove an image from `pins` to get what its name means now.\n")
			}
			return policyfile.WriteWhole(a.out, file)
		}),
	}
	versionFlag(cmd, "version", &version, "print version `N` of its history")
	return cmd
}

func (a *app) historyCommand() *cobra.Command {
	return &cobra.Command{
		Use:        "history POLICY",
		Short:      "List a policy's versions: who changed what, and when",
		SuggestFor: []string{"versions", "revisions"},
		RunE: showing(a, func(ctx context.Context, c *api.Client, args []string) ([]api.PolicyVersion, error) {
			return c.History(ctx, strings.ToLower(args[0]))
		}, (*screen).history),
	}
}

// history puts each version's changes beneath it, since a field's name is too long for a column.
func (s *screen) history(versions []api.PolicyVersion) {
	var numbers, states int
	for _, v := range versions {
		numbers, states = max(numbers, len(strconv.FormatUint(v.Number, 10))), max(states, columns(versionState(v).text))
	}
	indent := plain(strings.Repeat(" ", numbers+gutter))
	for _, v := range versions {
		state, origin := versionState(v), "-"
		state.text = fmt.Sprintf("%-*s", states, state.text)
		if !v.At.IsZero() {
			origin = strings.TrimSpace(stamp(v.At) + "  " + v.Caller)
		}
		s.printf("%s  %s  %s\n", fmt.Sprintf("%-*d", numbers, v.Number), state, origin)
		s.paragraph(indent, versionChange(v))
		if v.Error != nil {
			s.paragraph(indent, coded(v.Error.Message, v.Error.Code))
		}
	}
}

func versionState(v api.PolicyVersion) styled {
	state := styled{text: strings.ReplaceAll(string(v.State), "_", " ")}
	switch v.State {
	case api.VersionFailed, api.VersionRolledBack:
		state.style = red
	case api.VersionPending:
		state = styled{"under way", yellow}
	case api.VersionDone:
		state.text = "replaced"
	case api.VersionCancelled:
	}
	switch {
	case v.InForce && (v.State == api.VersionDone || v.State == api.VersionCancelled):
		state.text = "in force"
	case v.InForce:
		state.text = "in force, " + state.text
	case !v.Kept:
		state.text += ", not kept"
	}
	return state
}

func versionChange(v api.PolicyVersion) string {
	fields := strings.Join(v.Changed, ", ")
	if v.More > 0 {
		fields += fmt.Sprintf(" and %d more", v.More)
	}
	switch v.Cause {
	case api.CauseCreate:
		return "created"
	case api.CauseFound:
		return "found in force"
	case api.CauseRollback:
		return strings.TrimSuffix(fmt.Sprintf("back to version %d: %s", v.Restores, fields), ": ")
	default:
		return "changed " + cmp.Or(fields, "no field")
	}
}

func (a *app) rollbackCommand() *cobra.Command {
	var req api.RollbackRequest
	cmd := &cobra.Command{
		Use:   "rollback POLICY",
		Short: "Undo a policy's last change, or go back to a version",
		Long: "Apply an earlier version again, with the images and files that it had. Secrets\n" +
			"keep their present values, and data is never rolled back. Without --to it\n" +
			"undoes the last change, once.",
		Example:    "  incumbent history web\n  incumbent rollback web --to 3",
		SuggestFor: []string{"undo", "revert"},
	}
	versionFlag(cmd, "to", &req.To, "go back to version `N` of its history")
	cmd.Flags().BoolVar(&req.DryRun, "dry-run", false, "say what would change and happen, and change nothing")
	cmd.Flags().BoolVar(&req.AcceptNewerData, "accept-newer-data", false, "say that it can read what later versions wrote")
	waits, timeout := waitFlags(cmd)
	cmd.RunE = a.connected(func(ctx context.Context, c *api.Client, args []string) error {
		name := strings.ToLower(args[0])
		r, err := busy(a, "checking the candidates", func() (api.RollbackResult, error) { return c.RollBack(ctx, name, req) })
		if err != nil {
			return err
		}
		if err := a.show(r, func() { a.printRollback(r, req.DryRun) }); err != nil || req.DryRun || !waits() {
			return err
		}
		file, err := c.PolicyFile(ctx, name, 0)
		if err != nil {
			return errors.Join(errors.New("the rollback has begun, and `incumbent ops` follows it"), err)
		}
		w := a.newWaiter(c, *timeout)
		return w.awaitApplied(ctx, r.ApplyResult, file.Policy)
	})
	return cmd
}

func (a *app) printRollback(r api.RollbackResult, dryRun bool) {
	switch {
	case r.Outcome == api.OutcomeUnchanged:
		a.out.printf("%s: unchanged, since it is as version %d already\n", r.Policy, r.To)
	case dryRun:
		a.out.printf("%s: would go back to version %d (dry run)\n", r.Policy, r.To)
	default:
		a.out.printf("%s: going back to version %d\n", r.Policy, r.To)
	}
	a.out.changes(r.ApplyResult)
	a.printNotes(r.ApplyResult)
}
