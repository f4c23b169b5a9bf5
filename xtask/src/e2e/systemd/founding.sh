# shellcheck shell=bash
# The five founding incidents, each as a unit that repeats its work. $FIX goes before a command.

readonly INCIDENTS=(monitor agent gateway caller runner)

# incident NAME [LAUNCHER], with one round of its work, in Python, on stdin.
incident() {
    {
        cat <<'END'
#!/usr/bin/python3
import os, signal, subprocess, sys, time
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
def start(program, **how): return subprocess.Popen(os.environ.get('FIX', '').split() + [program], **how)
while True:
    print(file=open('/run/rounds.' + os.path.basename(__file__), 'a'), flush=True)
END
        sed 's/^/    /'
    } | program "$1.py"
    unit "$1" <<<"ExecStart=${2:-} $1.py
TasksMax=2000"
    systemctl start "$1"
}

plant_the_founding_incidents() {
    local as_pid_1="unshare --pid --fork --mount-proc \$INIT"
    # Like Chromium's, its helpers end as soon as it has gone.
    program browser <<<$'#!/bin/bash\nexec 3> >(exec cat) 4> >(exec cat)\nexec worker 600'
    incident monitor "$as_pid_1" <<<"probe = start('browser'); time.sleep(0.5); probe.kill(); probe.wait()"
    program tool.sh <<<$'#!/bin/sh\nsleep 0.2 &\nsleep 0.1'
    incident agent "$as_pid_1" <<<"start('tool.sh').wait(); time.sleep(0.5)"
    program daemon.sh <<<$'#!/bin/sh\nworker 600 &\nwait'
    incident gateway <<<"daemon = start('daemon.sh'); time.sleep(1); daemon.kill(); daemon.wait()"
    program build.sh <<<$'#!/bin/sh\nworker 600 &\nsleep 0.5; echo built'
    incident caller <<<"start('build.sh', stdout=subprocess.PIPE).communicate(); time.sleep(0.5)"
    program job.sh <<<$'#!/bin/sh\nsetsid worker 600 &\nsleep 600'
    incident runner <<<"job = start('job.sh', start_new_session=True); time.sleep(1); os.killpg(job.pid, 9); job.wait()"
}

# apply UNIT VARIABLE=WORDS
apply() {
    echo "Environment=\"$2\"" >>"/etc/systemd/system/$1.service"
    systemctl daemon-reload
    systemctl restart "$1"
}

the_founding_incidents_fire_and_lead_to_their_fixes() {
    plant_the_founding_incidents
    expect_words "$(follow_alert ReaperOrphanBlocksOthers caller.service "At fault: build.sh.")" "reaper run"
    expect_words "$(follow_alert ReaperAbandonedTrees gateway.service "At fault: gateway.py.")" "reaper run --service"
    expect_words "$(follow_alert ReaperAbandonedTrees runner.service "At fault: job.sh.")" "reaper run --service"
    expect_words "$(follow_alert ReaperReparentRateHigh monitor.service "browser > cat")" tini
    expect_words "$(follow_alert ReaperForkRefusalWithinADay monitor.service "At fault: monitor.py.")" tini
    expect_words "$(follow_alert ReaperZombiesGrowing monitor.service "At fault: monitor.py.")" tini
    expect_words "$(follow_alert ReaperZombiesGrowing agent.service "At fault: agent.py.")" tini
    apply monitor "INIT=tini --"
    apply agent "INIT=tini --"
    apply gateway "FIX=reaper run --service --"
    apply caller "FIX=reaper run --"
    apply runner "FIX=reaper run --service --"
}

has_done_rounds() { (($(wc --lines <"/run/rounds.$1.py") >= $2)); }

after_the_fixes_every_alert_stays_silent() {
    local name since
    await holds 'absent(ALERTS)'
    await is_silent
    since=$SECONDS
    rm /run/rounds.*
    # That takes longer than the longest hold of any rule.
    for name in "${INCIDENTS[@]}"; do await has_done_rounds "$name" 45 2>/dev/null; done
    holds "max_over_time(ALERTS[$((SECONDS - since))s])" && fail "an alert began again"
    systemctl stop "${INCIDENTS[@]}"
}
