package config

import (
	"path/filepath"
	"time"

	"github.com/incumbent-ha/incumbent/api"
)

// Freeze names the clocks that tell a guest that it was paused, besides its peers'.
type Freeze struct {
	// RTC is the RTC's folder in sysfs, or empty for no hints.
	RTC string `json:"rtc"`
	// HypervisorPort is the vsock port of the hypervisor's clock, or 0 for none.
	HypervisorPort int `json:"hypervisorPort"`
	HypervisorCID  int `json:"hypervisorCID"`
	// ServePort is the vsock port on which this machine's guests read its clock, or 0.
	ServePort int `json:"servePort"`
}

// Reset is the hardware watchdog, which resets a host whose copy outlives its kill.
type Reset struct {
	// Device is empty for none.
	Device  string       `json:"device"`
	Timeout api.Duration `json:"timeout"`
}

// DefaultRTC is watched where it exists.
const DefaultRTC = "/sys/class/rtc/rtc0"

// The reset's default timeout outlasts systemd's restart of a hung watchdog
// process, and the shortest outlasts the stall that the daemon forgives.
const (
	defaultResetTimeout  = api.Duration(20 * time.Second)
	shortestResetTimeout = api.Duration(10 * time.Second)
)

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
