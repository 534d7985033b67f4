#!/usr/bin/env bash
# Installs Go if this machine has none that will do, saying so first. From 1.21
# on, the go command fetches the release that go.mod names, so any of those will.
# With --no-install, it only says what is missing.
set -euo pipefail
cd "$(dirname "$0")/.."
PATH=$PWD/.tools:$PATH

oldest=21

new_enough() { [[ $1 =~ (go|golang-)1\.([0-9]+) ]] && ((BASH_REMATCH[2] >= oldest)); }

as_root() {
	if [[ $EUID == 0 ]]; then "$@"; else sudo "$@"; fi
}

if new_enough "$(GOTOOLCHAIN=local go version 2>/dev/null)"; then
	exit
fi
if [[ ${1:-} == --no-install ]]; then
	echo "This needs Go 1.$oldest or newer. Install it from https://go.dev/dl/, or run scripts/go.sh, which uses sudo." >&2
	exit 1
fi
package=
if command -v apt-get >/dev/null; then
	echo "Installing Go with apt-get, since this machine has none of 1.$oldest or newer"
	as_root apt-get update -qq
	package=$(apt-cache search --names-only '^golang-1\.[0-9]+-go$' | cut -d' ' -f1 | sort -V | tail -n 1)
fi
if ! new_enough "$package"; then
	echo "This needs Go 1.$oldest or newer, and apt offers none. Install it from https://go.dev/dl/, or on Debian 12 enable backports." >&2
	exit 1
fi
as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends ca-certificates "$package"
# The package puts nothing on the PATH. The Makefile looks in .tools first.
mkdir -p .tools
ln -sf "$(dpkg-query --listfiles "$package" | grep '/bin/go$')" .tools/go
