// Package config owns a node's config.yaml: its settings, their defaults and
// their checks. It starts nothing and asks no other node.
package config

import (
	"cmp"
	"net/netip"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/incumbent-ha/incumbent/api"
)

// DefaultPath is where the daemon looks for its config.
const DefaultPath = "/etc/incumbent/config.yaml"

// Version is the newest format that this release reads.
const Version = 1

// The container runtimes.
const (
	RuntimeContainerd = "containerd"
	RuntimeDocker     = "docker"
)

// Config is one node's settings.
type Config struct {
	Version int `json:"version"`
	// Name, Roles and Advertise are empty until init or join sets them, unless the user has.
	Name  string     `json:"name"`
	Roles []api.Role `json:"roles"`
	// Advertise has the IP addresses at which others reach this node.
	Advertise []string `json:"advertise"`
	Runtime   string   `json:"runtime"`
	// RuntimeSocket is empty for the runtime's usual one. See Socket.
	RuntimeSocket string `json:"runtimeSocket"`
	// FaultDomain names the physical host. Empty means this machine.
	FaultDomain string `json:"faultDomain"`
	Zone        string `json:"zone"`
	// Leases is false for a node that advertises no lease capability.
	Leases bool   `json:"leases"`
	Ports  Ports  `json:"ports"`
	API    API    `json:"api"`
	Health Health `json:"health"`
	GCE    GCE    `json:"gce"`
	Limits Limits `json:"limits"`
	Events Events `json:"events"`
	Freeze Freeze `json:"freeze"`
	Reset  Reset  `json:"reset"`
	// SettleTime is how long the controller watches a change of capability before it changes a mode or the voters.
	SettleTime api.Duration `json:"settleTime"`
}

// Ports are those on which members reach this node.
type Ports struct {
	Mesh       int `json:"mesh"`
	Controller int `json:"controller"`
	Link       int `json:"link"`
}

// API is the HTTP API over TCP. The Unix socket is always on.
type API struct {
	// Listen is empty for no TCP.
	Listen api.Listen `json:"listen"`
	// TLS may be false only on a loopback address.
	TLS bool `json:"tls"`
}

// Limits bound what the network can make links and the ingress hold.
type Limits struct {
	// Connections are those open at once.
	Connections int `json:"connections"`
	// HeldConnections wait, for at most HoldTimeout, while a slot has no ready holder.
	HeldConnections int          `json:"heldConnections"`
	HoldTimeout     api.Duration `json:"holdTimeout"`
	// DrainTimeout is how long a handoff lets open connections finish.
	DrainTimeout api.Duration `json:"drainTimeout"`
	// Handshakes are those in progress at once.
	Handshakes int `json:"handshakes"`
}

// Events are the controller's settings for the audit log.
type Events struct {
	// Webhook is a URL to which each event is posted.
	Webhook   string       `json:"webhook"`
	Retention api.Duration `json:"retention"`
}

// Default is the config of a node with no file.
func Default() Config {
	return Config{
		Version: Version,
		Runtime: RuntimeContainerd,
		Leases:  true,
		Ports:   Ports{Mesh: 7440, Controller: 7441, Link: 7442},
		API:     API{TLS: true},
		Health:  Health{Listen: "7444"},
		GCE:     GCE{Endpoint: "https://compute.googleapis.com/compute/v1"},
		Limits: Limits{
			Connections: 16384, HeldConnections: 4096, Handshakes: 512,
			HoldTimeout: api.Duration(30 * time.Second), DrainTimeout: api.Duration(5 * time.Second),
		},
		Events: Events{Retention: api.Duration(90 * 24 * time.Hour)},
		Freeze: Freeze{RTC: DefaultRTC, HypervisorCID: 2},
		Reset:  Reset{Timeout: defaultResetTimeout},

		SettleTime: api.Duration(2 * time.Minute),
	}
}

// Has reports whether the node has a role.
func (c *Config) Has(role api.Role) bool { return slices.Contains(c.Roles, role) }

// Socket is the path of the runtime's socket.
func (c *Config) Socket() string {
	if c.Runtime == RuntimeDocker {
		return cmp.Or(c.RuntimeSocket, "/run/docker.sock")
	}
	return cmp.Or(c.RuntimeSocket, "/run/containerd/containerd.sock")
}

// Normalized returns the config with names and enumerated values in lower
// case, each role once, and a relay beside a controller, which always has one.
func (c Config) Normalized() Config {
	c.Name, c.Runtime = strings.ToLower(c.Name), strings.ToLower(c.Runtime)
	c.RuntimeSocket = strings.TrimPrefix(c.RuntimeSocket, "unix://")
	if strings.EqualFold(c.GCE.Credentials, "metadata") {
		c.GCE.Credentials = "metadata"
	}
	roles := c.Roles
	c.Roles = nil
	for _, role := range roles {
		if role = api.Role(strings.ToLower(string(role))); !c.Has(role) {
			c.Roles = append(c.Roles, role)
		}
	}
	if c.Has(api.RoleController) && !c.Has(api.RoleRelay) {
		c.Roles = append(c.Roles, api.RoleRelay)
	}
	return c
}

// Validate checks a normalized config. The error is an api.Invalid.
func (c Config) Validate() error {
	var bad api.Invalid
	api.Within(&bad, "version", c.Version, 1, Version)
	if c.Name != "" {
		bad.Check("name", api.CheckNodeName(c.Name))
	}
	for _, role := range c.Roles {
		bad.OneOf("roles", string(role),
			string(api.RoleRunner), string(api.RoleRelay), string(api.RoleIngress), string(api.RoleController))
	}
	for i, s := range c.Advertise {
		if addr, err := netip.ParseAddr(s); err != nil || addr.IsUnspecified() || addr.IsMulticast() {
			bad.Add("advertise["+strconv.Itoa(i)+"]",
				"%q is not an IP address at which others can reach this host; write one like 192.0.2.7, with no port", s)
		}
	}
	bad.OneOf("runtime", c.Runtime, RuntimeContainerd, RuntimeDocker)
	if !filepath.IsAbs(c.Socket()) {
		bad.Add("runtimeSocket", "%q is not an absolute path; write it like /run/docker.sock", c.RuntimeSocket)
	}
	checkLabel(&bad, "faultDomain", c.FaultDomain)
	checkLabel(&bad, "zone", c.Zone)
	c.checkPorts(&bad)
	c.checkHealth(&bad)
	c.GCE.check(&bad)
	c.checkFreeze(&bad)
	api.Within(&bad, "limits.connections", c.Limits.Connections, 1, 1<<20)
	api.Within(&bad, "limits.heldConnections", c.Limits.HeldConnections, 1, 1<<20)
	api.Within(&bad, "limits.holdTimeout", c.Limits.HoldTimeout, api.Duration(time.Millisecond), api.Duration(time.Hour))
	api.Within(&bad, "limits.drainTimeout", c.Limits.DrainTimeout, api.Duration(time.Millisecond), api.Duration(time.Hour))
	api.Within(&bad, "limits.handshakes", c.Limits.Handshakes, 1, 1<<16)
	if c.Events.Webhook != "" {
		// The URL is not repeated: it often holds a token.
		if u, err := url.Parse(c.Events.Webhook); err != nil || u.Host == "" || (u.Scheme != "http" && u.Scheme != "https") {
			bad.Add("events.webhook", "this is not a web address; write it like https://example.com/hook")
		}
	}
	api.Within(&bad, "events.retention", c.Events.Retention, api.Duration(time.Hour), api.Duration(3650*24*time.Hour))
	api.Within(&bad, "settleTime", c.SettleTime, api.Duration(100*time.Millisecond), api.Duration(24*time.Hour))
	return bad.Err()
}

func checkLabel(bad *api.Invalid, key, label string) {
	if len(label) > 128 || strings.ContainsFunc(label, unicode.IsControl) {
		bad.Add(key, "write one line of at most 128 bytes")
	}
}

func (c *Config) checkPorts(bad *api.Invalid) {
	api.Within(bad, "ports.mesh", c.Ports.Mesh, 1, 65535)
	api.Within(bad, "ports.controller", c.Ports.Controller, 1, 65535)
	api.Within(bad, "ports.link", c.Ports.Link, 1, 65535)
	if c.Ports.Link == c.Ports.Controller {
		bad.Add("ports", "controller and link are both TCP port %d; change one", c.Ports.Link)
	}
	switch addr, port := c.API.Listen.AddrPort(); {
	case c.API.Listen == "":
	case port == 0:
		bad.Add("api.listen", "%q is not a TCP port; write it like 7443 or 127.0.0.1:7443", c.API.Listen)
	case port == c.Ports.Link || port == c.Ports.Controller:
		bad.Add("api.listen", "members already use port %d; choose another, such as 7443", port)
	case !c.API.TLS && !addr.IsLoopback():
		bad.Add("api.tls", "tokens would cross the network in the clear; remove this, or listen on 127.0.0.1:%d", port)
	}
}
