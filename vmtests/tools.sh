#!/usr/bin/env bash
# Packs Debian 12's rpm and make, which one test adds to its guest, unless the
# cache has them from this very script. Prints the archive's path. Needs root.
set -euo pipefail

archive=${INCUMBENT_VM_CACHE:-/var/cache/incumbent-vm}/tools-$(sha256sum <"$0" | cut -c1-12).tar
if [[ ! -e $archive ]]; then
	mkdir -p "${archive%/*}"
	work=$(mktemp -d "$archive.XXXXXX")
	trap 'rm -rf --one-file-system "$work"' EXIT
	chmod 755 "$work"
	mmdebstrap --quiet --variant=extract --architectures=amd64 --include=rpm,make bookworm "$work/root" >&2
	(cd "$work/root" && tar -cf ../tools.tar --exclude={libperl,libicu}'*' usr/bin/{rpm,make} usr/lib/rpm {,usr/}lib/x86_64-linux-gnu/lib*.so.*)
	mv "$work/tools.tar" "$archive"
fi
echo "$archive"
