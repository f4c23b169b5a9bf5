# shellcheck shell=bash
# What people do on a host, at the default graces.

install_and_restart_services() {
    dpkg --install /later/*.deb >/dev/null
    await is_in_state nginx active
    systemctl reload nginx
    systemctl restart nginx ssh cron systemd-logind
    echo '* * * * * alice true' >/etc/cron.d/ordinary
    systemd-run --quiet --on-active 1 --on-unit-active 5 --timer-property AccuracySec=1 sh -c 'sleep 1 | cat'
}

# Types each argument into a login shell, and logs out.
type_at_a_prompt() {
    local line mark=/home/alice/line-done
    {
        for line in "$@"; do
            printf 'eval %q; : >%s\n' "$line" $mark
            # sudo swallows whatever is typed while it runs.
            await test -e $mark >&2
            rm $mark
        done
        echo exit
    } | log_in alice -tt >/dev/null
}

log_in_and_work() {
    local _
    for _ in 1 2 3 4 5 6; do log_in alice true; done
    log_in alice 'nohup worker 600 >log 2>&1 &'
    log_in alice 'nohup worker 600 >log 2>&1 & sleep 0.5; false' || true
    log_in alice 'tmux new-session -d; for n in 1 2 3 4 5 6; do tmux new-window; sleep 1; done'
    # The pager leaves its filter as a zombie for as long as it is open.
    log_in alice "tmux new-window 'LESSOPEN=\"| cat %s\" less /etc/services /etc/passwd'"
    type_at_a_prompt 'sudo systemctl restart cron' 'sudo -i true' 'nohup agent 600 &' 'worker 600 & disown'
    # One connection drops, and another outlasts a restart of sshd.
    (sleep 5 | timeout -s KILL 3 ssh -q -tt alice@localhost >/dev/null) || true
    sleep 600 | log_in alice -tt >/dev/null &
    sleep 2
    systemctl restart ssh
}

restart_a_unit_that_spares_its_jobs() {
    unit runner <<<$'KillMode=process\nExecStart=/bin/sh -c "worker 600 & exec sleep 600"'
    systemctl start runner
    await pgrep --uid 0 --exact worker
    systemctl restart runner
}

has_all_zombies() { [ "$(pgrep --count --exact zombies.py)" -gt 300 ]; }

stop_a_unit_full_of_zombies() {
    program zombies.py <<'END'
#!/usr/bin/python3
import os, time
for _ in range(300): os.fork() or os._exit(0)
time.sleep(600)
END
    systemd-run --quiet --unit zombies zombies.py
    await has_all_zombies
    systemctl stop zombies
}

an_ordinary_day_gives_no_warning() {
    reaper watch --json >/tmp/events &
    local watcher=$! habit
    for habit in install_and_restart_services restart_a_unit_that_spares_its_jobs \
        stop_a_unit_full_of_zombies log_in_and_work; do
        echo "next: ${habit//_/ }"
        $habit
    done
    # Whatever was left has outlasted the orphan grace by then.
    sleep 70
    kill $watcher
    reaper status --all
    reaper history
    reaper history --json | jq --exit-status 'all(.findings[]; .severity == "info")' || fail "there was a warning"
    jq --exit-status --slurp 'any(.event == "reparent") and all(.cause != "parent-failed" or .from.name != "sshd")' /tmp/events ||
        fail "a logout was a failed parent: $(grep parent-failed /tmp/events)"
    jq --exit-status --slurp 'all(.event != "reparent" or .to.pid != 0)' /tmp/events ||
        fail "the kernel adopted a process: $(grep --max-count 3 '"pid":0' /tmp/events)"
    expect_words "$(reaper status --all alice)" "alice ("

    local agent
    agent=$(pgrep --uid alice --exact agent)
    reaper clean "$agent" --yes && fail "an orphan was ended without --force"
    reaper clean "$agent" --yes --force
    expect_words "$(cat "$AUDIT_LOG")" '"workload":"alice/session-'
}
