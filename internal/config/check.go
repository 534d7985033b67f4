package config

import (
	"net/netip"
	"net/url"
	"path/filepath"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/incumbent-ha/incumbent/api"
)

const exampleWebhook, exampleEndpoint = "https://example.com/hook", "https://compute.example.com/compute/v1"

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
	c.GCE.check(&bad)
	c.checkFreeze(&bad)
	api.Within(&bad, "limits.connections", c.Limits.Connections, 1, 1<<20)
	api.Within(&bad, "limits.heldConnections", c.Limits.HeldConnections, 1, 1<<20)
	api.Within(&bad, "limits.holdTimeout", c.Limits.HoldTimeout, api.Duration(time.Millisecond), api.Duration(time.Hour))
	api.Within(&bad, "limits.drainTimeout", c.Limits.DrainTimeout, api.Duration(time.Millisecond), api.Duration(time.Hour))
	api.Within(&bad, "limits.handshakes", c.Limits.Handshakes, 1, 1<<16)
	if c.Events.Webhook != "" && !isWebAddress(c.Events.Webhook) {
		// The URL is not repeated: it often holds a secret.
		bad.Add("events.webhook", "this is not a web address; write it like %s", exampleWebhook)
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
	api.Within(bad, "ports.mirror", c.Ports.Mirror, 1, 65535)
	// A node whose mesh had the default port before there were mirrors must still start. It is told when it needs one.
	if c.Ports.Mirror == c.Ports.Mesh && c.Ports.Mirror != DefaultMirrorPort {
		bad.Add("ports", "mesh and mirror are both UDP port %d; change one", c.Ports.Mesh)
	}
	if c.Ports.Link == c.Ports.Controller {
		bad.Add("ports", "controller and link are both TCP port %d; change one", c.Ports.Link)
	}
	addr, port := c.API.Listen.AddrPort()
	switch {
	case c.API.Listen == "":
	case port == 0:
		bad.Add("api.listen", "%q is not a TCP port; write it like 7443 or 127.0.0.1:7443", c.API.Listen)
	case port == c.Ports.Link || port == c.Ports.Controller:
		bad.Add("api.listen", "members already use port %d; choose another, such as 7443", port)
	case !c.API.TLS && !addr.IsLoopback():
		bad.Add("api.tls", "tokens would cross the network in the clear; remove this, or listen on 127.0.0.1:%d", port)
	}
	switch _, health := c.Health.Listen.AddrPort(); {
	case c.Health.Listen == "":
	case health == 0:
		bad.Add("health.listen", "%q is not a TCP port; write it like 7444 or 192.0.2.7:7444", c.Health.Listen)
	case health == c.Ports.Link || health == c.Ports.Controller || health == port:
		bad.Add("health.listen", "this node already uses port %d; choose another", health)
	}
}

func (g GCE) check(bad *api.Invalid) {
	if !isWebAddress(g.Endpoint) {
		bad.Add("gce.endpoint", "%q is not a web address; leave it out, or write it like %s", g.Endpoint, exampleEndpoint)
	}
	// The value is not repeated: a wrong one is often the key itself.
	if g.Credentials != "" && g.Credentials != "metadata" && !filepath.IsAbs(g.Credentials) {
		bad.Add("gce.credentials", "write metadata, for the VM's service account, or the absolute path of a service account's JSON key")
	}
}

func (c *Config) checkFreeze(bad *api.Invalid) {
	if c.Freeze.RTC != "" && !filepath.IsAbs(c.Freeze.RTC) {
		bad.Add("freeze.rtc", `%q is not an absolute path; write it like %s, or "" for none`, c.Freeze.RTC, DefaultRTC)
	}
	api.Within(bad, "freeze.hypervisorPort", c.Freeze.HypervisorPort, 0, 1<<31-1)
	api.Within(bad, "freeze.hypervisorCID", c.Freeze.HypervisorCID, 1, 1<<31-1)
	api.Within(bad, "freeze.servePort", c.Freeze.ServePort, 0, 1<<31-1)
	if c.Reset.Device != "" && filepath.Dir(c.Reset.Device) != "/dev" {
		bad.Add("reset.device", "%q is not a device; write it like /dev/watchdog0", c.Reset.Device)
	}
	api.Within(bad, "reset.timeout", c.Reset.Timeout, shortestResetTimeout, api.Duration(10*time.Minute))
}

func isWebAddress(text string) bool {
	u, err := url.Parse(text)
	return err == nil && u.Host != "" && (u.Scheme == "http" || u.Scheme == "https")
}
