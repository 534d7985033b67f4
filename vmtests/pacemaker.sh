#!/usr/bin/env bash
# Unpacks Debian 12's Pacemaker and Corosync, which one benchmark lays under its guests'
# /usr, unless the cache has them from this very script. Prints the folder. Needs root.
set -euo pipefail

folder=${INCUMBENT_VM_CACHE:-/var/cache/incumbent-vm}/pacemaker-$(sha256sum <"$0" | cut -c1-12)
if [[ ! -e $folder ]]; then
	mkdir -p "${folder%/*}"
	work=$(mktemp -d "$folder.XXXXXX")
	trap 'rm -rf --one-file-system "$work"' EXIT
	chmod 755 "$work"
	mmdebstrap --quiet --variant=extract --architectures=amd64 \
		--include=pacemaker,pacemaker-cli-utils,corosync,resource-agents,psmisc bookworm "$work/root" >&2
	cp -a "$work"/root/{bin,lib,sbin} "$work/root/usr/"
	rm -rf "$work"/root/usr/share/{doc,locale,man}
	mv "$work/root/usr" "$folder"
fi
echo "$folder"
