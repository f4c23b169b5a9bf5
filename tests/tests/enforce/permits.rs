//! What is wanted, frozen or ignored is never signalled, and the records of an action are true.

use reaper_tests::{Freezer, Lab, ProcessHandle, abandon, container_id, needs, text, wait_until};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::outcomes::{assert_refused, assert_result, expect_spared};

const SERVER: &str = "import socket, sys
listener = socket.socket(socket.AF_UNIX); listener.bind('socket'); listener.listen()
while True: listener.accept()[0].recv(1)";
const CLIENT: &str = "import signal, socket
client = socket.socket(socket.AF_UNIX); client.connect('socket'); signal.pause()";

#[test]
fn a_server_that_has_had_a_client_outlasts_any_restart_of_the_daemon() {
    needs!("python3", "setsid", "tini");
    let lab = Lab::default().with_leaks();
    lab.scratch.write("server.py", SERVER);
    lab.scratch.write("client.py", CLIENT);
    let mut daemon = lab.quick_daemon();
    let script = "sh owner.sh 'exec setsid python3 server.py'
                  until [ -e go ]; do sleep 0.05; done; python3 client.py";
    let workload = lab.under_tini(&container_id(), script);
    lab.wait_for_file("socket");
    let leak = abandon(workload, "server.py");
    lab.finding_in(&leak.workload, "abandoned");
    lab.scratch.write("go", "");
    lab.expect_finding(json!({"kind": "abandoned", "now": null}));
    leak.workload.find("client.py").kill();
    lab.enforce(&["name = 'server.py'"]);
    for stop in [Signal::TERM, Signal::KILL] {
        daemon.stop(stop);
        daemon = lab.quick_daemon();
        expect_spared(&daemon, &leak.root, "it shows that it is wanted");
    }
}

#[test]
fn a_node_under_nohup_may_be_wanted_although_it_no_longer_ignores_sighup() {
    needs!("node", "nohup", "tini");
    let lab = Lab::default().with_leaks();
    lab.scratch.write("work.js", "require('fs').writeFileSync('up', ''); setTimeout(() => 0, 6e5)");
    let workload = lab.under_owner("exec nohup node work.js >out 2>&1");
    lab.wait_for_file("up");
    lab.enforce(&[&lab.everywhere()]);
    let daemon = lab.quick_daemon();
    workload.find("owner.sh").signal(Signal::TERM);
    expect_spared(&daemon, &workload.find("work.js"), "reaper did not see how it was started");
}

#[test]
fn an_entry_covers_a_long_name_an_interpreter_and_a_script_with_any_options() {
    needs!("python3", "tini");
    let lab = Lab::default().with_leaks();
    lab.alias("/bin/sleep", "payment-ledger-reconciler");
    lab.scratch.write("job.py", "import signal; signal.pause()");
    let script = lab.scratch.write("keep.sh", "#!/bin/sh -Ceu\nsleep 600; :");
    rustix::fs::chmod(&script, rustix::fs::Mode::RWXU).unwrap();
    lab.enforce_ignoring("name = '{*-reconciler,python3,keep.sh}'", &[&lab.everywhere()]);
    let start = || {
        [
            ("exec ./payment-ledger-reconciler 600", "payment-ledger-"),
            ("exec python3 job.py", "python3"),
            ("exec ./keep.sh HUSH", "keep.sh"),
        ]
        .map(|(job, comm)| {
            let workload = lab.under_owner(job);
            (ProcessHandle::of(workload.process(comm)).unwrap(), workload)
        })
    };
    let older = start();
    let daemon = lab.quick_daemon();
    let newer = start();
    older.iter().chain(&newer).for_each(|(_, workload)| workload.find("owner.sh").kill());
    lab.act_on_canary();
    for (root, workload) in older.iter().chain(&newer) {
        root.assert_alive();
        assert!(lab.findings().iter().all(|finding| finding["cgroup"] != workload.path()));
    }
    assert_eq!(lab.json(&["explain", "python3"])["process"]["name"], "job.py");
    assert!(!(daemon.log() + &lab.text(&["tree"])).contains("HUSH"));
}

#[test]
fn a_frozen_tree_is_refused_under_each_freezer_and_ended_after_the_thaw() {
    needs!("tini");
    let lab = Lab::default().with_leaks();
    let _daemon = lab.quick_daemon();
    let leak = lab.leak("worker");
    let finding = lab.finding_id(&leak.workload, "abandoned", 1);
    for freezer in Freezer::all_for(&leak.workload.cgroup, leak.root.pid) {
        freezer.freeze();
        assert_refused(&lab.clean(&finding, &["--yes", "--force"]), "its cgroup is frozen");
        freezer.thaw();
    }
    assert_result(&lab.clean(&finding, &["--yes"]), "done");
}

#[test]
fn under_an_application_clean_needs_its_flag_and_then_says_which_pids_stay_held() {
    needs!("python3");
    let lab = Lab::default().with_leaks();
    let _daemon = lab.quick_daemon();
    let script = "sh -c './worker 600 & exit 1'; until [ -e go ]; do sleep 0.05; done
                  sh -c './helper 600 & exit 1'";
    let workload = lab.under_deaf_init(&container_id(), script);
    let first = lab.finding_id(&workload, "abandoned", 1);
    assert_refused(&lab.clean(&first, &["--yes"]), "add --app-adopter");
    assert_result(&lab.clean(&first, &["--yes", "--app-adopter"]), "done");

    let zombies = lab.finding_id(&workload, "unreaped-orphans", 1);
    lab.scratch.write("go", "");
    let helper = workload.find("helper");
    let second = lab.finding("abandoned", |finding| finding["pids"] == json!([helper.pid]));
    let said = lab.text(&["clean", text(&second["id"]), "--yes"]);
    assert!(said.contains("The PIDs are still held"), "{said}");
    assert_eq!(said.ends_with(&format!("reaper clean {zombies}\n")), cfg!(target_arch = "x86_64"));
}

#[cfg(target_arch = "x86_64")]
#[test]
fn what_another_reaper_collects_is_not_taken_for_the_adopters_own_doing() {
    needs!("python3");
    let lab = Lab::default().with_leaks();
    let daemon = lab.quick_daemon();
    let script = "(sleep 0.1 &); until [ -e go ]; do sleep 0.05; done; (sleep 0.1 &)";
    let workload = lab.under_deaf_init(&container_id(), &format!("setsid -w sh -c '{script}'"));
    let finding = lab.finding_id(&workload, "unreaped-orphans", 1);
    assert_result(&lab.clean(&finding, &["--yes", "--socket", "/nonexistent"]), "done");
    daemon.wait_for_metric("reaper_zombies", &[("cgroup", workload.path())], 0);
    lab.scratch.write("go", "");
    wait_until("a further zombie", || workload.zombies().len() == 1);
    assert_result(
        &lab.clean(&lab.finding_id(&workload, "unreaped-orphans", 1), &["--yes"]),
        "done",
    );
}

#[test]
fn clean_refuses_while_the_default_file_or_the_daemons_cannot_be_read() {
    needs!("tini", "unshare");
    let lab = Lab::default().with_leaks();
    let daemon = lab.quick_daemon();
    let leak = lab.leak("worker");
    let finding = lab.finding_id(&leak.workload, "abandoned", 1);
    let mistake = "[[ignore]]\nname = 'worker'\nkind = ['abandoned']";
    std::fs::create_dir_all(lab.scratch.join("etc/reaper")).unwrap();
    lab.scratch.write("etc/reaper/reaper.toml", mistake);
    let script = format!("mount --bind etc /etc && exec ./reaper clean {finding} --yes");
    let mut clean = std::process::Command::new("unshare");
    lab.confine(clean.args(["-m", "sh", "-c", &script]).current_dir(lab.scratch.path()));
    let output = clean.env_remove("REAPER_CONFIG").output().unwrap();
    assert_eq!(output.status.code(), Some(3));
    assert!(String::from_utf8_lossy(&output.stderr).contains("line 3"));

    lab.configure(mistake);
    daemon.signal(Signal::HUP);
    daemon.wait_for_log("keeping the old configuration");
    let action = lab.clean(&finding, &["--yes", "--config", "/dev/null"]);
    assert_refused(&action, "could not reload its file");
    leak.root.assert_alive();
}

#[test]
fn a_check_does_not_pass_on_what_it_could_not_judge() {
    needs!("tini");
    let lab = Lab::default().with_leaks();
    let check = |grace| {
        let output = lab.reaper(&["status", "--check", "--orphan-grace", grace]).output().unwrap();
        output.status.code().unwrap()
    };
    let workload = lab.under_tini(&container_id(), "setsid -f ./worker 600");
    workload.find("worker");
    assert_eq!([check("1h"), check("500ms")], [3, 0]);
    let daemon = lab.quick_daemon();
    daemon.signal(Signal::STOP);
    assert_eq!(check("500ms"), 3);
}

#[test]
fn only_force_ends_a_tree_that_serves_or_holds_a_fuse_device() {
    needs!("/dev/fuse", "python3", "tini");
    let lab = Lab::default();
    let _daemon = lab.quick_daemon();
    let app = "sp.run('server.py &', shell=True, stdout=sp.PIPE)";
    let client = "while True: socket.socket().connect_ex(('127.0.0.1', 8000)); time.sleep(0.2)";
    for (server, reason) in [
        ("s = socket.create_server(('127.0.0.1', 8000))\nwhile True: s.accept()", "it is serving"),
        ("device = open('/dev/fuse'); signal.pause()", "a FUSE or tun device"),
    ] {
        let files = [("app.py", app), ("client.py", client), ("server.py", server)];
        let workload = lab.image("tini -- sh -c 'app.py & client.py'", &files);
        let is_spared =
            |finding: &Value| finding["cgroup"] == workload.path() && finding["now"].is_null();
        let finding = lab.finding("output-held", is_spared);
        let id = finding["id"].as_str().unwrap();
        assert_refused(&lab.clean(id, &["--yes"]), reason);
        assert_eq!(lab.clean(id, &["--yes", "--force"])["result"], "done");
    }
}
