package containers

import (
	"time"

	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/loops"
)

const firewallLook = time.Second

// tendFirewall looks after the rules of copies and standbys alike, until Close.
func (h *Host) tendFirewall() {
	for {
		select {
		case <-h.life.Done():
			return
		case <-loops.Next(firewallLook):
		}
		if mended := h.runtime.TendFirewall(h.life); mended > 0 {
			h.options.Log.Warn("the firewall had lost the rules of published ports; they were made again", "containers", mended)
		}
	}
}

// CheckFirewall says what a policy lacks of the firewall's rules, where they cannot be made again. It never blocks.
func (h *Host) CheckFirewall(m *cluster.Manifest) (cluster.Severity, error) {
	project, err := m.Policy.Containers()
	if err != nil {
		return 0, nil // It has no containers, or Prepare says what is wrong with them.
	}
	return h.runtime.CheckFirewall(project)
}
