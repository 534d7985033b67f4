package drbd

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/incumbent-ha/incumbent/daemon/agent/mirror"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

// prefix begins the name of each of our resources. No other is ever changed.
const prefix = "incumbent-"

// diskState is DRBD's own, as in linux/drbd.h.
type diskState uint8

const (
	diskless     diskState = 0
	inconsistent diskState = 4
	outdated     diskState = 5
	consistent   diskState = 7
	upToDate     diskState = 8
)

// replica can take DRBD's word for UpToDate, because [superblock.forgetPeer] comes before each attach.
func (s diskState) replica() cluster.ReplicaState {
	switch s {
	case inconsistent:
		return cluster.ReplicaInconsistent
	case outdated, consistent:
		return cluster.ReplicaConsistent
	case upToDate:
		return cluster.ReplicaUpToDate
	}
	return cluster.ReplicaDetached
}

const (
	rolePrimary = 1
	// firstConnected is the first state of a connection in which the two ends have met.
	firstConnected = 10
	// suspended has the three bits for which DRBD holds writes back.
	suspended = 1<<17 | 1<<21 | 1<<22

	sectorSize = 512
)

// status is what the kernel says of one device. The zero value is no device.
type status struct {
	resource string
	minor    uint32

	primary, peerPrimary, frozen bool
	link                         mirror.Link
	disk, peerDisk               diskState
	// size is the device's, and pinned the one that it has been told to keep.
	size, pinned, unsynced int64
	lineage

	// backing is the loop device, while the disk is attached.
	backing       string
	local, remote netip.AddrPort
	tuning        tuning
}

func (s *status) exists() bool   { return s.resource != "" }
func (s *status) attached() bool { return s.disk.replica() != cluster.ReplicaDetached }
func (s *status) device() string { return fmt.Sprintf("/dev/drbd%d", s.minor) }

// policy is "" for a resource that is not ours.
func (s *status) policy() string {
	if policy, ours := strings.CutPrefix(s.resource, prefix); ours {
		return policy
	}
	return ""
}

func parseStatus(m message) status {
	bits := m.number(groupState, stateBits)
	s := status{
		resource: m.text(groupContext, contextResource), minor: m.minor,
		primary: bits&3 == rolePrimary, peerPrimary: bits>>2&3 == rolePrimary, frozen: bits&suspended != 0,
		disk: diskState(bits >> 9 & 15), peerDisk: diskState(bits >> 13 & 15),
		size:     int64(m.number(groupState, stateCapacity)) * sectorSize,
		pinned:   int64(m.number(groupDisk, diskSize)) * sectorSize,
		unsynced: int64(m.number(groupState, stateUnsynced)) * blockSize,
		backing:  m.text(groupDisk, diskBacking),
		local:    parseSockaddr(m.attrs[[2]uint16{groupContext, contextLocal}]),
		remote:   parseSockaddr(m.attrs[[2]uint16{groupContext, contextRemote}]),
		tuning:   parseTuning(m),
	}
	switch connection := bits >> 4 & 31; {
	case connection >= firstConnected:
		s.link = mirror.Connected
	case connection > 0:
		s.link = mirror.Connecting
	}
	if uuids := m.attrs[[2]uint16{groupState, stateUUIDs}]; len(uuids) >= 16 {
		s.lineage = lineageOf(binary.NativeEndian.Uint64(uuids), binary.NativeEndian.Uint64(uuids[8:]), uint32(m.number(groupState, stateFlags)))
	}
	return s
}

// all has the host's other resources too. One that has no device has noMinor.
func (k *kernel) all() ([]status, error) {
	messages, err := k.exchange(admStatus, unix.NLM_F_DUMP, noMinor)
	all := make([]status, len(messages))
	for i, m := range messages {
		all[i] = parseStatus(m)
	}
	return all, err
}

// find looks for a policy's device.
func (k *kernel) find(policy string) (status, error) {
	all, err := k.all()
	for _, s := range all {
		if s.policy() == policy && s.minor != noMinor {
			return s, nil
		}
	}
	return status{}, err
}

// again looks at a device once more.
func (k *kernel) again(was status) (status, error) {
	if !was.exists() {
		return status{}, nil
	}
	m, err := k.ask(admStatus, was.minor)
	if errors.Is(err, errNoSuchMinor) {
		return status{}, nil
	} else if err != nil {
		return was, err
	}
	if s := parseStatus(m); s.resource == was.resource {
		return s, nil
	}
	return status{}, nil
}
