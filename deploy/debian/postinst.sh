#!/bin/sh
set -e
[ "$1" = configure ] || exit 0

say_why_it_failed() {
    echo "reaper did not start:"
    journalctl --sync || true
    journalctl --unit reaper.service --identifier reaper --priority err --since "@$1" --output cat |
        awk '!seen[$0]++ { print "  " $0 }'
    echo "Mend that, then run: systemctl reset-failed reaper; systemctl start reaper"
}

if command -v deb-systemd-helper >/dev/null; then
    # True on a first install too. An administrator's `systemctl disable` outlasts upgrades.
    if deb-systemd-helper --quiet was-enabled reaper.service; then
        deb-systemd-helper enable reaper.service
    fi
    if [ -d /run/systemd/system ]; then
        systemctl daemon-reload
        systemctl reset-failed reaper.service 2>/dev/null || true
        began=$(date +%s)
        # Its exit status hides a failed start.
        deb-systemd-invoke restart reaper.service || true
        case $(systemctl show --property ActiveState --value reaper.service) in
            activating | failed) say_why_it_failed "$began" >&2 ;;
        esac
    fi
fi
