package drbd

import (
	"errors"
	"os"
	"slices"

	"github.com/vishvananda/netlink/nl"

	"github.com/incumbent-ha/incumbent/daemon/agent/mirror"
)

// This file has the changes to one of the kernel's resources. Each takes a fresh status.

const (
	// firstMinor is far from those that people choose, for a resource of theirs that is down now.
	firstMinor = 40000
	minors     = 1000

	externalMetadata = 1<<32 - 2
	detachOnError    = 2
	noFencing        = 0
	freezeOnLoss     = 2
	protocolC        = 3
)

func named(policy string) *nl.RtAttr {
	return group(groupContext, fields{contextResource: prefix + policy, contextVolume: uint32(0)})
}

// add makes a resource with a device that has no disk.
func (k *kernel) add(policy string) (status, error) {
	all, err := k.all()
	if err != nil {
		return status{}, err
	}
	if err := k.do(admNewResource, noMinor, named(policy)); err != nil {
		return status{}, err
	}
	for minor := uint32(firstMinor); minor < firstMinor+minors; minor++ {
		if slices.ContainsFunc(all, func(s status) bool { return s.minor == minor }) {
			continue
		}
		if err := k.do(admNewMinor, minor, named(policy)); err != nil && !errors.Is(err, errMinorTaken) && !errors.Is(err, errNoSuchRequest) {
			return status{}, err
		}
		// Another resource may have taken the minor first.
		if s, err := k.again(status{resource: prefix + policy, minor: minor}); err != nil || s.exists() {
			return s, errors.Join(err, shield(policy, minor))
		}
	}
	return status{}, errors.New("DRBD has no free minor")
}

// attach leaves the device at the size that it had, and no better than consistent.
func (k *kernel) attach(s status, im *image, t tuning) error {
	super, err := im.superblock()
	if err != nil {
		return err
	}
	metadata, err := im.loop(metadataAt, im.DataAt-metadataAt)
	if err != nil {
		return err
	}
	defer metadata.Close()
	if err := errors.Join(drbdmeta(s.minor, metadata.Name(), "apply-al"), metadata.Sync()); err != nil {
		return err
	}
	if err := im.editSuperblock(superblock.forgetPeer); err != nil {
		return err
	}
	data, err := im.loop(im.DataAt, 0)
	if err != nil {
		return err
	}
	defer data.Close()
	if err := refuseDiscards(data); err != nil {
		return err
	}
	disk := t.rates()
	disk[diskBacking], disk[diskMetadata], disk[diskMetaIndex] = data.Name(), metadata.Name(), uint32(externalMetadata)
	disk[diskSize], disk[diskOnError], disk[diskFencing] = super.size()/sectorSize, uint32(detachOnError), uint32(freezeOnLoss)
	return k.do(admAttach, s.minor, group(groupDisk, disk))
}

// promote uses no force, which would make even an inconsistent disk primary, and would lose track of
// what the peer lacks. A lone disk needs its fencing off for that, until the next connect.
func (k *kernel) promote(s status) error {
	if s.link == mirror.StandAlone {
		if err := k.do(admDiskOptions, s.minor, group(groupDisk, fields{diskFencing: uint32(noFencing)})); err != nil {
			return err
		}
	}
	return k.do(admPrimary, s.minor, group(groupRole, nil))
}

// resize pins the device's size. The new blocks are zeros on both disks, so they need no resync.
func (k *kernel) resize(s status, size int64) error {
	options := fields{resizeTo: size / sectorSize, resizeAlone: s.link == mirror.StandAlone, resizeClean: true}
	err := k.do(admResize, s.minor, group(groupResize, options))
	if errors.Is(err, errNeverMet) && s.link == mirror.StandAlone {
		// DRBD takes our word for that only once it has met a peer that can too.
		options[resizeClean] = false
		err = k.do(admResize, s.minor, group(groupResize, options))
	}
	if err != nil {
		return err
	}
	return k.awaitStatus(s, "the peer has not grown its device", func(s status) bool { return s.size == size })
}

func (k *kernel) disconnect(s status) error {
	if s.link == mirror.StandAlone {
		return nil
	}
	err := k.do(admDisconnect, noMinor, s.connection(), group(groupDisconnect, fields{force: true}))
	if errors.Is(err, errNoSuchRequest) {
		err = nil // The connection has ended by itself.
	}
	if err != nil {
		return err
	}
	// The next connect is refused until the addresses are gone too.
	return k.awaitStatus(s, "the link has not ended", func(s status) bool { return s.link == mirror.StandAlone && !s.local.IsValid() })
}

func (s *status) connection() *nl.RtAttr {
	return group(groupContext, fields{contextLocal: sockaddr(s.local), contextRemote: sockaddr(s.remote)})
}

func (k *kernel) detach(s status) error {
	if s.attached() {
		if err := k.do(admDetach, s.minor, group(groupDetach, fields{force: true})); err != nil {
			return err
		}
	}
	return k.awaitStatus(s, "the disk has not been let go", func(s status) bool { return s.disk == diskless })
}

// abort fails frozen writes. They would be acknowledged if the device had a disk or a peer as it resumed.
// One that had reached this disk before the freeze still returns as written, though no flush after it works.
func (k *kernel) abort(s status) error {
	if s.link != mirror.StandAlone {
		return errors.New("it may have a peer still")
	}
	if err := k.detach(s); err != nil {
		return err
	}
	return k.resume(s)
}

func (k *kernel) resume(s status) error {
	if !s.frozen {
		return nil
	}
	return k.do(admResume, s.minor)
}

// remove takes a secondary down. Its peer is told nothing, so that a primary there freezes.
func (k *kernel) remove(policy string, s status) error {
	if s.primary {
		return errors.New("it is primary")
	}
	if err := k.disconnect(s); err != nil {
		return err
	}
	if err := k.do(admDown, noMinor, named(policy)); err != nil && !errors.Is(err, errNoResource) {
		return err
	}
	if !s.exists() {
		return nil
	}
	return unshield(policy, s.minor)
}

func (k *kernel) awaitStatus(s status, otherwise string, reached func(status) bool) error {
	return await(func() error {
		now, err := k.again(s)
		if err == nil && !reached(now) {
			return errors.New(otherwise)
		}
		return err
	})
}

// label reads the disk that the device is attached to.
func (s *status) label(hint labelHint) (label, labelHint, error) {
	loop, err := openDirect(s.backing, os.O_RDONLY)
	if err != nil {
		return label{}, labelHint{}, err
	}
	defer loop.Close()
	return findLabel(loop, s.size, hint)
}
