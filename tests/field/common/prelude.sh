# shellcheck shell=bash
# What every set-up's script starts with.
#
# Times are in paced seconds: 60 are one orphan grace, which takes $MINUTE real seconds. A day is
# 900 of them, from the first call of a helper that asks the time.
#
# `set -e` does not reach into a function that is given to a helper, so join its steps with &&.
set -Eeuo pipefail
trap 'broken "line $LINENO of ${BASH_SOURCE[0]##*/} failed: $BASH_COMMAND"' ERR

DAY=900
# How many clients come at once, for each half minute in turn.
TIDE=(1 1 2 3 4 4 3 2 1 1 0 0)
chores=()

# The runner reads /said.
proof() { echo "proof: $*" >>/said; }
broken() {
    echo "broken: $*" >>/said
    exit 1
}

# Time

# Paced seconds as whole real ones, for a program's own settings.
real() { echo $((($1 * MINUTE + 59) / 60)); }

pause() { sleep "$(($1 * MINUTE * 1000 / 60))e-3"; }

# Sets `now` to the time of day.
read_clock() {
    local dawn
    [ -s /run/dawn ] || echo "${EPOCHREALTIME/./}" >>/run/dawn
    read -r dawn </run/dawn
    now=$(((${EPOCHREALTIME/./} - dawn) * 60 / MINUTE / 1000000))
}

wait_until() {
    read_clock
    if ((now < $1)); then pause $(($1 - now)); fi
}

wait_until_evening() { wait_until $DAY; }

# Waiting for programs, in real time

await() {
    local deadline=$((SECONDS + 120))
    until "$@" >/dev/null 2>&1; do
        # The last try says why, in the log.
        ((SECONDS < deadline)) || "$@" || broken "gave up waiting for: $*"
        sleep 0.5
    done
}

is_listening() { ss -Hlntu "sport = :$1" | grep . >/dev/null; }
await_port() { await is_listening "$1"; }
await_socket() { await test -S "$1"; }

# Patterns are matched against whole command lines.
has_none() { ! pgrep -f "$1"; }
await_end() { await has_none "$1"; }

# at_least COUNT PATTERN: the proof that a pool has grown, or that a leak is one.
at_least() {
    local count
    count=$(pgrep -cf "$2" || true)
    ((count >= $1)) || broken "fewer than $1 of $2 run"
    proof "$count of $2 run"
}

has_zombies() {
    pgrep --runstates Z >/dev/null || broken "there is no zombie"
    proof "there are zombies"
}

# Work

get() { curl --silent --show-error --fail --max-time 30 --output /dev/null "$@"; }

# says TEXT COMMAND...
says() { [[ $("${@:2}") == *"$1"* ]]; }

# signal NAME PIDFILE
signal() { kill "-$1" "$(head -n 1 "$2")"; }

# A reload may cost a request, so one in ten may fail.
tally() {
    local good=$1 bad=$2
    shift 2
    ((good > 0 && good >= bad * 9)) || broken "too many failed: $*"
    proof "$good worked and $bad failed: $*"
}

# every SECONDS COMMAND...: until evening, and first at once.
every() {
    local period=$1 good=0 bad=0 now
    shift
    read_clock
    while ((now < DAY)); do
        if "$@"; then ((++good)); else ((++bad)); fi
        ((good > 0 || bad < 3)) || break
        wait_until $((now + period < DAY ? now + period : DAY))
        read_clock
    done
    tally $good $bad "$@"
}

# traffic COMMAND...: brief clients until evening, whose number rises and falls.
traffic() {
    local good=0 bad=0 now client clients
    read_clock
    while ((now < DAY && (good > 0 || bad < 3))); do
        clients=()
        while ((${#clients[@]} < TIDE[now / 30 % ${#TIDE[@]}])); do
            { "$@" >/dev/null || exit; } &
            clients+=($!)
        done
        for client in "${clients[@]}"; do
            if wait "$client"; then ((++good)); else ((++bad)); fi
        done
        pause 15
        read_clock
    done
    tally $good $bad "$@"
}

# swell URL: back-to-back requests until evening, from more clients each minute, and at last fewer.
swell() {
    local clients report
    read_clock
    for clients in 2 4 6 8 10 12 14 16 18 20 22 24 26 12 4; do
        report=$(ab -q -l -r -t "$MINUTE" -c $clients "$1")
        [[ $report =~ Complete\ requests:\ +[1-9] && $report != *Non-2xx* ]] || broken "$1 failed"
    done
    proof "$1 was served"
}

# crowd MODULE CONNECT REQUEST: lasting clients until evening, in Python. See crowd.py.
crowd() {
    read_clock
    python3 /app/crowd.py "$@"
    proof "a crowd was served: $2"
}

# beside COMMAND...: in the background. It must have succeeded by the end of the script.
beside() {
    "$@" &
    chores+=($!)
}

three_times() {
    local time
    for time in 200 440 680; do
        wait_until $time
        "$@"
    done
}

# now_and_then COMMAND...: for reloads and the like.
now_and_then() { beside three_times "$@"; }

# Programs that several set-ups need

start_sshd() {
    mkdir -p /run/sshd ~/.ssh
    ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/id_ed25519
    cp ~/.ssh/id_ed25519.pub ~/.ssh/authorized_keys
    printf '%s\n' 'StrictHostKeyChecking no' 'LogLevel error' 'BatchMode yes' \
        'KexAlgorithms curve25519-sha256' >~/.ssh/config
    /usr/sbin/sshd
    await_port 22
}

# start_cron LINE...: with a clock that keeps pace.
start_cron() {
    rm -f /etc/cron.d/*
    printf '%s\n' 'MAILTO=""' "$@" >/etc/crontab
    LD_PRELOAD=$(echo /usr/lib/*/faketime/libfaketime.so.1) FAKETIME="+0 x$((6000 / MINUTE))e-2" cron
}

as_postgres() { setpriv --reuid postgres --regid postgres --init-groups "$@"; }

make_database() {
    export PGDATA=/srv/data PGHOST=127.0.0.1 PGUSER=postgres
    install -d -o postgres -g postgres /srv/data /run/postgresql
    as_postgres initdb --auth trust --no-sync >/dev/null
}

# The runner adds this to each script. Whatever a stop has left behind then outlasts its grace.
finish() {
    local chore
    for chore in "${chores[@]}"; do wait "$chore"; done
    wait_until_evening
    pause 80
    echo finished >>/said
    trap 'exit 0' TERM
    sleep infinity &
    wait
}
