package api

import (
	"slices"
	"strings"
)

// Role is a job that a node does. A node may have any mix.
type Role string

// The roles.
const (
	RoleRunner     Role = "runner"
	RoleRelay      Role = "relay"
	RoleIngress    Role = "ingress"
	RoleController Role = "controller"
)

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
	return strings.Join(mapped(roles, func(r Role) string { return string(r) }), ",")
}
