package cli

import (
	"cmp"
	"strings"

	"github.com/incumbent-ha/incumbent/api"
)

// reasonWords has the reasons for which a holding ends or a mode changes. The log keeps only their codes.
var reasonWords = map[api.Code]string{
	api.CodeLeaseExpired:         "the holder could not renew its lease in time",
	api.CodeSuperseded:           "the holder learnt that another had the slot",
	api.CodeHostFrozen:           "the holder's host was paused for longer than its lease",
	api.CodeCrashed:              "the copy exited",
	api.CodeUnhealthy:            "the copy failed its probe, or never got ready",
	api.CodeStartFailed:          "the copy could not be started",
	api.CodePrepareFailed:        "the copy's image or containers could not be made ready",
	api.CodeFenceFailed:          "the copy's deadline could not be set or enforced",
	api.CodeCopyUnknown:          "the holder could not take its copy up after a restart",
	api.CodeHandoff:              "a planned move, rollout or restart",
	api.CodeStopped:              "the policy was stopped, or no longer had that slot or candidate",
	api.CodeShutdown:             "the holder's host was shutting down",
	api.CodeUnreachable:          "an ingress had no path to the copy",
	api.CodeWatchdogMissing:      "a node's watchdog was not running",
	api.CodeRuntimeMissing:       "the holder's container runtime did not answer",
	api.CodeAddressCommandFailed: "the address command failed",
	api.CodeAddressUnusable:      "the holder could not carry the floating address",
	api.CodeCheckFailed:          "the policy's check failed on the holder",
	api.CodeDiskFailed:           "the volume could not be attached or mounted",
	api.CodeDiskLost:             "the holder lost its disk",
	api.CodeDiskFull:             "the volume was full",

	api.CodeSingleCandidate:       "it has only one candidate",
	api.CodeInsufficientVoters:    "there are not three voters on different hosts",
	api.CodeCandidatesNotCapable:  "its candidates take no leases",
	api.CodeIngressNotCapable:     "an ingress of its routes takes no part in leases",
	api.CodeRelaysNotCapable:      "its relays take no part in leases",
	api.CodeControllerUnsupported: "every controller has `leases: false`",
	api.CodeSigningKeyPending:     "a new signing key had not reached the nodes",
	api.CodeDisabled:              "failover was turned off",
}

// inWords gives the code too. One that has no words of its own here reads well enough without its underscores.
func inWords(code api.Code) string {
	return coded(cmp.Or(reasonWords[code], strings.ReplaceAll(string(code), "_", " ")), code)
}

func isTakeover(e api.Event) bool {
	return e.Type == api.EventLeaseFailover || e.Type == api.EventLeaseHandoff || e.Type == api.EventLeaseReacquired
}

// whyEnded is the reason for the end of the holding before a takeover.
func whyEnded(e api.Event) string {
	switch {
	case e.Reason != "":
		return inWords(e.Reason)
	case e.Type == api.EventLeaseHandoff:
		return "it was released as planned, as for a move or a shutdown"
	case e.Type == api.EventLegacyAssigned:
		return "the controller gave the slot out, since the policy had no leases"
	}
	return "the holder went silent, as when its host dies or is cut off"
}

// withReason is an event's message and its reason. The other types have that in their messages.
func withReason(e api.Event) string {
	switch {
	case isTakeover(e):
		return strings.TrimSuffix(e.Message, ", after "+string(e.Reason)) + ": " + whyEnded(e)
	case e.Type == api.EventModeChanged && e.Reason != "":
		return e.Message + ": " + inWords(e.Reason)
	}
	return e.Message
}
