//! Each leak runs beside a copy that has followed reaper's advice, and only the first is found.

use std::fs;

use reaper_tests::{Daemon, Lab, Workload, needs, wait_until};
use serde_json::{Value, json};

type Files<'a> = &'a [(&'a str, &'a str)];

/// Makes a clock run 200 times as fast, so that cron starts a job every 0.3 s.
pub const CRON: &str = "mount -t tmpfs tmpfs /etc/cron.d; mount -t tmpfs tmpfs /var/spool/cron
    mount --bind /dev/null /etc/crontab; mount -t tmpfs tmpfs /dev/shm
    printf 'HOME=%s\\nPATH=%s\\n* * * * * root %s\\n' $PWD $PATH \"$(cat line)\" >/etc/cron.d/job
    exec faketime -f '+0 x200' cron -f";

/// Starts sshd on the container's own loopback. `connect` then takes ssh's further arguments.
pub const SSHD: Files<'_> = &[
    (
        "start-sshd",
        "ssh-keygen -qN '' -t ed25519 -f key; mkdir /run/sshd
        /usr/sbin/sshd -D -f /dev/null -h $PWD/key -o AuthorizedKeysFile=$PWD/key.pub \
            -o StrictModes=no -o ListenAddress=127.0.0.1 -o PrintLastLog=no &
        until connect true; do sleep 0.1; done",
    ),
    (
        "connect",
        "exec ssh -q -F /dev/null -i key -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null 127.0.0.1 \"$@\"",
    ),
];

struct Trial {
    _daemon: Daemon,
    leaking: Workload,
    mended: Workload,
    lab: Lab,
}

impl Trial {
    /// `mends` replace files of the same name. Whoever does the work appends a line to `rounds`.
    fn start(entrypoint: &str, files: Files<'_>, mends: Files<'_>) -> Self {
        let lab = Lab::default();
        let _daemon = lab.daemon_with(&["--zombie-grace", "3s", "--orphan-grace", "1s"]);
        let is_kept = |(name, _): &&(&str, &str)| mends.iter().all(|(mended, _)| mended != name);
        let mended: Vec<_> = files.iter().filter(is_kept).chain(mends).copied().collect();
        let [leaking, mended] = [files, &mended].map(|files| lab.image(entrypoint, files));
        Self { _daemon, leaking, mended, lab }
    }

    /// Waits for the finding, and for the mended copy to have done as many rounds without one.
    #[track_caller]
    fn expect(&self, mut pattern: Value) -> Value {
        pattern["cgroup"] = self.leaking.path().into();
        let found = self.lab.expect_finding(pattern);
        let rounds = |workload| {
            fs::read_to_string(self.lab.file_of(workload, "rounds"))
                .map_or(0, |it| it.lines().count())
        };
        let enough = rounds(&self.leaking).max(1);
        wait_until("the mended copy to catch up", || rounds(&self.mended) >= enough);
        // By the time that this is found, whatever the copy has left is past its grace.
        let control = self.lab.under_tini("control", reaper_tests::ABANDON_A_SLEEP);
        self.lab.finding_in(&control, "abandoned");
        for finding in self.lab.findings() {
            assert_ne!(finding["cgroup"], self.mended.path(), "{finding:#}");
            let is_expected = finding["kind"] == found["kind"] || finding["kind"] == "pid-pressure";
            assert!(is_expected || finding["cgroup"] == control.path(), "{finding:#}");
        }
        found
    }
}

#[test]
fn a_server_ends_the_child_of_each_viewer() {
    needs!("python3", "tini");
    let serve = |end| {
        format!(
            "while True:\n  child = sp.Popen(['ffmpeg', '9000']); time.sleep(0.4); {end}\n  \
             print(file=open('rounds', 'a'))"
        )
    };
    let files = [("stream.py", &*serve("pass")), ("ffmpeg", "")];
    let found = Trial::start(
        "tini -- stream.py",
        &files,
        &[("stream.py", &serve("child.kill(); child.wait()"))],
    )
    .expect(
        json!({"kind": "piling-up", "summary": "~keeps growing", "at_fault": {"name": "stream.py"},
                       "fix": "~end each ffmpeg"}),
    );
    assert!(found["memory_bytes"].as_u64() > Some(0));
}

#[test]
fn a_cron_job_gets_a_lock_and_a_timeout() {
    needs!("cron", "faketime", "flock", "tini");
    let line = |command| format!("echo >>rounds; {command}");
    let files = [("start", CRON), ("./line", &line("notify 9000")), ("notify", "")];
    Trial::start(
        "tini -- start",
        &files,
        &[("./line", &line("flock -n lock timeout 2 notify 9000"))],
    )
    .expect(json!({"kind": "piling-up", "culprit": {"name": "notify"},
                       "fix": "~a lock and a timeout", "summary": "~keeps growing"}));
}

#[test]
fn a_tool_that_cron_runs_ends_its_daemon() {
    needs!("cron", "faketime", "tini");
    let files = [
        ("start", CRON),
        ("./line", "backup"),
        ("backup", "echo >>rounds; setsid bus 9000 >/dev/null 2>&1 &"),
        ("bus", ""),
    ];
    let mended = "echo >>rounds; setsid bus 9000 >/dev/null 2>&1 & kill -9 $!; wait";
    Trial::start("tini -- start", &files, &[("backup", mended)]).expect(
        json!({"kind": "multiplying", "summary": "~keeps growing", "culprit": {"name": "backup"},
                       "fix": "~have backup end bus"}),
    );
}

#[test]
fn a_health_check_gets_a_timeout() {
    needs!("tini", "timeout");
    let trial = Trial::start("tini -- sleep 9000", &[("check", "")], &[]);
    let mut probes = Vec::new();
    for workload in [&trial.leaking, &trial.mended] {
        workload.process("sleep");
    }
    let probe = |workload, bound| {
        let folder = trial.lab.file_of(workload, "");
        let script = format!("cd {}; echo >>rounds; exec {bound} ./check 9000", folder.display());
        trial.lab.enter(workload, &["sh", "-c", &script])
    };
    for _ in 0..8 {
        probes.push(probe(&trial.leaking, ""));
        // Its timeout stands for the kubelet's period too.
        probe(&trial.mended, "timeout 0.3").wait().unwrap();
    }
    trial.expect(
        json!({"kind": "piling-up", "culprit": {"name": "check"}, "origins": [{"entered": true}],
                        "fix": "~a timeout of its own"}),
    );
    for mut probe in probes {
        probe.kill().unwrap();
        probe.wait().unwrap();
    }
}

#[test]
fn a_scheduled_script_quits_its_driver() {
    needs!("chromedriver", "python3", "tini");
    let scrape = |end| {
        format!(
            "driver = sp.Popen(['chromedriver', f'--port={{20000 + os.getpid()}}'], stdout=sp.PIPE, stderr=sp.DEVNULL)\n\
             while b'successfully' not in driver.stdout.readline(): pass\n{end}"
        )
    };
    let scheduler = "for _ in range(6): sp.run(['scrape.py']); print(file=open('rounds', 'a')); time.sleep(0.3)\nsignal.pause()";
    let files = [("scheduler.py", scheduler), ("scrape.py", &scrape(""))];
    let found = Trial::start("tini -- scheduler.py", &files, &[("scrape.py", &scrape("driver.kill(); driver.wait()"))])
        .expect(json!({"kind": "multiplying", "count": 6, "culprit": {"name": "scrape.py"},
                       "fix": "~have scrape.py end chromedriver", "details": [{"label": "listens on"}]}));
    assert_eq!(found["ports"].as_array().unwrap().len(), 6);
}

fn supervised(command: &str) -> String {
    format!(
        "[supervisord]\nnodaemon=true\nuser=root\n[program:app]\ncommand={command}\nautorestart=true\n"
    )
}

#[test]
fn a_daemon_runs_in_the_foreground_under_supervisord() {
    needs!("supervisord");
    let files = [
        ("./conf", &*supervised("agent")),
        ("agent", "echo 1 >rounds; setsid -f agentd 9000 >/dev/null 2>&1"),
        ("agentd", ""),
    ];
    Trial::start("supervisord -c conf", &files, &[("agent", "echo 1 >rounds; exec agentd 9000")])
        .expect(
            json!({"kind": "multiplying", "severity": "warning", "at_fault": {"name": "agent"},
                       "fix": "~in the foreground under supervisord"}),
        );
}

#[test]
fn a_supervised_server_is_restarted_instead_of_upgraded_live() {
    needs!("gunicorn", "supervisord", "tini");
    let upgrade = "kill -USR2 $old; until [ -s pid.2 ]; do sleep 0.1; done; kill $old";
    let files = [
        ("./conf", &*supervised("gunicorn -b 127.0.0.1:8000 -p pid --access-logfile log app:app")),
        ("./app.py", "open('up', 'w')\ndef app(*_): pass"),
        (
            "start",
            "supervisord -c conf & until [ -e up ]; do sleep 0.1; done; old=$(cat pid); . ./deploy; echo >rounds; wait",
        ),
        ("./deploy", upgrade),
    ];
    Trial::start("tini -- start", &files, &[("./deploy", "kill $old")])
        .expect(json!({"kind": "abandoned", "severity": "warning", "ports": [8000],
                       "summary": "~port 8000", "fix": "~restart it through supervisord"}));
}

/// runsv stops the service, and stays.
const RUNIT: &str =
    "runsv . & until [ -e up ]; do sleep 0.1; done; sv -w 30 down ./; echo >rounds; wait";

#[test]
fn a_runit_script_drops_its_pipe() {
    needs!("runsv", "tini");
    let files = [
        ("start", RUNIT),
        ("run", "exec serve 2>&1 | tee -a carbon.log"),
        ("serve", ": >up; exec carbon 9000"),
        ("carbon", ""),
    ];
    Trial::start("tini -- start", &files, &[("run", "exec serve >>carbon.log 2>&1")])
        .expect(json!({"kind": "abandoned", "culprit": {"name": "run"}, "fix": "~drop the pipe"}));
}

#[test]
fn a_wrapper_execs_its_one_command_or_passes_the_signal_on_to_several() {
    needs!("runsv", "tini");
    let both = "carbon 9000 & a=$!; serve & b=$!";
    for (leaking, mended, fix) in [
        ("serve; :", "exec serve", "~exec its command"),
        (
            &format!("{both}; wait"),
            &format!("trap 'kill $a $b' TERM; {both}; wait; wait"),
            "~pass the signal on",
        ),
    ] {
        let files = [
            ("start", RUNIT),
            ("run", leaking),
            ("serve", ": >up; exec carbon 9000"),
            ("carbon", ""),
        ];
        Trial::start("tini -- start", &files, &[("run", mended)])
            .expect(json!({"kind": "abandoned", "at_fault": {"name": "run"}, "fix": fix}));
    }
}

#[test]
fn a_caller_kills_the_whole_group() {
    needs!("python3", "tini");
    let render = |kill| {
        format!(
            "top = sp.Popen(['browser'], start_new_session=True)\n\
             while not os.path.exists('up'): time.sleep(0.05)\n\
             {kill}(top.pid, 9); top.wait(); print(file=open('rounds', 'a')); signal.pause()"
        )
    };
    let files = [
        ("render.py", &*render("os.kill")),
        ("browser", "renderer 9000 & : >up; wait"),
        ("renderer", ""),
    ];
    Trial::start("tini -- render.py", &files, &[("render.py", &render("os.killpg"))])
        .expect(json!({"kind": "abandoned", "culprit": {"name": "browser"}, "at_fault": {"name": "render.py"},
                       "fix": "~kill the process group of browser"}));
}

#[test]
fn a_script_whose_browser_has_its_own_session_sets_a_death_signal_or_gets_a_wrapper() {
    needs!("python3", "tini", "timeout");
    let scrape = |start| {
        format!(
            "sp.Popen([{start}'browser', '9000'], start_new_session=True); open('up', 'w'); signal.pause()"
        )
    };
    let start = |wrapper| {
        format!(
            "timeout -s KILL 9000 {wrapper} scrape.py & until [ -e up ]; do sleep 0.1; done; kill -ALRM $!; wait; echo >rounds; exec sleep 9000"
        )
    };
    let files = [("start", &*start("")), ("scrape.py", &scrape("")), ("browser", "")];
    let with_signal =
        scrape("'setpriv', '--pdeathsig', 'KILL', ").replace("; open(", "; time.sleep(1); open(");
    for mend in [("scrape.py", &*with_signal), ("start", &start("../reaper run --"))] {
        let trial = Trial::start("tini -- start", &files, &[mend]);
        let found = trial.expect(json!({"kind": "abandoned", "at_fault": {"name": "scrape.py"}, "fix": "~a session of its own"}));
        assert!(!found["fix"].to_string().contains("group"));
    }
}

#[test]
fn an_ssh_command_gets_a_terminal() {
    needs!("/usr/sbin/sshd", "ssh", "tini");
    let start = |flag| {
        format!(
            "start-sshd; connect {flag} \": >$PWD/up; exec $PWD/follow 9000\" </dev/null &
            until [ -e up ]; do sleep 0.1; done; kill -9 $!; wait $!; echo >rounds; exec sleep 9000"
        )
    };
    let leaking = start("");
    let files = [SSHD, &[("start", &leaking), ("follow", "")]].concat();
    Trial::start("tini -- start", &files, &[("start", &start("-tt"))])
        .expect(json!({"kind": "abandoned", "at_fault": {"name": "follow"}, "fix": "~ssh -tt"}));
}

#[test]
fn a_launcher_restores_the_signal_mask() {
    needs!("python3", "tini");
    let launch = |mask| {
        format!(
            "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])\n\
             sp.run(['service.py'], preexec_fn=lambda: signal.pthread_sigmask(signal.{mask}, [signal.SIGCHLD]))"
        )
    };
    let service = "signal.signal(signal.SIGCHLD, lambda *_: os.wait())\n\
                   os.posix_spawn('/bin/true', ['true'], {}); print(file=open('rounds', 'a'))\n\
                   while True: signal.pause()";
    let files = [("launcher.py", &*launch("SIG_BLOCK")), ("service.py", service)];
    Trial::start("tini -- launcher.py", &files, &[("launcher.py", &launch("SIG_UNBLOCK"))])
        .expect(json!({"kind": "unreaped-children", "culprit": {"name": "service.py"},
                       "at_fault": {"name": "launcher.py"}, "fix": "~restore the signal mask"}));
}

#[test]
fn flock_closes_its_descriptor_and_clean_frees_the_lock() {
    needs!("flock", "tini");
    let start =
        |flag| format!("for n in 1 2; do flock {flag} lock build; done; : >done; exec sleep 9000");
    let files = [
        ("start", &*start("")),
        ("build", "echo >>rounds; setsid -f agentd 9000 >/dev/null 2>&1"),
        ("agentd", ""),
    ];
    let trial = Trial::start("tini -- start", &files, &[("start", &start("--close"))]);
    let found = trial.expect(
        json!({"kind": "lock-held", "culprit": {"name": "agentd"}, "at_fault": {"name": "build"},
                                    "waiter": {"name": "flock"}, "fix": "~flock --close"}),
    );
    assert_eq!(trial.lab.clean(found["id"].as_str().unwrap(), &["--yes"])["result"], "done");
    wait_until("the next job", || trial.lab.file_of(&trial.leaking, "done").exists());
}

#[test]
fn a_runtime_that_is_pid_1_gets_an_init() {
    needs!("python3", "tini");
    let runtime = "import os, signal\nos.system('setsid -f true'); print(file=open('rounds', 'a')); signal.pause()";
    let files = [("start", "exec python3 containerd"), ("./containerd", runtime)];
    Trial::start("start", &files, &[("start", "exec tini -- python3 containerd")])
        .expect(json!({"kind": "unreaped-orphans", "culprit": {"name": "containerd"}, "fix": "~run under an init"}));
}

#[test]
fn a_script_redirects_its_background_job_and_a_parent_waits() {
    needs!("python3", "tini");
    let runner = "sp.run(['job'], stdout=sp.PIPE); signal.pause()";
    let files = [("runner.py", runner), ("job", "echo >rounds; server 9000 &"), ("server", "")];
    Trial::start("tini -- runner.py", &files, &[("job", "echo >rounds; server 9000 >log 2>&1 &")])
        .expect(json!({"kind": "output-held", "at_fault": {"name": "job"}, "fix": "~redirect its output"}));

    let pool = |wait| {
        format!(
            "for _ in range(3):\n  if os.fork() == 0: os.fork() or os._exit(0); {wait}; signal.pause()\nprint(file=open('rounds', 'a')); signal.pause()"
        )
    };
    Trial::start(
        "tini -- pool.py",
        &[("pool.py", &pool("pass"))],
        &[("pool.py", &pool("os.wait()"))],
    )
    .expect(json!({"kind": "unreaped-children", "count": 3, "summary": "~2 more of that name"}));
}

#[test]
fn a_script_that_fails_ends_its_children() {
    needs!("tini");
    let files = [
        ("start", "job; echo >rounds; exec sleep 9000"),
        ("job", "server 9000 & exit 1"),
        ("server", ""),
    ];
    Trial::start(
        "tini -- start",
        &files,
        &[("job", "trap 'kill -9 $!' EXIT; server 9000 & exit 1")],
    )
    .expect(json!({"kind": "abandoned", "fix": "~have job end its children when it fails"}));
}
