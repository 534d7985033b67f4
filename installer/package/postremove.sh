#!/bin/sh
set -e

# purge_state spares the volumes that are still inside the state folder, and tidies a data folder that has none.
purge_state() {
	[ ! -L "$1" ] || rm "$1"
	[ ! -d "$1" ] || find "$1" -xdev -mindepth 1 ! -path "$1/containers" ! -path "$1/containers/*" -delete
	for name in volumes unnamed-volumes logs; do
		[ ! -L "$1/containers/$name" ] || rm "$1/containers/$name"
		rmdir "$1/containers/$name" "$1-data/$name" 2>/dev/null || true
	done
	rmdir "$1/containers" "$1" "$1-data" 2>/dev/null || true
	[ ! -d "$1/containers" ] || echo "$1/containers stays, since it holds data."
}

case "$1" in
purge)
	# A node that install.sh has taken over since is no longer the package's.
	[ ! -e /usr/local/bin/incumbentd ] || exit 0
	wants=/etc/systemd/system/multi-user.target.wants
	rm -rf --one-file-system /etc/incumbent $wants/incumbentd.service $wants/incumbent-watchdog.service
	purge_state /var/lib/incumbent
	;;
remove | 0) [ ! -d /run/systemd/system ] || systemctl daemon-reload ;;
esac
case "$1" in
purge | remove | 0) [ ! -d /var/lib/incumbent-data ] || echo "No data was deleted. Volumes are in /var/lib/incumbent-data, or in 'docker volume ls'." ;;
esac
