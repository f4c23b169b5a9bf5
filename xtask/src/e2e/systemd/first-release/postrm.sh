#!/bin/sh
set -e
if [ "$1" = purge ] && command -v deb-systemd-helper >/dev/null; then
    deb-systemd-helper purge reaper.service
fi
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
fi
