package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/api/policyfile"
	"github.com/incumbent-ha/incumbent/internal/compose"
)

func fileFlag(cmd *cobra.Command, paths *[]string) {
	cmd.Flags().StringArrayVarP(paths, "file", "f", nil, "a policy `FILE`, or - for standard input; repeatable")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		switch first := slices.Index(*paths, stdin); {
		case len(args) > 0:
			return badCallf("each file goes after its own -f, as in `%s -f %s`", cmd.CommandPath(), args[0])
		case len(*paths) == 0 || slices.Contains(*paths, ""):
			return badCallf("-f FILE is missing")
		case first >= 0 && slices.Contains((*paths)[first+1:], stdin):
			return badCallf("standard input can be read only once; give one `-f -`, with `---` between its policies")
		}
		return nil
	}
}

// readPolicies reads and checks every file before anything is done with one.
func (a *app) readPolicies(ctx context.Context, paths []string) ([]api.Policy, error) {
	var all []api.Policy
	var errs []error
	definedIn := map[string]string{}
	for _, path := range paths {
		policies, err := a.readPolicyFile(ctx, path)
		errs = append(errs, err)
		for _, p := range policies {
			if first, twice := definedIn[p.Name]; twice {
				errs = append(errs, fmt.Errorf("%s: the policy %q is also in %s; remove one", inputName(path), p.Name, first))
			}
			definedIn[p.Name] = inputName(path)
		}
		all = append(all, policies...)
	}
	return all, errors.Join(errs...)
}

func (a *app) readPolicyFile(ctx context.Context, path string) ([]api.Policy, error) {
	data, err := readUpTo(path, policyfile.MaxSize)
	if err != nil {
		return nil, err
	}
	return policyfile.ReadAndFill(inputName(path), bytes.NewReader(data), func(p *api.Policy) error {
		if err := checkCommands(p); err != nil || p.Compose == "" || p.Project != nil {
			return err
		}
		// For standard input, the folder is the current one.
		notices, err := compose.Fill(ctx, p, filepath.Dir(path))
		for _, notice := range notices {
			if notice.Code == api.CodeComposeFiles {
				a.err.reason(plain("note: "), p.Name, notice)
			} else {
				a.err.warning(p.Name, notice)
			}
		}
		return err
	})
}

func (a *app) validateCommand() *cobra.Command {
	var paths []string
	cmd := &cobra.Command{
		Use:   "validate -f FILE",
		Short: "Check a policy file, and print it with its defaults",
		Long:  "Check a policy file, and print its policies with their defaults filled in. It\nneeds no cluster.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			policies, err := a.readPolicies(cmd.Context(), paths)
			if err != nil {
				return err
			}
			if err := a.checkPlaces(policies); err != nil {
				return err
			}
			for _, p := range policies {
				a.err.warning(p.Name, p.Risks()...)
			}
			if a.json {
				return a.out.json(policies, "  ")
			}
			return policyfile.Write(a.out, policies)
		},
	}
	fileFlag(cmd, &paths)
	return cmd
}

func (a *app) schemaCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "schema",
		Short: "Print the policy file's JSON Schema, for editors",
		RunE: func(*cobra.Command, []string) error {
			a.out.write(policyfile.Schema)
			return nil
		},
	}
}

func (a *app) applyCommand() *cobra.Command {
	var paths []string
	var dryRun, wait bool
	cmd := &cobra.Command{
		Use:        "apply -f FILE",
		Short:      "Create or change the policies in a file",
		Long:       "Create or change the policies in a file: all of them, or none. A changed\nworkload is rolled out one copy at a time, and rolled back if it never gets\nready, unless it has started on data that is kept.",
		Example:    "  incumbent apply -f web.yaml --wait\n  echo '{name: web, image: nginx}' | incumbent apply -f -",
		SuggestFor: []string{"create", "run", "up", "deploy"},
	}
	fileFlag(cmd, &paths)
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "say what would change and happen, and change nothing")
	cmd.Flags().BoolVar(&wait, "wait", false, "wait for ready copies, standbys and mirrors")
	timeout := timeoutFlag(cmd)
	cmd.RunE = a.connected(func(ctx context.Context, c *api.Client, _ []string) error {
		policies, err := a.readPolicies(ctx, paths)
		if err != nil {
			return err
		}
		r, err := a.apply(ctx, c, policies, dryRun)
		if err != nil {
			return err
		}
		if err := a.show(r.Results, func() { a.printApplied(r.Results, dryRun) }); err != nil || dryRun {
			return err
		}
		w := a.newWaiter(c, *timeout)
		var errs []error
		for i, result := range r.Results[:min(len(r.Results), len(policies))] {
			if wait || takesUnitsOver(result) {
				errs = append(errs, w.awaitApplied(ctx, result, policies[i]))
			}
		}
		return errors.Join(errs...)
	})
	return cmd
}

func (a *app) apply(ctx context.Context, c *api.Client, policies []api.Policy, dryRun bool) (api.ApplyResponse, error) {
	return busy(a, "checking the candidates", func() (api.ApplyResponse, error) {
		return c.Apply(ctx, api.ApplyRequest{Policies: policies, Files: api.CarriedBy(policies), Pins: api.PinnedBy(policies), DryRun: dryRun})
	})
}

// checkCommands refuses a command line that is written as one argument. A program's path may have a space, so that alone proves nothing.
func checkCommands(p *api.Policy) error {
	var bad api.Invalid
	check := func(key string, args []string, onHost bool) {
		if len(args) != 1 {
			return
		}
		isFile := func(path string) bool { info, err := os.Stat(path); return err == nil && !info.IsDir() }
		if words := strings.Fields(args[0]); len(words) > 1 && (!strings.Contains(words[0], "/") || (onHost && isFile(words[0]) && !isFile(args[0]))) {
			bad.Add(key+"[0]", "this is taken for one program's name; put commas between the arguments, as in [%s]", strings.Join(words, ", "))
		}
	}
	check("command", p.Command, false)
	check("addressCommand", p.AddressCommand, true)
	if p.Check != nil {
		check("check.exec", p.Check.Exec, true)
	}
	if p.Ready != nil {
		check("ready.exec", p.Ready.Exec, !p.HasContainers())
	}
	return bad.Err()
}

func (a *app) printApplied(results []api.ApplyResult, dryRun bool) {
	for _, r := range results {
		outcome := string(r.Outcome)
		if dryRun {
			outcome = "would be " + outcome + " (dry run)"
		}
		a.out.printf("%s: %s\n", r.Policy, outcome)
		if dryRun {
			a.out.changes(r)
		}
		a.printNotes(r)
	}
}

func (a *app) printNotes(r api.ApplyResult) {
	for _, note := range r.Notes {
		a.out.paragraph(plain("  "), note)
	}
	a.err.warning("", r.Warnings...)
}

// checkPlaces says as much of a policy's writable places as can be known with no
// cluster. That leaves out the images' VOLUMEs, and how many runners there are.
func (a *app) checkPlaces(policies []api.Policy) error {
	var stranded *api.Error
	for _, p := range policies {
		local := slices.DeleteFunc(p.WithFolders(p.Places(nil), nil), func(place api.Place) bool { return !place.Local() || isSpecial(place) })
		switch count := max(len(p.Candidates), p.Slots()); {
		case len(local) == 0, len(p.Candidates) == 1:
		case len(p.Candidates) > 1:
			stranded = stranded.And(p.Stranded(local, fmt.Sprintf("has %d candidates", count), p.Candidates[0]))
		case count > 1:
			stranded = stranded.And(p.Stranded(local, fmt.Sprintf("has %d replicas", count), "NODE"))
		default:
			w := p.Stranded(local, "is refused if the cluster has more than one runner: each is a candidate", "NODE")
			a.err.warning("", api.Reason{Code: w.Code, Message: w.Message + "\n" + w.Remedy})
		}
	}
	if stranded == nil {
		return nil
	}
	return stranded
}

// isSpecial takes a path to be on the candidates what it is here.
func isSpecial(place api.Place) bool {
	info, err := os.Stat(place.Source)
	if place.Kind != api.MountBind || err != nil {
		return place.LooksLikeASocket()
	}
	return info.Mode().Type()&^fs.ModeDir != 0
}
