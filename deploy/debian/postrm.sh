#!/bin/sh
set -e
if [ "$1" = purge ]; then
    rm -rf /var/lib/reaper /var/log/reaper
    if command -v deb-systemd-helper >/dev/null; then
        deb-systemd-helper purge reaper.service
    fi
fi
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
    systemctl reset-failed reaper.service 2>/dev/null || true
fi
