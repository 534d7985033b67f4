package api

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Stranded refuses a policy whose copy could start on a node that lacks its
// local places. Why says what lets it, and home is the node to suggest.
func (p *Policy) Stranded(local []Place, why, home string) *Error {
	message := fmt.Sprintf("policy %s %s, and a copy on another node would start without what it writes to:", p.Name, why)
	for _, place := range local {
		message += "\n  " + place.String()
	}
	return &Error{Code: CodeLocalData, Message: message, Remedy: p.WaysOut(local, home)}
}

// WaysOut gives the remedies for local places, each as a line of the policy's file.
func (p *Policy) WaysOut(local []Place, home string) string {
	onDisk := "a mirror on two hosts' own disks, which follows the copy and carries all of its data:"
	single := "one candidate, and so no failover:"
	volume := "\n  volume: {size: 20GiB}\nor a disk that the candidates share:" +
		"\n  volume: {driver: reservation, device: /dev/disk/by-id/YOUR-DISK, format: true}"
	switch {
	case p.Mode == ModeReplicated:
		onDisk, single = "with one copy in the place of replicas, "+onDisk, "with one copy in the place of replicas, "+single
	case p.Volume != nil:
		onDisk = "its `volume` for all of its data, by having the workload write only beneath `path` or, if the disk is not in use yet, by removing `path`"
		volume = ""
	}
	return strings.Join([]string{
		"put one of these in the policy. Either " + onDisk + volume,
		"or your word that the data is scratch, or shared by other means:",
		"  " + p.UnmanagedLine(local...),
		"or " + single,
		"  candidates: [" + yamlWord(home) + "]",
	}, "\n")
}

// UnmanagedLine is the policy's unmanagedData with more places, as a line of its file.
func (p *Policy) UnmanagedLine(more ...Place) string {
	entries := mapped(p.UnmanagedData, yamlWord)
	for _, place := range more {
		if word := yamlWord(place.Name); !slices.Contains(entries, word) {
			entries = append(entries, word)
		}
	}
	return "unmanagedData: [" + strings.Join(entries, ", ") + "]"
}

var plainWord = regexp.MustCompile(`^[A-Za-z0-9_./][A-Za-z0-9_./-]*$`)

func yamlWord(text string) string {
	if plainWord.MatchString(text) && !strings.EqualFold(text, "null") {
		return text
	}
	return strconv.Quote(text)
}
