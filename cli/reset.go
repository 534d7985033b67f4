package cli

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/loops"
	"github.com/incumbent-ha/incumbent/internal/release"
)

// restartWait is how long a supervisor has to start the daemon again.
const restartWait = 5 * time.Second

func (a *app) resetCommand() *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use:   "reset",
		Short: "Take this host out of its cluster, and keep its data",
		Long: "End this host's copies, and set its keys and records aside, so that it can join\n" +
			"or start a cluster. It deletes no data, and asks first. It is for a node with\n" +
			"damaged keys or votes, a cloned disk, a removed node, or a move to another\n" +
			"cluster, and works whether or not incumbentd can start.",
		RunE: func(cmd *cobra.Command, _ []string) error { return a.reset(cmd.Context(), yes) },
	}
	cmd.Flags().BoolVar(&yes, "yes", false, "do not ask")
	return cmd
}

func (a *app) reset(ctx context.Context, yes bool) error {
	socket := cmp.Or(a.socket, os.Getenv("INCUMBENT_SOCKET"), api.DefaultSocket)
	// Whoever names another daemon must not have this host reset in its place.
	if socket != api.DefaultSocket || cmp.Or(a.credentials, a.server) != "" || (a.socket == "" && os.Getenv("INCUMBENT_CREDENTIALS") != "") {
		return badCallf("reset works only on the host where it is run, so it takes no credentials and no other socket; " +
			"for a daemon with folders of its own, run `incumbentd -reset` with that daemon's flags")
	}
	plan, err := runReset(ctx, "-dry-run")
	if err != nil {
		return err
	}
	removed := wasRemoved(ctx, socket)
	if len(plan.UnitsAtBoot) > 0 {
		a.err.warning("", api.Reason{Code: api.CodeUnitAtBoot, Message: api.BootWarning("this host", plan.UnitsAtBoot)})
	}
	if !yes {
		for _, risk := range resetRisks(plan, removed) {
			a.err.paragraph(styled{}, risk)
		}
		if !a.confirm(ctx, "Reset this host? [y/N]") {
			return cmp.Or(ctx.Err(), errors.New("nothing was changed: answer yes, or give --yes"))
		}
	}
	// Once begun, it is seen through.
	done, err := busy(a, "ending this host's copies", func() (api.Reset, error) { return runReset(context.WithoutCancel(ctx)) })
	if err != nil {
		return err
	}
	if !awaitDaemon(ctx, socket) {
		a.err.paragraph(styled{}, "incumbentd is not running. Start it with `systemctl start incumbentd`.")
	}
	return a.show(done, func() { a.out.reset(done, removed) })
}

// runReset has the daemon's program do the work, since the daemon itself may be unable to start.
func runReset(ctx context.Context, flags ...string) (result api.Reset, err error) {
	self, err := os.Executable()
	if err != nil {
		return result, err
	}
	program, err := exec.LookPath(filepath.Join(filepath.Dir(self), release.Daemon))
	if err != nil {
		program = release.Daemon
	}
	out, err := exec.CommandContext(ctx, program, append([]string{"-reset"}, flags...)...).Output()
	if failed, ok := errors.AsType[*exec.ExitError](err); ok && len(failed.Stderr) > 0 {
		return result, errors.New(strings.ReplaceAll(string(bytes.TrimSpace(failed.Stderr)), release.Daemon+": ", ""))
	} else if err != nil {
		return result, fmt.Errorf("run %s: %w", release.Daemon, err)
	}
	return result, json.Unmarshal(out, &result)
}

func awaitDaemon(ctx context.Context, socket string) bool {
	ctx, cancel := context.WithTimeout(ctx, restartWait)
	defer cancel()
	c := api.NewClient(socket)
	defer c.Close()
	for {
		if _, err := c.Info(ctx); err == nil {
			return true
		}
		if !loops.Sleep(ctx, 20*time.Millisecond) {
			return false
		}
	}
}

// wasRemoved asks the daemon, since a removed node is sent no roster that says so. It is false if none answers.
func wasRemoved(ctx context.Context, socket string) bool {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	c := api.NewClient(socket)
	defer c.Close()
	nodes, _ := c.Nodes(ctx)
	return removalOf(nodes) != nil
}

func isClone(r api.Reset) bool { return r.Fault != nil && r.Fault.Code == api.CodeNodeCloned }

func resetRisks(plan api.Reset, removed bool) (risks []string) {
	say := func(format string, args ...any) { risks = append(risks, fmt.Sprintf(format, args...)) }
	switch {
	case removed:
		say("This host was node %s, which has been removed. Its cluster needs nothing of it.", plan.Node)
	case plan.Fault != nil:
		say("This node cannot start: %s.", plan.Fault.Message)
	case plan.Node != "":
		say("This host is node %s, and nothing is wrong with its keys or records.", plan.Node)
	default:
		say("This host is in no cluster.")
	}
	if plan.Node != "" && !isClone(plan) && !removed {
		say("After a reset it no longer votes. A policy that needs its vote for a majority stops.")
	}
	if len(plan.Policies) > 0 {
		say("Its copies and standbys end: %s. No data is deleted.", commas(plan.Policies))
	}
	switch {
	case !plan.Controller || isClone(plan) || removed:
	case len(plan.OtherControllers) > 0:
		say("It is a controller, beside %s. Run `incumbent node rm %s` first if you can: that refuses if the others could not do without it.",
			commas(plan.OtherControllers), plan.Node)
	case plan.Fault != nil:
		say("It may have a controller's records, with the signing key. If no other controller is left, " +
			"no policy can change until you run `incumbent restore`. Other hosts still serve and fail over.")
	default:
		say("It has the controller's records, with the cluster's only signing key. Until you run `incumbent restore`, " +
			"no policy can change, and no node can join or be removed. Other hosts still serve and fail over.")
	}
	say("Keys and records are set aside. No data is deleted.")
	return risks
}

func (s *screen) reset(r api.Reset, removed bool) {
	s.printf("This host is in no cluster now. It runs no copy, and no data was deleted.\n")
	if r.SetAside != "" {
		s.printf("Its keys and records are in %s\n", r.SetAside)
	}
	s.printf("\n")
	if r.Node != "" && !removed && !isClone(r) { // A clone with the machine's ids copied too looks like its original.
		s.printf("If this host was a clone, %s is the original: leave it alone, and only join.\nOtherwise:\n", r.Node)
	}
	switch {
	case removed: // Its name is free, and any signing key that it had was replaced.
	case isClone(r):
		s.printf("The node that this disk was copied from is untouched.\n")
	case len(r.OtherControllers) > 0:
		s.paragraph(plain(""), fmt.Sprintf("They include a controller's, with the signing key and every secret. Run `incumbent node rm %s` on %s, "+
			"which frees the name and replaces that key. If it refuses, run `incumbent confirm-down %[1]s --it-is-off` first. "+
			"If no controller leads now, run `incumbent controller rebuild` there before both.", r.Node, strings.Join(r.OtherControllers, " or ")))
		if r.Backup != "" {
			s.printf("\nIf no other controller has the records, run this instead:\n\nincumbent restore %s\n\n", r.Backup)
		}
	case r.Backup != "":
		if r.Fault != nil {
			s.printf("If another controller is left, only run `incumbent node rm %s` there. If not:\n", cmp.Or(r.Node, "NAME"))
		}
		s.printf("They include the controller's, with the signing key. To go on with that cluster,\nrun this here, or with a copy of the file on another host:\n\n")
		s.printf("incumbent restore %s\n\n", r.Backup)
		s.printf("Under another name than %s, follow it with `incumbent node rm %[1]s`.\n", cmp.Or(r.Node, "NAME"))
	case r.Controller:
		s.printf("They include the controller's, which cannot be read. To go on with that cluster,\nrun `incumbent node rm %s` on another controller or, if none is left,\n`incumbent restore` with a backup.\n", cmp.Or(r.Node, "NAME"))
	case r.Node != "":
		s.printf("`incumbent node rm %s` on a controller frees its old name. If that\nrefuses, run `incumbent confirm-down %[1]s --it-is-off` first: the old node is gone for good.\n", r.Node)
	}
	s.printf("The host is ready for `incumbent join TOKEN` or `incumbent init`.\n")
}
