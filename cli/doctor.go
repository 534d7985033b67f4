package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/incumbent-ha/incumbent/api"
)

// check is one thing that doctor looks at, on every node.
type check struct {
	Name string `json:"name"`
	// Failed is false for findings that cost some safety margin but stop nothing.
	Failed   bool     `json:"failed"`
	Findings []string `json:"findings"`
	// Summary is what was found, where that is worth saying even if all is well.
	Summary string `json:"summary,omitempty"`
	// Remedy is set for a check that fails or advises, beside any that the findings have.
	Remedy string `json:"remedy,omitempty"`
	// instead is all that is printed of findings that nobody has asked about. JSON has them.
	instead string
}

func (a *app) doctorCommand() *cobra.Command {
	var mirrors bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check every host and policy, and say what to fix",
		Long: "Check what every node reports of its kernel, runtime, watchdog, clock, paths,\nfirewall and SELinux, that each policy serves, that its failover would work, and\nthat the controllers could lose a host. Say what to fix. It exits 1 if a check\nfails.\n" +
			"On a host that has not joined, it checks that host as a runner.",
		RunE: a.connected(func(ctx context.Context, c *api.Client, _ []string) error {
			checks, err := a.runChecks(ctx, c, mirrors)
			if err != nil {
				return err
			}
			if err := a.show(checks, func() { a.out.checks(checks) }); err != nil {
				return err
			}
			if failed := slices.DeleteFunc(checks, func(c check) bool { return !c.Failed }); len(failed) > 0 {
				return fmt.Errorf("%s failed", plural(len(failed), "check", "checks"))
			}
			return nil
		}),
	}
	cmd.Flags().BoolVar(&mirrors, "mirrors", false, "say what hosts lack for a mirror, though none needs one")
	return cmd
}

func (a *app) runChecks(ctx context.Context, c *api.Client, mirrors bool) ([]check, error) {
	checks, err := a.checkReports(ctx, c)
	if err != nil || checks[0].Name == checkMember {
		return checks, err
	}
	// A daemon of an earlier release has no such call.
	if hosts, err := c.HostChecks(ctx); err == nil {
		checks = examineHosts(checks, hosts)
	} else if api.CodeOf(err) != api.CodeNotFound {
		return nil, err
	}
	hosts, err := c.MirrorChecks(ctx)
	if api.CodeOf(err) == api.CodeNotFound {
		return checks, nil // The daemon's release has no mirrors, which the checks say.
	}
	return append(checks, examineMirrorHosts(hosts, mirrors)), err
}

// examineMirrorHosts fails only for a host that a policy needs, and says a finding once however many hosts have it.
// Of hosts that no policy needs it only gives the names, unless it is asked.
func examineMirrorHosts(hosts []api.MirrorCheck, asked bool) check {
	c := check{Name: "hosts for mirrors", Findings: []string{}}
	type finding struct {
		text   string
		needed bool
	}
	var order []finding
	var unfit []string
	nodes := map[finding][]string{}
	for _, host := range hosts {
		if len(host.Findings) > 0 {
			unfit = append(unfit, host.NodeID)
		}
		for _, text := range host.Findings {
			f := finding{text, host.Needed}
			if nodes[f] == nil {
				order = append(order, f)
			}
			nodes[f] = append(nodes[f], host.NodeID)
		}
	}
	for _, f := range order {
		where := commas(nodes[f])
		if c.Failed = c.Failed || f.needed; !f.needed {
			where += ", where no policy needs a mirror yet"
		}
		c.Findings = append(c.Findings, where+": "+f.text)
	}
	if !c.Failed && !asked && len(unfit) > 0 {
		c.instead = "none is needed on " + commas(slices.Sorted(slices.Values(unfit))) + "; before you add one there, run `incumbent doctor --mirrors`"
	}
	return c
}

// examineWebhook has no check if there is no webhook, or if this host cannot ask a leader about it.
func examineWebhook(ctx context.Context, c *api.Client, controllers *api.Controllers) []check {
	if controllers == nil || controllers.Leader == "" {
		return nil
	}
	w, err := c.Webhook(ctx)
	if err != nil || w.Host == "" {
		return nil
	}
	found := check{Name: "webhook", Findings: []string{}}
	if problem := w.Problem(); problem != nil {
		found.Failed, found.Findings, found.Remedy = true, []string{problem.Message}, problem.Remedy
	}
	return []check{found}
}

func (a *app) checkReports(ctx context.Context, c *api.Client) ([]check, error) {
	nodes, controllers, err := alongside(ctx, c, c.Nodes)
	if removal := removalOf(nodes); removal != nil {
		// No member answers a removed node, so every other check would blame the network.
		return []check{{Name: checkMember, Failed: true, Findings: []string{removal.Message}}}, nil
	}
	if err == nil {
		policies, err := c.Policies(ctx)
		return slices.Concat(examine(nodes), []check{examineControllers(controllers)}, examineWebhook(ctx, c, controllers), examinePolicies(policies), examineMirrors(policies)), err
	}
	if api.CodeOf(err) != api.CodeNotJoined {
		return nil, err
	}
	host, err := c.Host(ctx)
	if err != nil {
		return nil, err
	}
	a.err.printf("This host is in no cluster, so it is checked alone, as a runner. Its paths to\nother hosts, and its clock against theirs, are checked once it has joined.\n")
	return slices.DeleteFunc(examine([]api.NodeStatus{host}), func(c check) bool { return c.Name == checkAnswers }), nil
}

// removalOf is nil unless the node that was asked has been removed. Only that one can say so of itself.
func removalOf(nodes []api.NodeStatus) *api.Reason {
	for _, n := range nodes {
		if i := slices.IndexFunc(n.Warnings, func(w api.Reason) bool { return w.Code == api.CodeNodeRemoved }); i >= 0 {
			return &n.Warnings[i]
		}
	}
	return nil
}

const (
	checkMember   = "this host is a member"
	checkAnswers  = "nodes answer"
	checkKernel   = "kernel, BPF and cgroups"
	checkRuntime  = "container runtime"
	checkWatchdog = "watchdog"
	checkClocks   = "clocks and scheduling"
	checkPaths    = "network paths"
	checkDaemons  = "daemons and their state"
)

var checkOf = map[api.Code]string{
	api.CodeNodeUnreachable: checkAnswers,
	api.CodeHostUnfit:       checkKernel,
	api.CodeRuntimeMissing:  checkRuntime,
	api.CodeWatchdogMissing: checkWatchdog,
	api.CodeLagging:         checkClocks,
	api.CodeLinkOneWay:      checkPaths,
	api.CodeLinkLost:        checkPaths,
	api.CodePortInUse:       checkPaths,
	api.CodeListenFailed:    checkPaths,

	api.CodeWatchdogOutdated: checkWatchdog,
	api.CodeResetUnarmed:     checkWatchdog,
	api.CodeClockUnreadable:  checkClocks,
}

// ownRemedies are for problems that their check's remedy does not mend.
var ownRemedies = map[api.Code]string{
	api.CodeWatchdogOutdated: "; `journalctl -u incumbentd` there has the new one's output, and the daemon tries again in 10 minutes, or when it is restarted",
	api.CodeResetUnarmed:     "; load its driver, unset systemd's `RuntimeWatchdogSec`, or change `reset.timeout`",
	api.CodeClockUnreadable:  "; give the guest a vsock device, and run `incumbentd` on the hypervisor with `freeze.servePort`",
}

var remedies = map[string]string{
	checkAnswers:  "see that the host is on, that `systemctl status incumbentd` says running there, and that its mesh port (UDP 7440) is open",
	checkRuntime:  "install or start containerd or Docker there, or name the one that it has as `runtime` in /etc/incumbent/config.yaml",
	checkWatchdog: "see `journalctl -u incumbent-watchdog` there, and start it with `systemctl start incumbent-watchdog`",
	checkDaemons:  "see `journalctl -u incumbentd` there",
}

func examine(nodes []api.NodeStatus) []check {
	var checks []check
	for _, name := range []string{checkAnswers, checkKernel, checkRuntime, checkWatchdog, checkClocks, checkPaths, checkDaemons} {
		checks = append(checks, check{Name: name, Findings: []string{}})
	}
	add := func(name string, failed bool, finding string) *check {
		c := &checks[slices.IndexFunc(checks, func(c check) bool { return c.Name == name })]
		c.Failed, c.Findings = c.Failed || failed, append(c.Findings, finding)
		return c
	}
	find := func(name string, failed bool, format string, args ...any) {
		if c := add(name, failed, fmt.Sprintf(format, args...)); failed {
			c.Remedy = remedies[name]
		}
	}
	var older, bare []string
	for _, n := range nodes {
		said := map[api.Code]bool{}
		for _, w := range n.Warnings {
			said[w.Code] = true
			if remedy, own := ownRemedies[w.Code]; own {
				add(checkOf[w.Code], true, w.Message+remedy)
				continue
			}
			// A lost link stops nothing while a relay carries its frames.
			find(cmp.Or(checkOf[w.Code], checkDaemons), len(w.RelayIDs) == 0 && w.Code != api.CodeLagging, "%s", w.Message)
		}
		if !n.Online {
			continue
		}
		if runner := slices.Contains(n.Roles, api.RoleRunner); runner && n.Leases {
			if !n.Fences.Watchdog && !said[api.CodeWatchdogMissing] && !said[api.CodeHostUnfit] {
				find(checkWatchdog, true, "%s has no watchdog, so it runs no copy", n.Name)
			}
			if n.Fences.Gate && !n.Fences.KernelKill {
				older = append(older, n.Name)
			}
		}
		if n.Runtime == api.NoRuntime && !said[api.CodeRuntimeMissing] {
			bare = append(bare, n.Name)
		}
		if !n.Leases {
			find(checkDaemons, false, "%s neither votes nor takes leases; remove `leases: false` from its config, and run `systemctl restart incumbentd` there", n.Name)
		}
		if n.Version != api.Version {
			find(checkDaemons, false, "%s runs release %s, and this command is %s; upgrade the older", n.Name, n.Version, api.Version)
		}
		if n.ClockOffset != 0 {
			find(checkClocks, false, "the wall clock of %s is off by %v; leases do not mind, but logs will: turn on NTP", n.Name, n.ClockOffset)
		}
	}
	if len(bare) > 0 {
		find(checkRuntime, false, "there is none on %s; only a policy with containers needs one", commas(bare))
	}
	if len(older) > 0 {
		find(checkKernel, false, "there is no kernel kill on %s, so with daemon and watchdog both stalled "+
			"a copy is cut off rather than killed; a kernel with bpf_send_signal_task has it, as 6.13 does", commas(older))
	}
	return checks
}

func (s *screen) checks(checks []check) {
	for _, c := range checks {
		if c.instead != "" {
			c.Summary, c.Findings = c.instead, nil
		}
		mark := styled{"ok  ", green}
		if c.Failed {
			mark = styled{"FAIL", red}
		} else if len(c.Findings) > 0 {
			mark = styled{"note", yellow}
		}
		if c.Summary != "" {
			c.Name += ": " + c.Summary
		}
		mark.text += "  "
		s.paragraph(mark, c.Name)
		for _, f := range c.Findings {
			s.paragraph(plain("      - "), f)
		}
		if c.Remedy != "" {
			s.paragraph(styled{"      hint: ", dim}, c.Remedy)
		}
	}
}
