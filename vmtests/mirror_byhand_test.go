//go:build vm

package vmtests

import "fmt"

// This file is DRBD as an administrator would set it up: as durable as a mirror, and as private.

const (
	handDir = "/var/lib/incumbent-data/by-hand"
	// handDisk makes /dev/loop20 and its metadata's /dev/loop21, from nothing.
	handDisk = `modprobe --all drbd loop wireguard
		rm -rf ` + handDir + `; mkdir ` + handDir + `; cd ` + handDir + `
		fallocate --length 96M data; fallocate --length 2M meta; chattr +S data meta
		losetup --direct-io=on /dev/loop20 data; losetup --direct-io=on /dev/loop21 meta
		drbdmeta --force 0 v08 /dev/loop21 flex-external create-md 2>&1`
	awaitConnected = "until drbdsetup cstate 0 | grep -q Connected; do sleep 0.1; done"
	// formatFresh skips the first sync, as DRBD's manual allows for empty disks.
	formatFresh = awaitConnected + "; drbdsetup new-current-uuid 0 --clear-bitmap; drbdsetup primary 0; mkfs.ext4 -q -E nodiscard /dev/drbd0"
	handDown    = `if [ -e /dev/drbd0 ]; then
		ctr --namespace incumbent tasks rm --force by-hand 2>/dev/null && ctr --namespace incumbent containers rm by-hand
		umount --quiet /mnt || true
		drbdsetup down r0; losetup --detach /dev/loop20 /dev/loop21; ip link delete by-hand
	fi`
)

// handAddress is a node's in the tunnel.
func (m *mirrorLab) handAddress(node string) string {
	return fmt.Sprint("192.168.77.", m.host(node).IPv4().As4()[3])
}

func (m *mirrorLab) handEnds(node, peer string) string {
	return fmt.Sprintf("ipv4:%s:7789 ipv4:%s:7789", m.handAddress(node), m.handAddress(peer))
}

// mirrorByHand makes the resource r0 afresh, and mounts it at /mnt on the primary.
func (m *mirrorLab) mirrorByHand(primary, secondary string) {
	peers := map[string]string{primary: secondary, secondary: primary}
	keys := map[string]*string{primary: new(string), secondary: new(string)}
	m.each([]string{primary, secondary}, func(node string) {
		m.run(node, handDown+"\n"+handDisk)
		*keys[node] = m.run(node, "umask 077; wg genkey | tee /run/by-hand.key | wg pubkey")
	})
	m.each([]string{primary, secondary}, func(node string) {
		peer := peers[node]
		m.run(node, fmt.Sprintf(`ip link add by-hand type wireguard
			wg set by-hand listen-port 51820 private-key /run/by-hand.key peer %s endpoint %s:51820 allowed-ips %s
			ip address add %s/24 dev by-hand; ip link set by-hand up
			drbdsetup new-resource r0; drbdsetup new-minor r0 0 0
			drbdsetup attach 0 /dev/loop20 /dev/loop21 flexible
			drbdsetup connect r0 %s --protocol=C --connect-int=2`,
			*keys[peer], m.host(peer).IPv4(), m.handAddress(peer), m.handAddress(node), m.handEnds(node, peer)))
	})
	m.run(primary, formatFresh+"; mount /dev/drbd0 /mnt")
}
