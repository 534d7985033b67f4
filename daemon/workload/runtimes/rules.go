package runtimes

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// chain names one of iptables' chains.
type chain struct{ table, name string }

var (
	natPrerouting  = chain{"nat", "PREROUTING"}
	natOutput      = chain{"nat", "OUTPUT"}
	natPostrouting = chain{"nat", "POSTROUTING"}
	filterForward  = chain{"filter", "FORWARD"}
)

// ruleset is the host's IPv4 firewall, as iptables-save prints it.
type ruleset struct {
	// policies has every chain. That of a user's chain is "-".
	policies map[chain]string
	// rules each begin and end with a space.
	rules map[chain][]string
}

func parseRules(text string) ruleset {
	s := ruleset{map[chain]string{}, map[chain][]string{}}
	var table string
	for line := range strings.Lines(text) {
		switch words := strings.Fields(line); {
		case len(words) == 1 && words[0][0] == '*':
			table = words[0][1:]
		case len(words) > 1 && words[0][0] == ':':
			s.policies[chain{table, words[0][1:]}] = words[1]
		case len(words) > 2 && words[0] == "-A":
			c := chain{table, words[1]}
			s.rules[c] = append(s.rules[c], " "+strings.Join(words[2:], " ")+" ")
		}
	}
	return s
}

// reach is the rules that a packet can come to.
type reach []string

// from follows every jump out of a chain.
func (s ruleset) from(first chain) (all reach) {
	seen := map[chain]bool{first: true}
	for queue := []chain{first}; len(queue) > 0; queue = queue[1:] {
		for _, rule := range s.rules[queue[0]] {
			all = append(all, rule)
			at := max(strings.LastIndex(rule, " -j "), strings.LastIndex(rule, " -g "))
			if at < 0 {
				continue
			}
			target, _, _ := strings.Cut(rule[at+len(" -j "):], " ")
			if next := (chain{first.table, target}); !seen[next] {
				seen[next], queue = true, append(queue, next)
			}
		}
	}
	return all
}

// has reports whether one rule has all of the phrases.
func (r reach) has(phrases ...string) bool {
	return slices.ContainsFunc(r, func(rule string) bool {
		return !slices.ContainsFunc(phrases, func(phrase string) bool { return !strings.Contains(rule, " "+phrase+" ") })
	})
}

func iptables(ctx context.Context, program string, args ...string) (string, error) {
	var complaint bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stderr = &complaint
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", program, err, bytes.TrimSpace(complaint.Bytes()))
	}
	return string(out), nil
}

func readRules(ctx context.Context) (ruleset, error) {
	text, err := iptables(ctx, "iptables-save")
	for _, table := range []string{"nat", "filter"} {
		if strings.Contains(text, "# Table `"+table+"' is incompatible") {
			err = fmt.Errorf("iptables cannot read the table %s, which has rules that were made with nft", table)
		}
	}
	return parseRules(text), err
}

// rulesVersion changes with the firewall, and starts no program. It is empty if that cannot be told.
func rulesVersion() string {
	// The tables of the older iptables have no such number.
	if names, _ := os.ReadFile("/proc/net/ip_tables_names"); bytes.Contains(names, []byte("nat")) {
		return ""
	}
	generation, _ := nftGeneration()
	return generation
}

// nftGeneration is the kernel's count of changes to nftables, through which today's iptables works too.
func nftGeneration() (string, error) {
	request := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_NFTABLES<<8|unix.NFT_MSG_GETGEN, 0)
	request.AddData(&nl.Nfgenmsg{Version: unix.NFNETLINK_V0})
	answers, err := request.Execute(unix.NETLINK_NETFILTER, 0)
	if err != nil {
		return "", err
	}
	if len(answers) == 0 || len(answers[0]) < nl.SizeofNfgenmsg {
		return "", errors.New("nftables gave no generation")
	}
	attributes, err := nl.ParseRouteAttrAsMap(answers[0][nl.SizeofNfgenmsg:])
	return string(attributes[unix.NFTA_GEN_ID].Value), err
}
