#!/usr/bin/env bash
# image.sh [bookworm|trixie] builds the guests' Debian 12 or 13 image, unless the cache
# has one from this very script, and prints its folder: root.ext4, vmlinuz, and in
# initrd.cpio the shell and the modules that it takes to mount the root. Needs root.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

suite=${1:-bookworm}
packages=(
	systemd systemd-sysv udev dbus kmod procps iproute2 nftables iptables curl e2fsprogs xfsprogs
	containerd runc docker.io busybox-static
)
case $suite in
bookworm)
	packages+=(
		# For the test in which a guest is itself a hypervisor.
		qemu-system-x86
		# For the policies that run a host's own units.
		nginx
		# For mirrored volumes. The last two are only for the tests' own use.
		drbd-utils dmsetup wireguard-tools
	)
	modules=lib/modules
	;;
trixie)
	packages+=(apparmor docker-cli)
	modules=usr/lib/modules
	;;
*) echo "no such suite: $suite" >&2 && exit 2 ;;
esac
boot_modules=(virtio_pci virtio_blk virtio_net virtio_console crc32c_generic ext4)

image=${INCUMBENT_VM_CACHE:-/var/cache/incumbent-vm}/$suite-$(sha256sum <"$0" | cut -c1-12)
mkdir -p "$image"
exec 9>"$image/lock"
flock 9

bootstrap() {
	# The kernel is unpacked and not installed, which saves making an initramfs.
	# shellcheck disable=SC2016 # mmdebstrap gives each hook the root as $1
	mmdebstrap --quiet --variant=apt --architectures=amd64 --include="${packages[*]}" \
		--dpkgopt=force-unsafe-io \
		--dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/man/*' \
		--dpkgopt='path-exclude=/usr/share/locale/*' \
		--customize-hook='cd "$1" && export APT_CONFIG=$MMDEBSTRAP_APT_CONFIG &&
			apt-get download -qq -o APT::Sandbox::User=root "$(apt-cache depends linux-image-amd64 | sed -n "s/.*Depends: \(linux-image\)/\1/p")"' \
		"$suite" "$root"
}

add_kernel() {
	local release module name
	mkdir "$work/kernel" "$work/initrd"
	dpkg-deb --fsys-tarfile "$root"/linux-image-*.deb |
		tar -x -C "$work/kernel" --exclude={sound,gpu,media,wireless,ethernet,infiniband,staging,iio,usb}
	rm "$root"/linux-image-*.deb
	mv "$work"/kernel/boot/vmlinuz-* "$image/vmlinuz"
	mv "$work/kernel/$modules" "$root/usr/lib/"
	release=$(ls "$root/usr/lib/modules")
	chroot "$root" depmod "$release"
	chroot "$root" modprobe --set-version "$release" --show-depends --all drbd wireguard loop xfs dm-mod >/dev/null

	install -D "$root/bin/busybox" "$work/initrd/bin/busybox"
	mkdir "$work/initrd/modules"
	for module in $(chroot "$root" modprobe --set-version "$release" --show-depends --all "${boot_modules[@]}" | awk '$1 == "insmod" && !seen[$2]++ {print $2}'); do
		name=$(basename "$module" .xz)
		xz -dcf "$root$module" >"$work/initrd/modules/$name"
		echo "$name" >>"$work/initrd/modules/order"
	done
	(cd "$work/initrd" && find . | cpio --quiet -o -H newc) >"$image/initrd.cpio"
}

# Under emulation every process counts, at boot and at each daemon-reload. So
# AppArmor keeps only runc's profile, of the hundred that it would compile at boot.
trim() {
	rm -rf "$root"/usr/lib/systemd/system-generators/* "$root"/etc/systemd/system/timers.target.wants \
		"$root"/etc/systemd/system/*.wants/{docker,e2scrub,getty,nginx,xfs}* "$root"/etc/apt/apt.conf.d/*mmdebstrap* "$root"/etc/{resolv.conf,hostname}
	[[ $suite != trixie ]] || find "$root/etc/apparmor.d" -maxdepth 1 -type f ! -name runc -delete
	chroot "$root" systemctl mask --quiet getty.target ldconfig.service systemd-{firstboot,pstore,random-seed,binfmt,sysusers,update-utmp,update-utmp-runlevel,journal-catalog-update}.service \
		modprobe@.service dev-hugepages.mount sys-kernel-{debug,tracing}.mount sys-fs-fuse-connections.mount
	chroot "$root" systemd-id128 new >"$root/etc/machine-id"
}

if [[ ! -e $image/root.ext4 ]]; then
	echo "Building the guests' image in $image" >&2
	work=$(mktemp -d "$image/work.XXXXXX")
	trap 'rm -rf --one-file-system "$work"' EXIT
	chmod 755 "$work"
	root=$work/root
	{
		bootstrap
		add_kernel
		trim
		mke2fs -q -t ext4 -E lazy_itable_init=0 -d "$root" "$work/root.ext4" 4G
	} >&2 9>&-
	mv "$work/root.ext4" "$image/"
fi
echo "$image"
