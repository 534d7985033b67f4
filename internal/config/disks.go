package config

import (
	"net/url"
	"path/filepath"

	"github.com/incumbent-ha/incumbent/api"
)

// Health is the two checks that load balancers and instance groups poll.
type Health struct {
	// Listen is empty for no checks.
	Listen api.Listen `json:"listen"`
}

// GCE is the node's way to Compute Engine, for a volume or a cold standby.
type GCE struct {
	Endpoint string `json:"endpoint"`
	// Credentials is "metadata" or the path of a key. With none, nothing is contacted.
	Credentials string `json:"credentials"`
}

func (c *Config) checkHealth(bad *api.Invalid) {
	_, apiPort := c.API.Listen.AddrPort()
	switch _, port := c.Health.Listen.AddrPort(); {
	case c.Health.Listen == "":
	case port == 0:
		bad.Add("health.listen", "%q is not a TCP port; write it like 7444 or 192.0.2.7:7444", c.Health.Listen)
	case port == c.Ports.Link || port == c.Ports.Controller || port == apiPort:
		bad.Add("health.listen", "this node already uses port %d; choose another", port)
	}
}

func (g GCE) check(bad *api.Invalid) {
	if u, err := url.Parse(g.Endpoint); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		bad.Add("gce.endpoint", "%q is not a web address; leave it out, or write it like https://compute.example.com/compute/v1", g.Endpoint)
	}
	// The value is not repeated: a wrong one is often the key itself.
	if g.Credentials != "" && g.Credentials != "metadata" && !filepath.IsAbs(g.Credentials) {
		bad.Add("gce.credentials", "write metadata, for the VM's service account, or the absolute path of a service account's JSON key")
	}
}
