package address

import (
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/incumbent-ha/incumbent/bpf"
	"github.com/incumbent-ha/incumbent/gate/deadline"
)

// filterPriority puts a clsact filter ahead of most, and off the 1 that other programs take.
const filterPriority = 2

// hook is one direction of an interface, as TCX and as clsact name it.
type hook struct {
	name   string
	tcx    ebpf.AttachType
	clsact uint32
}

var (
	ingress = hook{"ingress", ebpf.AttachTCXIngress, netlink.HANDLE_MIN_INGRESS}
	egress  = hook{"egress", ebpf.AttachTCXEgress, netlink.HANDLE_MIN_EGRESS}
)

// pinDir is apart from the fence's pins, which may go while the address stays.
func pinDir(paths deadline.Paths, policy string) string {
	return filepath.Join(paths.Pins, "addresses", policy)
}

func filterName(policy string) string { return "incumbent:" + policy }

func (f *Floating) attach(a deadline.Address, lease *deadline.Map) error {
	spec, err := bpf.LoadAddress()
	if err != nil {
		return err
	}
	ip := a.Prefix.Addr()
	if err := errors.Join(spec.Variables["address"].Set(ip.As16()), spec.Variables["ipv6"].Set(ip.Is6())); err != nil {
		return err
	}
	var objects bpf.AddressObjects
	if err := spec.LoadAndAssign(&objects, &ebpf.CollectionOptions{MapReplacements: lease.Shared()}); err != nil {
		return err
	}
	defer objects.Close()
	// Pins with no record are from before the runtime directory was emptied.
	if err := errors.Join(detach(f.paths, f.policy, a), os.MkdirAll(pinDir(f.paths, f.policy), 0o700)); err != nil {
		return err
	}
	if err := errors.Join(writeReadiness(objects.Readiness, f.ready), objects.Readiness.Pin(f.readinessPath())); err != nil {
		return err
	}
	for _, index := range a.Filtered {
		for h, program := range map[hook]*ebpf.Program{ingress: objects.AddressIngress, egress: objects.AddressEgress} {
			err := f.attachTCX(index, h, program)
			// TCX came with Linux 6.6, and takes 63 programs to a hook.
			if errors.Is(err, ebpf.ErrNotSupported) || errors.Is(err, unix.ERANGE) {
				err = f.attachClsact(index, h, program)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (f *Floating) attachTCX(index int, h hook, program *ebpf.Program) error {
	if f.noTCX {
		return ebpf.ErrNotSupported
	}
	// First, because a program ahead of it could accept a frame for good.
	l, err := link.AttachTCX(link.TCXOptions{Interface: index, Program: program, Attach: h.tcx, Anchor: link.Head()})
	if err != nil {
		return err
	}
	defer l.Close()
	return l.Pin(filepath.Join(pinDir(f.paths, f.policy), fmt.Sprintf("%s_%d", h.name, index)))
}

func (f *Floating) attachClsact(index int, h hook, program *ebpf.Program) error {
	// The qdisc is shared with whoever else uses it, and is never removed.
	clsact := &netlink.Clsact{QdiscAttrs: netlink.QdiscAttrs{LinkIndex: index, Handle: netlink.MakeHandle(0xffff, 0), Parent: netlink.HANDLE_CLSACT}}
	if err := netlink.QdiscAdd(clsact); errors.Is(err, unix.EEXIST) {
		qdiscs, err := netlink.QdiscList(device(index))
		if err != nil {
			return err
		}
		for _, q := range qdiscs {
			// It would take the egress filter too, and run it on what comes in.
			if q.Type() == "ingress" {
				return fmt.Errorf("interface %d has an ingress qdisc; replace it with clsact, or use Linux 6.6 or newer", index)
			}
		}
	} else if err != nil {
		return err
	}
	return netlink.FilterAdd(&netlink.BpfFilter{
		FilterAttrs: netlink.FilterAttrs{
			LinkIndex: index, Parent: h.clsact, Priority: filterPriority, Protocol: unix.ETH_P_ALL,
			Handle: crc32.ChecksumIEEE([]byte(f.policy)),
		},
		Fd: program.FD(), Name: filterName(f.policy), DirectAction: true,
	})
}

func detach(paths deadline.Paths, policy string, a deadline.Address) error {
	for _, index := range a.Filtered {
		for _, h := range []hook{ingress, egress} {
			filters, err := whole(func() ([]netlink.Filter, error) { return netlink.FilterList(device(index), h.clsact) })
			if err != nil {
				return err
			}
			for _, filter := range filters {
				if ours, ok := filter.(*netlink.BpfFilter); ok && ours.Name == filterName(policy) {
					if err := netlink.FilterDel(ours); err != nil {
						return err
					}
				}
			}
		}
	}
	return os.RemoveAll(pinDir(paths, policy))
}
