package lab

import (
	"errors"
	"os"

	"github.com/vishvananda/netlink"
)

// Tap powers the host off and gives its port on the switch to a virtual machine,
// which is to use the host's addresses. Faults that name the host then apply to
// that machine. The port lasts until the file is closed.
func (h *Host) Tap() (*os.File, error) {
	if err := h.powerOff(); err != nil {
		return nil, err
	}
	tap, err := h.lab.addTap(h.Name, true)
	if err != nil {
		return nil, err
	}
	return tap, h.lab.restoreFaults()
}

// addTap adds a port to the switch, whose frames are read and written through the file.
func (l *Lab) addTap(name string, learning bool) (*os.File, error) {
	tap := &netlink.Tuntap{
		LinkAttrs: netlink.LinkAttrs{Name: name, TxQLen: -1},
		Mode:      netlink.TUNTAP_MODE_TAP, Flags: netlink.TUNTAP_NO_PI, Queues: 1, NonPersist: true,
	}
	err := l.inSwitch(func() error {
		bridge, err := netlink.LinkByName(bridgeName)
		if err != nil {
			return err
		}
		tap.MasterIndex = bridge.Attrs().Index
		if err := netlink.LinkAdd(tap); err != nil {
			return err
		}
		return errors.Join(netlink.LinkSetLearning(tap, learning), netlink.LinkSetUp(tap))
	})
	if err != nil {
		for _, file := range tap.Fds {
			_ = file.Close()
		}
		return nil, err
	}
	return tap.Fds[0], nil
}
