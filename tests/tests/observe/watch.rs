//! `reaper watch`

use std::fs::File;
use std::os::unix::process::CommandExt;

use reaper_tests::{Lab, NOBODY, assert_fits, needs, signal, wait_until};
use rustix::process::Signal;
use serde_json::json;

fn a_whole_life_is_told_in_order(lab: &Lab, manner: &str) {
    let watch = lab.watch(&["--all"]);
    assert!(lab.scratch.read("watch.log").contains(manner));
    let workload = lab.family("life", "reaping", "stay");
    let pid = workload.process("family").pid;
    signal(pid, Signal::TERM);
    let reap = watch.wait_for("reap", |event| event["pid"] == pid);
    assert_fits(&reap, json!({"schema": 1, "cgroup": workload.path(), "ns_pid": 2}));
    let lines = lab.scratch.read("watch.jsonl");
    let life: Vec<_> = lines
        .lines()
        .filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok())
        .filter(|event| event["pid"] == pid && event["time"].is_string())
        .map(|event| ["event", "name"].map(|part| event[part].as_str().unwrap()).join(" "))
        .collect();
    assert_eq!(
        life,
        ["fork adopter", "exec sh", "exec family", "signal family", "exit family", "reap family"]
    );
    let exit = watch.wait_for("exit", |event| event["pid"] == pid);
    assert_fits(&exit, json!({"signal": "SIGTERM", "sender": {"pid": std::process::id()}}));

    let _leak = lab.under_adopter("leak", "reaping", "./family orphan failed");
    watch.wait_for("reparent", |event| event["cause"] == "parent-failed");
}

#[test]
fn through_the_daemon() {
    needs!();
    let lab = Lab::default().with_families();
    let _daemon = lab.daemon();
    a_whole_life_is_told_in_order(&lab, "through the daemon");
}

#[test]
fn by_itself() {
    needs!();
    a_whole_life_is_told_in_order(&Lab::default().with_families(), "by itself");
}

#[test]
fn without_all_it_tells_only_of_leaks_and_in_plain_words() {
    needs!();
    let lab = Lab::default().with_families();
    let (_daemon, watch) = (lab.daemon(), lab.watch(&[]));
    let file = |name| File::create(lab.scratch.join(name)).unwrap();
    let mut plain =
        lab.reaper(&["watch"]).stdout(file("told")).stderr(file("log")).spawn().unwrap();
    lab.scratch.wait_for_text("log", "watching");
    let workload = lab.run_under_adopter("leak", "reaping", "./family orphan failed; :");
    wait_until("a line", || lab.scratch.read("told").ends_with('\n'));
    plain.kill().unwrap();
    plain.wait().unwrap();
    let told = lab.scratch.read("told");
    for words in [workload.path(), "was orphaned", "exited 7", "adopted by adopter"] {
        assert!(told.lines().next().unwrap().contains(words) && !told.contains('\x1b'), "{told}");
    }
    lab.catch_up(&watch);
    for event in ["fork", "exec", "exit", "reap"] {
        assert!(watch.events(event).is_empty(), "{event}");
    }
}

#[test]
fn arguments_are_shown_only_to_who_asks_for_them() {
    needs!();
    let lab = Lab::default().with_families();
    let daemon = lab.daemon_with(&["--zombie-grace", "1s", "--log", "debug"]);
    let file = |name| File::create(lab.scratch.join(name)).unwrap();
    let mut asking = lab.reaper(&["watch", "--all", "--args"]);
    let mut asking = asking.stdout(file("asked")).stderr(file("log")).spawn().unwrap();
    lab.scratch.wait_for_text("log", "watching");
    let watch = lab.watch(&["--all"]);
    let script = "TOKEN=$((6 * 7))-swordfish ./family stay --key=hunter2 & \
                  ./family double-forks 1; : hunter2";
    let _workload = lab.under_adopter("secrets", "deaf", script);
    let finding = lab.finding("unreaped-orphans", |_| true);
    watch.wait_for("finding", |_| true);
    lab.scratch.wait_for_text("asked", "stay --key=hunter2");
    asking.kill().unwrap();
    asking.wait().unwrap();
    let (asked, tree) = (lab.scratch.read("asked"), lab.text(&["tree", "--args"]));
    assert!(tree.contains("stay --key=hunter2"), "{tree}");
    assert!(!asked.contains("42-swordfish") && !tree.contains("42-swordfish"));

    let mut said = vec![lab.scratch.read("watch.jsonl"), daemon.metrics().0, daemon.log()];
    for command in
        [&["tree"][..], &["status", "--all"], &["explain", finding["id"].as_str().unwrap()]]
    {
        said.extend([lab.text(command), lab.json(command).to_string()]);
    }
    for text in said {
        assert!(!text.contains("hunter2") && !text.contains("swordfish"), "{text}");
    }
}

#[test]
fn with_neither_a_daemon_nor_privilege_it_says_so() {
    needs!();
    let output =
        Lab::default().with_families().reaper(&["watch"]).uid(NOBODY).gid(NOBODY).output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(3));
    assert!(said.contains("no daemon answers") && said.contains("sudo"), "{said}");
}

#[test]
fn signals_to_a_pid_1_are_shown_with_what_became_of_them() {
    let lab = Lab::default();
    let (_daemon, watch) = (lab.daemon(), lab.watch(&["--all"]));
    let workload = lab.workload("idle", &["sleep", "600"]);
    workload.process("sleep");
    for signal in [Signal::TERM, Signal::WINCH, Signal::KILL] {
        reaper_tests::signal(workload.container.pid(), signal);
    }
    watch.wait_for("exit", |event| event["pid"] == workload.container.pid());
    let told = |event: &serde_json::Value| format!("{} {}", event["signal"], event["reception"]);
    let signals: Vec<_> = watch.events_in(&workload, "signal").iter().map(told).collect();
    let expected =
        [r#""SIGTERM" "dropped""#, r#""SIGWINCH" "dropped""#, r#""SIGKILL" "delivered""#];
    assert_eq!(signals, expected);
}
