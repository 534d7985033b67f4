package api

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"
)

const (
	letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
	digits  = "0123456789"
)

// MaxPolicyName leaves room in a systemd slice's name, where each hyphen takes four bytes.
const MaxPolicyName = 40

const maxName = 63

var (
	policyName = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]*[a-z0-9])?$`)
	nodeName   = regexp.MustCompile(`^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$`)
	secretName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)
	notInName  = regexp.MustCompile(`[^a-z0-9]+`)
)

// CheckPolicyName refuses a name that is not safe in a cgroup, a unit, a path and DNS.
func CheckPolicyName(name string) error {
	return checkName(name, policyName, MaxPolicyName, "lower-case letters, digits and inner hyphens")
}

// CheckNodeName refuses a name that could not be a host's.
func CheckNodeName(name string) error {
	if name == WitnessAuto {
		return errors.New(`"auto" stands for the automatic witness; choose another name`)
	}
	return checkName(name, nodeName, maxName, "lower-case letters, digits, inner hyphens and dots")
}

// CheckSecretName refuses a name that is not safe as a file's.
func CheckSecretName(name string) error {
	return checkName(name, secretName, maxName, "letters, digits, hyphens, underscores and dots")
}

func checkName(name string, form *regexp.Regexp, longest int, allowed string) error {
	switch {
	case name == "":
		return fmt.Errorf("a name is needed, made of %s", allowed)
	case len(name) > longest:
		return fmt.Errorf("a name of %d characters is too long; use at most %d", len(name), longest)
	case form.MatchString(name):
		return nil
	}
	if plain := strings.Trim(notInName.ReplaceAllString(strings.ToLower(name), "-"), "-"); plain != "" {
		return fmt.Errorf("%q is not a valid name; use %s, as in %q", name, allowed, plain)
	}
	return fmt.Errorf("%q is not a valid name; use %s", name, allowed)
}

// lazyPattern compiles at first use. A counted repeat makes a pattern large, and
// the watchdog would lock it in memory for nothing.
func lazyPattern(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}
