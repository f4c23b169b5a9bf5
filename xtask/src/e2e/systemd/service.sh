# shellcheck shell=bash
# `reaper run --service` under a unit.

a_notify_service_runs_under_reaper_run() {
    program server.py <<'END'
#!/usr/bin/python3
import os, signal, socket, subprocess, time
def notify(text):
    address = os.environ['NOTIFY_SOCKET'].replace('@', '\0', 1)
    socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(text.encode(), address)
def note(text): print(text, file=open('/tmp/server.log', 'a'))
def drain(*_):
    note('stop'); time.sleep(6); note('drained')
    signal.signal(signal.SIGTERM, signal.SIG_DFL); signal.raise_signal(signal.SIGTERM)
signal.signal(signal.SIGHUP, lambda *_: note('reload'))
signal.signal(signal.SIGTERM, drain)
subprocess.run('setsid -f env --ignore-signal=TERM worker 601', shell=True)
assert os.environ['WATCHDOG_PID'] == str(os.getpid())
notify('READY=1\nSTATUS=serving')
while True: notify('WATCHDOG=1'); time.sleep(1)
END
    local mode
    for mode in control-group process; do
        rm -f /tmp/server.log
        unit server <<END
Type=notify
KillMode=$mode
WatchdogSec=30
ExecStart=reaper run --service -- server.py
ExecReload=kill -HUP \$MAINPID
END
        systemctl start server
        expect_words "$(systemctl show server)" StatusText=serving
        systemctl reload server
        await grep -s reload /tmp/server.log
        # An ordinary run would end the command 3 s after SIGHUP.
        sleep 4
        is_in_state server active
        systemctl stop server
        expect_words "$(systemctl show server)" ActiveState=inactive Result=success
        [ "$(xargs </tmp/server.log)" = "reload stop drained" ] || fail "the server noted: $(cat /tmp/server.log)"
        pgrep --list-full --full 'worker 60[1]|server.p[y]' && fail "something is left"
    done
    true
}
