# shellcheck shell=bash
# A host's alerts, with Debian's Prometheus and Alertmanager.

readonly SHIPPED=/usr/share/reaper

# in_the_manual N gives that block of code, of the section on alerts.
in_the_manual() {
    awk -v wanted="$1" '/^## / { is_it = /alert/ } is_it && /^```/ { fences++; next } fences == 2 * wanted - 1' \
        $SHIPPED/docs/hosts.md
}

delivered() { curl --silent --fail http://127.0.0.1:9093/api/v2/alerts; }

# has_alert JQ_CONDITION
has_alert() { delivered | jq --exit-status "any($1)"; }

is_silent() { ! has_alert true; }

# holds PROMQL
holds() {
    curl --silent --fail http://127.0.0.1:9090/api/v1/query --data-urlencode "query=$1" |
        jq --exit-status '.data.result | length > 0' >/dev/null
}

# follow_alert NAME SUBJECT WORDS prints what the alert's command does. WORDS are in its summary.
follow_alert() {
    local is_it=".labels.alertname == \"$1\" and (.annotations.summary | contains(\"$2\") and contains(\"$3\"))" alert printed
    await has_alert "$is_it" >&2
    alert=$(delivered | jq --raw-output "first(.[] | select($is_it)).annotations | .summary, .description")
    echo "$alert" >&2
    test -e "$SHIPPED/$(delivered | jq --raw-output "first(.[] | select($is_it)).annotations.runbook_url" | cut -d '#' -f 1)"
    printed=$(bash -c "${alert#*run as root on guest: }") || printed+=" (it failed)"
    echo "$printed" >&2
    echo "$printed" | tr -s ' \n' ' '
}

the_manual_leads_to_a_firing_alert() {
    install_reaper
    expect_words "$(in_the_manual 1 | bash -e)" "listens on 0.0.0.0:9847"
    in_the_manual 2 | sed 's/db1/guest/; s/_interval: .*/_interval: 1s/' >/etc/prometheus/prometheus.yml
    cp alertmanager.yaml /etc/prometheus/alertmanager.yml
    echo 'ARGS="--cluster.listen-address="' >/etc/default/prometheus-alertmanager
    systemctl start prometheus prometheus-alertmanager
    await holds 'up == 1'
    in_the_manual 3 | bash -e
    expect_words "$(follow_alert ReaperForksRefused drill.service "At fault: sh.")" drill.service " fix "

    # From here on, a minute of the rules takes two seconds.
    cp hasty.yaml $SHIPPED/alerts.yaml
    sed --in-place 's/_grace = .*/_grace = "2s"/' "$CONFIG"
    systemctl reload prometheus reaper
    await is_silent
}

thirty_leaking_logins_are_one_alert() {
    local _
    program check.sh <<<$'#!/bin/sh\nworker 600 </dev/null >/dev/null 2>&1 &\nwait'
    for _ in $(seq 30); do log_in bob 'timeout --foreground --signal KILL 0.2 check.sh' || true; done
    expect_words "$(follow_alert ReaperAbandonedTrees "bob has 30 " "At fault: ")" check.sh " fix "
    # Logins that come fast enough are a high rate of reparents too, while they last.
    await holds 'count(ALERTS) == 1'
    holds 'count by (alertname) (max_over_time(ALERTS{alertstate="firing", cgroup!~"/system.slice/.+"}[1h])) > 1' &&
        fail "one rule fired several alerts"
    pkill --uid bob --exact worker
    await is_silent
}

a_frozen_or_stopped_daemon_fails_the_doctor() {
    systemctl kill --signal STOP reaper
    expect_words "$(follow_alert ReaperDown guest "does not answer")" "it failed" "systemctl restart reaper"
    systemctl kill --signal CONT reaper
    reaper doctor --daemon
    systemctl stop reaper
    expect_words "$(reaper doctor || echo 'it failed')" "it failed" "systemctl start reaper"
    systemctl start reaper
    await is_silent
}
