package cli

import (
	"slices"
	"strings"

	"github.com/incumbent-ha/incumbent/api"
)

// This file is how doctor shows what each node finds of its host's kernel, firewall and SELinux.

const (
	checkFirewalls = "firewalls"
	checkSELinux   = "SELinux"
)

// examineHosts adds to the kernel's check, and then a check of firewalls, and one of SELinux if a host enforces it.
func examineHosts(checks []check, hosts []api.HostCheck) []check {
	kernel := &checks[slices.IndexFunc(checks, func(c check) bool { return c.Name == checkKernel })]
	firewalls, selinux := check{Name: checkFirewalls, Findings: []string{}}, check{Name: checkSELinux}
	var owners []string
	filtered := map[string][]string{}
	for _, host := range hosts {
		for _, f := range host.Missing {
			kernel.Failed, kernel.Findings = kernel.Failed || f.Required, append(kernel.Findings, host.NodeID+" "+f.String())
		}
		if host.Unchecked != "" {
			firewalls.Findings = append(firewalls.Findings, host.NodeID+" could not be checked: "+host.Unchecked)
		}
		for _, owner := range host.Firewalls {
			if filtered[owner] == nil {
				owners = append(owners, owner)
			}
			filtered[owner] = append(filtered[owner], host.NodeID)
		}
		firewalls.addFindings(host.NodeID, host.Ports)
		selinux.addFindings(host.NodeID, host.SELinux)
	}
	for i, owner := range owners {
		owners[i] = owner + " on " + commas(filtered[owner])
	}
	firewalls.Summary = strings.Join(owners, "; ")
	if checks = append(checks, examineConfigs(hosts), firewalls); len(selinux.Findings) > 0 {
		checks = append(checks, selinux)
	}
	return checks
}

// addFindings puts a node's commands in the remedy, each on a line that can be pasted.
func (c *check) addFindings(node string, findings []api.HostFinding) {
	var commands []string
	for _, f := range findings {
		c.Failed, c.Findings = c.Failed || f.Failed, append(c.Findings, node+": "+f.Message)
		for _, command := range f.Commands {
			if !slices.Contains(commands, command) {
				commands = append(commands, command)
			}
		}
	}
	if len(commands) > 0 {
		c.Remedy = strings.TrimPrefix(c.Remedy+"\non "+node+", run:\n  "+strings.Join(commands, "\n  "), "\n")
	}
}
