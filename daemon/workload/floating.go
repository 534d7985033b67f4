package workload

import (
	"net/netip"

	"github.com/incumbent-ha/incumbent/gate/address"
)

// checkFloating finds a missing network now, rather than in the middle of a takeover.
func checkFloating(text string) error {
	if text == "" {
		return nil
	}
	prefix, err := netip.ParsePrefix(text)
	if err != nil {
		return err
	}
	return address.Check(prefix)
}

// holdFloating adds the policy's floating address, if it has one.
func (p *placement) holdFloating(rec *record) error {
	if rec.Floating == "" {
		return nil
	}
	prefix, err := netip.ParsePrefix(rec.Floating)
	if err != nil {
		return err
	}
	return p.floating.Hold(prefix)
}

// dropFloating holds up no release: the closed lease has silenced the address already.
func (p *placement) dropFloating() {
	if err := p.floating.Drop(); err != nil {
		p.Log.Warn("the floating address is gated, but still on this host", "policy", p.policy, "error", err)
	}
}
