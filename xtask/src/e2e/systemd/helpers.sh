# shellcheck shell=bash
# What the steps of the scenario share.

readonly PATIENCE=120

fail() {
    echo "FAILED: $*"
    reaper status --all || true
    curl --silent http://127.0.0.1:9090/api/v1/alerts | jq --compact-output ".data.alerts[]" || true
    journalctl --unit reaper --lines 25 --output cat || true
    exit 1
}

await() {
    local deadline=$((SECONDS + PATIENCE))
    until "$@" >/dev/null; do
        ((SECONDS < deadline)) || fail "gave up waiting for: $*"
        sleep 0.5
    done
}

# expect_words TEXT WORDS...
expect_words() {
    local words
    for words in "${@:2}"; do [[ $1 == *"$words"* ]] || fail "there is no '$words' in: $1"; done
}

is_in_state() { [ "$(systemctl show --property ActiveState --value "$1")" = "$2" ]; }

# has_finding JQ_CONDITION
has_finding() { reaper status --json | jq --exit-status "any(.findings[]; $1)"; }

# program NAME, with its text on stdin.
program() {
    cat >"/usr/local/bin/$1"
    chmod +x "/usr/local/bin/$1"
}

# unit NAME, with its [Service] lines on stdin.
unit() {
    { echo '[Service]' && cat; } >"/etc/systemd/system/$1.service"
    systemctl daemon-reload
}

# log_in USER [OPTIONS] [COMMAND]
log_in() { ssh -q -o StrictHostKeyChecking=no -o BatchMode=yes "$1@localhost" "${@:2}"; }

install_reaper() { dpkg --force-confold --install /scenario/reaper.deb; }

set_up_guest() {
    local user
    export REAPER_CGROUP=/sys/fs/cgroup
    if [ -d $REAPER_CGROUP/unified ]; then REAPER_CGROUP+=/unified; fi
    mkdir -p /etc/systemd/system/reaper.service.d
    printf '[Service]\nEnvironment=REAPER_CGROUP=%s\n' "$REAPER_CGROUP" >/etc/systemd/system/reaper.service.d/scope.conf
    ssh-keygen -q -t ed25519 -N '' -f /root/.ssh/id_ed25519
    for user in alice bob carol; do
        useradd --create-home --shell /bin/bash --password '*' $user
        install -D --owner $user --mode 600 /root/.ssh/id_ed25519.pub /home/$user/.ssh/authorized_keys
    done
    echo 'alice ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/alice
    ln -s /bin/sleep /usr/local/bin/worker
    ln -s /bin/sleep /usr/local/bin/agent
}
