# shellcheck shell=bash
# Leaks that a host really has, at short graces.

plant_a_hanging_cron_job() {
    program backup.sh <<<$'#!/bin/sh\n/usr/local/bin/worker 600'
    echo '* * * * * bob /usr/local/bin/backup.sh' >/etc/cron.d/backup
    mkdir -p /etc/systemd/system/cron.service.d
    printf '[Service]\nEnvironment=LD_PRELOAD=%s "FAKETIME=+0 x30"\n' \
        "$(echo /usr/lib/*/faketime/libfaketime.so.1)" >/etc/systemd/system/cron.service.d/fast.conf
    systemctl daemon-reload
    systemctl restart cron
}

plant_units_that_reach_their_limits() {
    local name
    for name in importer.py exporter.py; do
        program $name <<'END'
#!/usr/bin/python3
import subprocess, time
while True:
    try: subprocess.Popen(['worker', '600'])
    except OSError: pass
    time.sleep(0.7)
END
    done
    useradd --system dave
    unit importer <<<$'User=dave\nLimitNPROC=30\nExecStart=importer.py'
    unit exporter <<<$'TasksMax=30\nExecStart=exporter.py'
    systemctl start importer exporter
}

fill_a_user_slice() {
    local _
    echo 'setsid -f agent 600 </dev/null >/dev/null 2>&1' >/home/carol/.bashrc
    systemctl set-property "user-$(id -u carol).slice" TasksMax=20
    for _ in $(seq 20); do timeout 30 ssh -q -o BatchMode=yes carol@localhost true 2>/dev/null || break; done
}

planted_leaks_name_program_unit_and_user() {
    sed --in-place 's/_grace = .*/_grace = "2s"/' "$CONFIG"
    systemctl reload reaper
    plant_a_hanging_cron_job
    plant_units_that_reach_their_limits
    fill_a_user_slice
    await has_finding '.kind == "pid-pressure" and .user == "carol" and .severity == "critical"
        and (.workload | startswith("carol/")) and (.at_fault.name + .summary + .fix | contains("agent"))
        and (.details | tostring | contains("TasksMax= of user-"))'
    await has_finding '.kind == "piling-up" and .workload == "cron.service" and .user == "bob"
        and .at_fault.name == "backup.sh" and .severity != "info"'
    await has_finding '.kind == "pid-pressure" and .workload == "importer.service" and .user == "dave"
        and .at_fault.name == "importer.py" and (.details | tostring | contains("LimitNPROC="))'
    await has_finding '.kind == "pid-pressure" and .workload == "exporter.service"
        and .at_fault.name == "exporter.py" and (.details | tostring | contains("TasksMax= of exporter.service"))'
    reaper status
    reaper status bob --json | jq --exit-status '[.findings[].workload] | unique == ["cron.service"]'
    reaper status "user-$(id -u carol).slice" --json | jq --exit-status '[.workloads[].user] | unique == ["carol"]'
}
