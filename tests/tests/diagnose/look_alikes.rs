//! Live processes that look like leaks. None gets a warning, or a signal from a rule that names it.

use reaper_tests::{EVERY_KIND, Lab, Workload, needs, wait_until};
use serde_json::{Value, json};

use crate::advice::SSHD;

const LISTEN: &str =
    "s = socket.create_server(('127.0.0.1', 8000)); open('up', 'w'); signal.pause()";
const POSTGRES: &str = r#"bin=$(ls -d /usr/lib/postgresql/*/bin | tail -1); as='setpriv --reuid 65534 --clear-groups'
    mount -t tmpfs tmpfs /dev/shm; $as $bin/initdb -N -U test data >/dev/null
    $as $bin/postgres -D data -k '' -c shared_memory_type=mmap &
    until $bin/pg_isready -qh 127.0.0.1; do sleep 0.1; done
    mkfifo input; (for n in $(seq 16); do $bin/psql -h 127.0.0.1 -U test postgres <>input & sleep 0.7; done; : >grown; wait) &
    wait"#;

/// Every rule that could reach them is on.
fn lab_that_enforces(names: &[&str]) -> Lab {
    let lab = Lab::default();
    let rules: Vec<_> =
        names.iter().map(|name| format!("{EVERY_KIND}\nname = \"{name}\"")).collect();
    lab.enforce(&rules.iter().map(String::as_str).collect::<Vec<_>>());
    lab
}

fn findings_of(lab: &Lab, workload: &Workload) -> Vec<Value> {
    lab.findings().into_iter().filter(|one| one["cgroup"] == workload.path()).collect()
}

#[test]
fn trees_that_show_they_are_wanted_are_information() {
    needs!("nohup", "python3", "script", "tini");
    let lab = lab_that_enforces(&["*.py"]);
    let daemon = lab.daemon_with(&["--zombie-grace", "2s", "--orphan-grace", "4s"]);
    let agent = "if sys.argv[1:]: sp.Popen(['executor.py'], start_new_session=True)\n\
                 while not os.path.exists('up'): time.sleep(0.05)\n\
                 link = socket.socket(socket.AF_UNIX); link.connect('sock'); open('linked', 'w'); signal.pause()";
    let executor = "s = socket.socket(socket.AF_UNIX); s.bind('sock'); s.listen(); open('up', 'w'); held = []\n\
                    while True: held.append(s.accept())";
    let restart =
        "agent.py first & until [ -e linked ]; do sleep 0.05; done; kill -9 $!; wait; agent.py";
    let reconnects = lab.image(
        "tini -- start",
        &[("start", restart), ("agent.py", agent), ("executor.py", executor)],
    );
    let deploy = "nohup server.py >log 2>&1 & until [ -e up ]; do sleep 0.05; done; false";
    let nohup = lab.image(
        "tini -- sh -c 'deploy; exec sleep 9000'",
        &[("deploy", deploy), ("server.py", LISTEN)],
    );
    let pager = lab.image(
        "tini -- sh -c 'sleep 9000 | script -qc pager.py /dev/null'",
        &[("pager.py", "child = sp.Popen(['true']); input()")],
    );
    for (workload, pattern) in [
        (&reconnects, json!({"kind": "abandoned", "summary": "~asked for something"})),
        (&nohup, json!({"kind": "abandoned", "summary": "~nohup", "ports": [8000], "now": null})),
        (&pager, json!({"kind": "unreaped-children", "count": 1})),
    ] {
        let found = lab.expect_finding(pattern);
        assert_eq!(
            (&found["cgroup"], &found["severity"]),
            (&json!(workload.path()), &json!("info"))
        );
    }
    for name in ["executor.py", "server.py"] {
        daemon.wait_for_log(&format!("spares {name}"));
    }
    assert!(lab.records().is_empty() && !daemon.log().contains("(warning)"), "{}", daemon.log());
}

#[test]
fn steps_that_end_and_pools_that_are_born_at_once_are_no_leak() {
    needs!("nohup", "python3", "tini");
    let lab = lab_that_enforces(&["step", "celery"]);
    let daemon = lab.daemon_with(&["--zombie-grace", "3s", "--orphan-grace", "1s"]);
    let agent = "for n in $(seq 9000); do sh -c 'nohup step 4 >/dev/null 2>&1 &'; sleep 0.3; : >round-$n; done";
    let steps = lab.image("tini -- agent", &[("agent", agent), ("step", "")]);
    let multi = "for n in 1 2 3 4 5; do setsid -f celery 9000; done; for n in $(seq 12); do celery 9000 & done; wait";
    let pool = lab.image("tini -- multi", &[("multi", multi), ("celery", "")]);
    wait_until("fifty steps", || lab.file_of(&steps, "round-50").exists());
    assert_eq!([findings_of(&lab, &steps), findings_of(&lab, &pool)].concat(), [] as [Value; 0]);
    assert!(lab.records().is_empty() && !daemon.log().contains("(warning)"), "{}", daemon.log());
}

#[test]
fn backends_and_logins_that_each_have_a_client_are_no_warning() {
    needs!("/usr/lib/postgresql", "/usr/sbin/sshd", "ssh", "tini");
    let lab = Lab::default();
    let daemon = lab.daemon_with(&["--zombie-grace", "3s", "--orphan-grace", "1s"]);
    // The clients pile up as well, and are not what this is about.
    let logins = "start-sshd; for n in $(seq 16); do connect sleep 9000 </dev/null & sleep 0.7; done; : >grown; wait";
    let sshd = lab.image("tini -- start", &[SSHD, &[("start", logins)]].concat());
    let postgres = lab.image("tini -- start", &[("start", POSTGRES)]);
    let leak = "kept = []\nwhile True: kept.append(sp.Popen(['stuck', '9000'])); time.sleep(1)";
    let control = lab.image("tini -- leak.py", &[("leak.py", leak), ("stuck", "")]);
    for (workload, server) in [(&sshd, "sleep"), (&postgres, "postgres")] {
        wait_until("sixteen clients", || lab.file_of(workload, "grown").exists());
        lab.expect_finding(
            json!({"kind": "piling-up", "cgroup": control.path(), "severity": "warning"}),
        );
        let is_its = |finding: &Value| {
            finding["cgroup"] == workload.path() && finding["culprit"]["name"] == server
        };
        for found in lab.findings().iter().filter(|finding| is_its(finding)) {
            let warning = format!("{} (warning)", found["id"].as_str().unwrap());
            assert!(!daemon.log().contains(&warning), "{}", daemon.log());
        }
        wait_until("no finding, now that no more come", || !lab.findings().iter().any(is_its));
    }
}

#[test]
fn a_pool_whose_workers_serve_is_no_pile_and_workers_that_drain_are_one() {
    needs!("python3", "tini");
    let lab = Lab::default();
    let daemon = lab.daemon();
    let pool = "s = socket.create_server(('127.0.0.1', 8000))
while True:
    while os.fork() == 0:
        while True: s.accept()[0].close()
    for _ in range(60): socket.create_connection(('127.0.0.1', 8000)).recv(1)
    time.sleep(0.6)";
    let master = "s, old = socket.create_server(('127.0.0.1', 8000)), 0
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGQUIT])
while True:
    old and os.kill(old, signal.SIGQUIT)
    if (old := os.fork()) == 0: c = s.accept(); signal.sigwait([signal.SIGQUIT]); s.close(); signal.pause()
    sp.run(['client.py']); time.sleep(0.5)";
    let client = "c = socket.create_connection(('127.0.0.1', 8000)); os.fork() or signal.pause()";
    let _pool = lab.image("tini -- pool.py", &[("pool.py", pool)]);
    let _reloads = lab.image("tini -- master.py", &[("master.py", master), ("client.py", client)]);
    lab.expect_finding(
        json!({"kind": "piling-up", "severity": "warning", "fix": "~bound the drain"}),
    );
    assert!(!daemon.log().contains("pool.py"), "{}", daemon.log());
}
