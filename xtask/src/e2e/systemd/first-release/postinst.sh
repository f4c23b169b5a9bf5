#!/bin/sh
set -e
[ "$1" = configure ] || exit 0
if command -v deb-systemd-helper >/dev/null; then
    # True on a first install too. An administrator's `systemctl disable` outlasts upgrades.
    if deb-systemd-helper --quiet was-enabled reaper.service; then
        deb-systemd-helper enable reaper.service
    fi
    if [ -d /run/systemd/system ]; then
        systemctl daemon-reload
        deb-systemd-invoke restart reaper.service || echo "reaper did not start; run: reaper doctor" >&2
    fi
fi
