package address

import (
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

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

// post is a hook of one interface.
type post struct {
	hook
	index int
}

func (f *Floating) linkPin(p post) string {
	return filepath.Join(pinDir(f.paths, f.policy), fmt.Sprintf("%s_%d", p.name, p.index))
}

// unpin lets go of the TCX links of an interface that is gone.
func (f *Floating) unpin(index int) {
	for _, h := range []hook{ingress, egress} {
		_ = os.Remove(f.linkPin(post{h, index})) // Drop removes what is left.
	}
}

// unfiltered asks the kernel which hooks lack the filter. A record cannot say: an
// interface may be made again with its old index, and a network manager may delete a qdisc.
func (f *Floating) unfiltered(interfaces []int) (open []post) {
	for _, index := range interfaces {
		for _, h := range []hook{ingress, egress} {
			if p := (post{h, index}); !f.hasTCX(p) {
				if ours, _ := clsactFilters(f.policy, p); len(ours) == 0 {
					open = append(open, p)
				}
			}
		}
	}
	return open
}

func (f *Floating) hasTCX(p post) bool {
	l, err := link.LoadPinnedLink(f.linkPin(p), nil)
	if err != nil {
		return false
	}
	defer l.Close()
	info, err := l.Info()
	return err == nil && info.TCX() != nil && int(info.TCX().Ifindex) == p.index
}

// filter attaches the filter wherever it is missing, and disturbs none that is there.
func (f *Floating) filter(a deadline.Address, lease *deadline.Map) error {
	if !f.hasReadiness() {
		// A filter that is left would not hear of the copy's readiness.
		if err := errors.Join(detach(f.paths, f.policy, a), os.MkdirAll(pinDir(f.paths, f.policy), 0o700)); err != nil {
			return err
		}
	}
	open := f.unfiltered(a.Filtered)
	if len(open) == 0 {
		return nil
	}
	objects, err := f.load(a.Prefix.Addr(), lease)
	if err != nil {
		return err
	}
	defer objects.Close()
	programs := map[hook]*ebpf.Program{ingress: objects.AddressIngress, egress: objects.AddressEgress}
	for _, p := range open {
		err := f.attachTCX(p, programs[p.hook])
		// TCX came with Linux 6.6, and takes 63 programs to a hook.
		if errors.Is(err, ebpf.ErrNotSupported) || errors.Is(err, unix.ERANGE) {
			err = f.attachClsact(p.index, p.hook, programs[p.hook])
		}
		// An interface that has gone since the survey hears nothing.
		if err != nil && (!errors.Is(err, unix.ENODEV) || p.index == a.Link) {
			return err
		}
	}
	return nil
}

// load makes the filter's programs. All of one address share the pinned map of its readiness.
func (f *Floating) load(ip netip.Addr, lease *deadline.Map) (*bpf.AddressObjects, error) {
	spec, err := bpf.LoadAddress()
	if err != nil {
		return nil, err
	}
	if err := errors.Join(spec.Variables["address"].Set(ip.As16()), spec.Variables["ipv6"].Set(ip.Is6())); err != nil {
		return nil, err
	}
	readiness, err := f.openReadiness(spec.Maps["readiness"])
	if err != nil {
		return nil, err
	}
	defer readiness.Close()
	shared := maps.Clone(lease.Shared())
	shared["readiness"] = readiness
	var objects bpf.AddressObjects
	return &objects, spec.LoadAndAssign(&objects, &ebpf.CollectionOptions{MapReplacements: shared})
}

func (f *Floating) attachTCX(p post, program *ebpf.Program) error {
	if f.noTCX {
		return ebpf.ErrNotSupported
	}
	// First, because a program ahead of it could accept a frame for good.
	l, err := link.AttachTCX(link.TCXOptions{Interface: p.index, Program: program, Attach: p.tcx, Anchor: link.Head()})
	if err != nil {
		return err
	}
	defer l.Close()
	// An earlier interface with this index may have left its pin.
	if err := os.RemoveAll(f.linkPin(p)); err != nil {
		return err
	}
	return l.Pin(f.linkPin(p))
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

// clsactFilters lists the policy's.
func clsactFilters(policy string, p post) ([]netlink.Filter, error) {
	filters, err := whole(func() ([]netlink.Filter, error) { return netlink.FilterList(device(p.index), p.clsact) })
	return slices.DeleteFunc(filters, func(filter netlink.Filter) bool {
		program, isBPF := filter.(*netlink.BpfFilter)
		return !isBPF || program.Name != filterName(policy)
	}), err
}

func detach(paths deadline.Paths, policy string, a deadline.Address) error {
	for _, index := range a.Filtered {
		for _, h := range []hook{ingress, egress} {
			filters, err := clsactFilters(policy, post{h, index})
			if err != nil {
				return err
			}
			for _, filter := range filters {
				if err := netlink.FilterDel(filter); err != nil {
					return err
				}
			}
		}
	}
	return os.RemoveAll(pinDir(paths, policy))
}
