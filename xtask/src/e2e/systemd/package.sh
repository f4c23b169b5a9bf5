# shellcheck shell=bash
# Installing, starting, reloading, upgrading and purging.

readonly CONFIG=/etc/reaper/reaper.toml AUDIT_LOG=/var/log/reaper/audit.jsonl

# The first release's layout, unit, scripts and configuration, around today's binary.
pack_first_release() {
    local script root=/tmp/first
    dpkg-deb --extract reaper.deb /tmp/today
    install -D /tmp/today/usr/bin/reaper $root/usr/bin/reaper
    install -D --mode 644 first-release/reaper.service $root/lib/systemd/system/reaper.service
    install -D --mode 644 first-release/reaper.toml $root$CONFIG
    for script in postinst prerm postrm; do install -D first-release/$script.sh $root/DEBIAN/$script; done
    echo $CONFIG >$root/DEBIAN/conffiles
    dpkg-deb --field reaper.deb | sed 's/^Version:.*/Version: 0.1.0/' >$root/DEBIAN/control
    dpkg-deb -Znone --build $root /tmp/first.deb
}

an_upgrade_from_the_first_release_keeps_its_files() {
    pack_first_release
    dpkg --install /tmp/first.deb
    await test -S /run/reaper/reaper.sock
    printf '[[ignore]]\nname = "sccache"\n' >>$CONFIG
    cp $CONFIG /tmp/before.toml
    cp audit.jsonl $AUDIT_LOG

    install_reaper
    expect_words "$(systemctl show reaper)" Type=notify ActiveState=active UnitFileState=enabled
    cmp $CONFIG /tmp/before.toml
    cmp $AUDIT_LOG audit.jsonl
    dpkg --verify reaper | grep -v $CONFIG && fail "the upgrade has lost files"
    logrotate --force /etc/logrotate.d/reaper
    test -e $AUDIT_LOG.1
    expect_words "$(reaper explain "$(jq --raw-output .id audit.jsonl | tail -n 1)")" "reaper"
    a_purge_removes_state_and_logs
}

expect_failed_start() {
    expect_words "$(install_reaper 2>&1)" "reaper did not start" "$1"
    await is_in_state reaper failed
    expect_words "$(systemctl --failed)" reaper.service
    expect_words "$(reaper doctor && echo passed)" "$1" "reaper.service has failed"
    reaper doctor >/dev/null && fail "doctor finds nothing wrong"
    true
}

a_failed_start_is_plain_to_see() {
    systemd-run --quiet --unit squatter python3 -m http.server --bind 127.0.0.1 9847
    await bash -c 'exec 2>/dev/null </dev/tcp/127.0.0.1/9847'
    expect_failed_start "cannot listen on 127.0.0.1:9847"
    systemctl stop squatter

    cp $CONFIG /tmp/good.toml
    echo 'orphan_grase = "1h"' >>$CONFIG
    expect_failed_start "unknown field"
    cp /tmp/good.toml $CONFIG
    install_reaper
    # Type=notify has waited for this.
    reaper status --json | jq --exit-status '.source == "daemon"'
}

a_reload_fails_if_the_file_is_bad() {
    sed --in-place 's/^# \(\[\|[a-z]* = \)/\1/; s/^mode = "off"/mode = "dry-run"/' $CONFIG
    systemctl reload reaper
    reaper status --json | jq --exit-status '.daemon | .mode == "dry-run" and .rules == 1'
    echo '[nonsense' >>$CONFIG
    systemctl reload reaper && fail "a bad file was reloaded"
    is_in_state reaper active
    await bash -c 'journalctl --unit reaper --priority err --output cat | grep "^keeping the old configuration"'
    journalctl --unit reaper --priority warning --output cat | grep "ready:" && fail "news has a high priority"
    cp /tmp/good.toml $CONFIG
    systemctl reload reaper
}

pile_ups() {
    reaper status --json | jq '[.findings[] | select(.kind == "piling-up") | {id, since, evidence, at_fault}] | sort'
}

are_pile_ups() { [ "$(pile_ups)" = "$1" ]; }

an_upgrade_keeps_the_open_findings() {
    local before
    before=$(pile_ups)
    expect_words "$before" witnessed
    install_reaper
    await are_pile_ups "$before"
}

a_purge_removes_state_and_logs() {
    local path
    await test -e /var/lib/reaper/checkpoint
    dpkg --purge reaper
    is_in_state reaper inactive
    for path in /var/{lib,log}/reaper /run/reaper /etc/reaper /etc/logrotate.d/reaper /etc/systemd/system/*.wants/reaper.service; do
        if [ -e "$path" ] || [ -L "$path" ]; then fail "$path is left"; fi
    done
}
