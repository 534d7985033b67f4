package api

import (
	"slices"
	"strings"
)

// CodeConfigIgnored is a node whose config asks for what only `incumbent node set` grants.
const CodeConfigIgnored Code = "config_ignored"

// NodeSettings replace a node's roles or addresses. What is left empty stays as it is.
type NodeSettings struct {
	Roles     []Role   `json:"roles,omitempty"`
	Advertise []string `json:"advertise,omitempty"`
}

// SameRoles compares two lists of roles, in any order.
func SameRoles(a, b []Role) bool {
	return slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}

// JoinRoles writes roles as --roles takes them.
func JoinRoles(roles []Role) string {
	words := make([]string, len(roles))
	for i, role := range roles {
		words[i] = string(role)
	}
	return strings.Join(words, ",")
}
