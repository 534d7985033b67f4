package drbd

import (
	"context"
	"encoding/binary"
	"strconv"
	"time"

	"github.com/incumbent-ha/incumbent/daemon/agent/mirror"
	"github.com/incumbent-ha/incumbent/internal/hook"
)

// superblock is the first block of DRBD's metadata. It is changed only while the disk is detached.
type superblock []byte

// The places of its fields, which are big-endian.
const (
	atSize    = 0
	atCurrent = 8
	atBitmap  = 16
	atFlags   = 56
	atMagic   = 60
)

const (
	// The kernel leaves the second magic, until drbdmeta has applied the activity log.
	magicClean   = 0x8374026b
	magicUnclean = 0x8374026c

	flagConsistent     = 1 << 0
	flagPrimary        = 1 << 1
	flagWasUpToDate    = 1 << 4
	flagPeerOutdated   = 1 << 5
	flagCrashedPrimary = 1 << 6

	// justCreated is the generation of a disk that has none.
	justCreated = 4
	// roleBit is set in a generation while its disk is primary.
	roleBit = 1
)

// lineage is as in [mirror.Disk].
type lineage struct {
	generation, parent uint64
	wasPrimary         bool
}

func lineageOf(current, bitmap uint64, flags uint32) lineage {
	l := lineage{current &^ roleBit, bitmap &^ roleBit, flags&(flagPrimary|flagCrashedPrimary) != 0}
	if l.generation == justCreated {
		l.generation = 0
	}
	return l
}

func (s superblock) valid() bool {
	magic := binary.BigEndian.Uint32(s[atMagic:])
	return magic == magicClean || magic == magicUnclean
}

func (s superblock) size() int64   { return int64(binary.BigEndian.Uint64(s[atSize:])) * sectorSize }
func (s superblock) flags() uint32 { return binary.BigEndian.Uint32(s[atFlags:]) }

func (s superblock) lineage() lineage {
	return lineageOf(binary.BigEndian.Uint64(s[atCurrent:]), binary.BigEndian.Uint64(s[atBitmap:]), s.flags())
}

// begin makes new metadata that of a disk of zeros. Two such disks with one generation need no first sync.
func (s superblock) begin(fill mirror.Fill, volume uint64, size int64) {
	binary.BigEndian.PutUint64(s[atSize:], uint64(size/sectorSize))
	if fill != mirror.FillWhole {
		binary.BigEndian.PutUint64(s[atCurrent:], volume)
		binary.BigEndian.PutUint32(s[atFlags:], s.flags()|flagConsistent)
	}
}

// forgetPeer makes a consistent disk attach as just that. With its peer noted as outdated it would
// be up to date at once, whatever has happened since. Outdated itself, it could be promoted
// only by force, which begins a generation even where that loses track of the peer's.
func (s superblock) forgetPeer() {
	flags := s.flags() &^ flagPeerOutdated
	if flags&flagConsistent != 0 {
		flags |= flagWasUpToDate
	}
	binary.BigEndian.PutUint32(s[atFlags:], flags)
}

// drbdmeta runs one of that program's commands on a loop device.
func drbdmeta(minor uint32, device, command string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	_, err := hook.Run(ctx, []string{"drbdmeta", "--force", strconv.Itoa(int(minor)), "v08", device, "flex-external", command})
	return err
}
