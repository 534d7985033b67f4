package drbd

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// This file speaks DRBD 8.4's generic netlink, as in the kernel's linux/drbd_genl.h. Unlike
// drbdsetup, that costs no process, shows no secret, and cannot outlive the daemon.

// The requests.
const (
	admStatus      = 2
	admNewMinor    = 5
	admNewResource = 7
	admConnect     = 10
	admDisconnect  = 11
	admAttach      = 12
	admResize      = 13
	admPrimary     = 14
	admSecondary   = 15
	admDetach      = 18
	admResume      = 24
	admDown        = 27
	admDiskOptions = 28
	admNetOptions  = 29
)

// The groups of attributes, each followed by the members that are used here.
const (
	groupReply = 1
	replyText  = 1

	groupContext    = 2
	contextVolume   = 1
	contextResource = 2
	contextLocal    = 3
	contextRemote   = 4

	groupDisk      = 3
	diskBacking    = 1
	diskMetadata   = 2
	diskMetaIndex  = 3
	diskSize       = 4
	diskOnError    = 6
	diskFencing    = 7
	diskResyncRate = 8
	diskFillTarget = 13
	diskMaxRate    = 14
	diskMinRate    = 15

	groupNet        = 5
	netSecret       = 1
	netAlgorithm    = 2
	netProtocol     = 6
	netConnectEvery = 7
	netTimeout      = 8
	netPingEvery    = 9
	netPingTimeout  = 10
	netKnockOuts    = 13
	netBuffers      = 14
	netDiscard      = 25
	netSocketCheck  = 34

	groupRole = 6

	groupResize = 7
	resizeTo    = 1
	resizeAlone = 2
	resizeClean = 3

	groupState    = 8
	stateBits     = 2
	stateCapacity = 3
	stateUUIDs    = 7
	stateFlags    = 8
	stateUnsynced = 10

	groupDisconnect = 12
	groupDetach     = 13
	force           = 1
)

const (
	// noMinor is in a request that names a resource or a connection.
	noMinor = 1<<32 - 1
	// headerSize is generic netlink's header, and then DRBD's: a minor and a result.
	headerSize = 12
	// typeMask leaves out the bits that mark an attribute as nested or mandatory.
	typeMask = 1<<14 - 1
)

// refusal is a result other than success. Those below 1 are of a change of state.
type refusal int32

const (
	noError          refusal = 101
	errNoSuchMinor   refusal = 127
	errNeverMet      refusal = 153
	errNoResource    refusal = 158
	errMinorTaken    refusal = 161
	errNoSuchRequest refusal = 162
)

var refusals = map[refusal]string{
	-1: "the peer is primary", -2: "no disk is up to date", -7: "the peer has just been lost", -10: "the peer refuses",
	-12: "the device is open", 102: "its port is taken", 103: "the peer's port is taken", 104: "it cannot open the disk",
	105: "it cannot open the metadata", 111: "the disk is too small", 118: "it cannot read the metadata",
	119: "the metadata is not valid", 120: "the kernel has no HMAC-SHA256", 122: "there is too little memory",
	125: "it has a peer already", errNoSuchMinor: "the device is gone", 130: "a resync is under way", 138: "the disk is detached",
	140: "there is too little memory for the bitmap",
}

func (r refusal) Error() string {
	if text, ok := refusals[r]; ok {
		return "DRBD says that " + text
	}
	return fmt.Sprintf("DRBD refuses with code %d; see `dmesg`", int32(r))
}

// kernel is the module's family of generic netlink.
type kernel struct{ family *netlink.GenlFamily }

// findKernel returns nil if DRBD 8.4 is not loaded, and does not load it.
func findKernel() (*kernel, error) {
	if h := thisHost(); !strings.HasPrefix(h.text("sys/module/drbd/version"), "8.4.") || h.contained() {
		return nil, nil
	}
	family, err := netlink.GenlFamilyGet("drbd")
	if err != nil {
		return nil, fmt.Errorf("reach the drbd module: %w", err)
	}
	return &kernel{family}, nil
}

// message is a reply, with its attributes by group and member.
type message struct {
	minor  uint32
	result refusal
	attrs  map[[2]uint16][]byte
}

func (k *kernel) exchange(command uint8, flags int, minor uint32, groups ...*nl.RtAttr) ([]message, error) {
	req := nl.NewNetlinkRequest(int(k.family.ID), flags)
	header := [headerSize]byte{command, 1}
	binary.NativeEndian.PutUint32(header[4:], minor)
	req.AddRawData(header[:])
	for _, g := range groups {
		req.AddRawData(g.Serialize())
	}
	replies, err := req.Execute(unix.NETLINK_GENERIC, 0)
	if err != nil {
		return nil, fmt.Errorf("ask DRBD: %w", err)
	}
	messages := make([]message, len(replies))
	for i, reply := range replies {
		if messages[i], err = parseMessage(reply); err != nil {
			return nil, err
		}
	}
	return messages, nil
}

// ask returns once the kernel has done the request, for the kernel does it in the caller's thread.
func (k *kernel) ask(command uint8, minor uint32, groups ...*nl.RtAttr) (message, error) {
	messages, err := k.exchange(command, 0, minor, groups...)
	if err != nil {
		return message{}, err
	}
	if len(messages) != 1 {
		return message{}, errGarbled
	}
	m := messages[0]
	if m.result > 0 && m.result <= noError {
		return m, nil
	}
	if text := m.text(groupReply, replyText); text != "" {
		return m, fmt.Errorf("%w (%s)", m.result, text)
	}
	return m, m.result
}

func (k *kernel) do(command uint8, minor uint32, groups ...*nl.RtAttr) error {
	_, err := k.ask(command, minor, groups...)
	return err
}

var errGarbled = errors.New("DRBD's answer cannot be read")

func parseMessage(b []byte) (message, error) {
	if len(b) < headerSize {
		return message{}, errGarbled
	}
	m := message{binary.NativeEndian.Uint32(b[4:]), refusal(binary.NativeEndian.Uint32(b[8:])), map[[2]uint16][]byte{}}
	groups, ok := splitAttrs(b[headerSize:])
	for group, body := range groups {
		members, whole := splitAttrs(body)
		ok = ok && whole
		for member, value := range members {
			m.attrs[[2]uint16{group, member}] = value
		}
	}
	if !ok {
		return message{}, errGarbled
	}
	return m, nil
}

func splitAttrs(b []byte) (map[uint16][]byte, bool) {
	attrs := map[uint16][]byte{}
	for len(b) >= unix.SizeofNlAttr {
		size := int(binary.NativeEndian.Uint16(b))
		if size < unix.SizeofNlAttr || size > len(b) {
			return nil, false
		}
		attrs[binary.NativeEndian.Uint16(b[2:])&typeMask] = b[unix.SizeofNlAttr:size]
		b = b[min(len(b), (size+3)&^3):]
	}
	return attrs, len(b) == 0
}

// number is 0 for an attribute that is missing.
func (m message) number(group, member uint16) uint64 {
	switch b := m.attrs[[2]uint16{group, member}]; len(b) {
	case 4:
		return uint64(binary.NativeEndian.Uint32(b))
	case 8:
		return binary.NativeEndian.Uint64(b)
	}
	return 0
}

func (m message) text(group, member uint16) string {
	return unix.ByteSliceToString(m.attrs[[2]uint16{group, member}])
}

// fields are the members of one group. A value is a uint32, an int64, a bool, a string or bytes.
type fields map[int]any

func group(kind int, members fields) *nl.RtAttr {
	g := nl.NewRtAttr(kind|unix.NLA_F_NESTED, nil)
	for member, value := range members {
		var b []byte
		switch v := value.(type) {
		case uint32:
			b = nl.Uint32Attr(v)
		case int64:
			b = nl.Uint64Attr(uint64(v))
		case bool:
			if b = []byte{0}; v {
				b[0] = 1
			}
		case string:
			b = nl.ZeroTerminated(v)
		default:
			b = v.([]byte)
		}
		g.AddRtAttr(member, b)
	}
	return g
}

// sockaddr is a struct sockaddr_in.
func sockaddr(a netip.AddrPort) []byte {
	b := binary.BigEndian.AppendUint16(binary.NativeEndian.AppendUint16(nil, unix.AF_INET), a.Port())
	return append(append(b, a.Addr().AsSlice()...), make([]byte, 8)...)
}

func parseSockaddr(b []byte) netip.AddrPort {
	if len(b) < 8 || binary.NativeEndian.Uint16(b) != unix.AF_INET {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte(b[4:8])), binary.BigEndian.Uint16(b[2:]))
}

// follow calls cue after every event of DRBD's, and after events were lost. It returns if the socket fails.
func (k *kernel) follow(cue func()) error {
	socket, err := nl.Subscribe(unix.NETLINK_GENERIC)
	if err != nil {
		return err
	}
	defer socket.Close()
	for _, g := range k.family.Groups {
		if err := unix.SetsockoptInt(socket.GetFd(), unix.SOL_NETLINK, unix.NETLINK_ADD_MEMBERSHIP, int(g.ID)); err != nil {
			return err
		}
	}
	for {
		if _, _, err := socket.Receive(); err != nil && !errors.Is(err, unix.ENOBUFS) {
			return err
		}
		cue()
	}
}
