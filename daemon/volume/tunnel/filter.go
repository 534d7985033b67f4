package tunnel

import (
	"errors"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// admitOnlyMirrors keeps the peer, and its containers, from this host's other
// services and networks. A firewall may therefore trust the interface.
func (d *device) admitOnlyMirrors() error {
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Name: "incumbent_wg", Type: ebpf.SchedCLS, Instructions: admission()})
	if err != nil {
		return err
	}
	defer program.Close()
	index := d.link.Attrs().Index
	clsact := &netlink.Clsact{QdiscAttrs: netlink.QdiscAttrs{LinkIndex: index, Handle: netlink.MakeHandle(0xffff, 0), Parent: netlink.HANDLE_CLSACT}}
	if err := netlink.QdiscAdd(clsact); err != nil && !errors.Is(err, unix.EEXIST) {
		return err
	}
	return netlink.FilterReplace(&netlink.BpfFilter{
		FilterAttrs: netlink.FilterAttrs{LinkIndex: index, Parent: netlink.HANDLE_MIN_INGRESS, Priority: 1, Handle: 1, Protocol: unix.ETH_P_ALL},
		Fd:          program.FD(), Name: Interface, DirectAction: true,
	})
}

// admission reads a packet from its IP header on. WireGuard has checked its source.
func admission() asm.Instructions {
	const (
		// Offsets, given an IPv4 header with no options.
		fragment, protocol, destination       = 6, 9, 16
		sourcePort, destinationPort, tcpFlags = 20, 22, 33

		plainIPv4, offsetAndMore, ack = 0x45, 0x3fff, 0x10
	)
	return asm.Instructions{
		asm.Mov.Reg(asm.R6, asm.R1), // LoadAbs finds the packet there.
		asm.LoadAbs(0, asm.Byte), asm.JNE.Imm(asm.R0, plainIPv4, "drop"),
		// Nothing is passed on to another network.
		asm.LoadAbs(destination, asm.Byte), asm.And.Imm(asm.R0, ^insideMask&0xff), asm.JNE.Imm(asm.R0, insideNet, "drop"),
		asm.LoadAbs(fragment, asm.Half), asm.JSet.Imm(asm.R0, offsetAndMore, "drop"),
		asm.LoadAbs(protocol, asm.Byte), asm.JNE.Imm(asm.R0, unix.IPPROTO_TCP, "drop"),
		// It is for a mirror,
		asm.LoadAbs(destinationPort, asm.Half), asm.JLT.Imm(asm.R0, FirstPort, "reply"), asm.JLE.Imm(asm.R0, probePort, "pass"),
		// or from one, and cannot open a connection.
		asm.LoadAbs(sourcePort, asm.Half).WithSymbol("reply"), asm.JLT.Imm(asm.R0, FirstPort, "drop"), asm.JGT.Imm(asm.R0, probePort, "drop"),
		asm.LoadAbs(tcpFlags, asm.Byte), asm.JSet.Imm(asm.R0, ack, "pass"),
		asm.Mov.Imm(asm.R0, int32(netlink.TC_ACT_SHOT)).WithSymbol("drop"), asm.Return(),
		asm.Mov.Imm(asm.R0, int32(netlink.TC_ACT_OK)).WithSymbol("pass"), asm.Return(),
	}
}
