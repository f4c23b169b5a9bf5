//! `reaper doctor`

use std::os::unix::process::CommandExt;
use std::process::Command;

use reaper_tests::{Lab, NOBODY, needs};
use rustix::process::Signal;
use serde_json::Value;

use crate::startup::hide_btf;

/// The exit status, and a line for each check.
fn examine(doctor: &mut Command) -> (i32, String) {
    let output = doctor.arg("--json").output().unwrap();
    let checkup: Value = serde_json::from_slice(&output.stdout).unwrap();
    let line = |check: &Value| {
        ["verdict", "name", "detail"].map(|part| check[part].as_str().unwrap()).join(": ") + "\n"
    };
    (
        output.status.code().unwrap(),
        checkup["checks"].as_array().unwrap().iter().map(line).collect(),
    )
}

#[test]
fn it_loads_the_programs_and_finds_the_daemon() {
    needs!();
    let lab = Lab::default().with_families();
    let _workload = lab.family("one", "reaping", "stay");
    let daemon = lab.daemon();
    assert!(!daemon.log().contains("slower program"), "{}", daemon.log());
    let (status, checks) = examine(&mut lab.reaper(&["doctor"]));
    assert_eq!(status, 0, "{checks}");
    for expected in [
        "ok: BTF",
        "ok: cgroups",
        "ok: programs: they load and attach, and see 2 processes",
        "ok: daemon: version",
    ] {
        assert!(checks.contains(expected), "{checks}");
    }
}

#[test]
fn it_fails_for_a_daemon_that_is_frozen_or_has_gone_and_shows_where_one_listens() {
    needs!();
    let lab = Lab::default();
    let expect = |flags: &[&str], expected, words: &str| {
        let (status, checks) = examine(lab.reaper(&["doctor"]).args(flags));
        assert!(status == expected && checks.contains(words), "{status}: {checks}");
    };
    expect(&[], 0, "ok: daemon: none");
    expect(&["--daemon"], 1, "Start one with `reaper daemon`");
    let daemon = lab.daemon();
    expect(&["--daemon"], 0, &format!("listens on {}", daemon.address));
    daemon.signal(Signal::STOP);
    expect(&[], 1, "resume it");
    daemon.stop(Signal::KILL);
    expect(&[], 1, "Start it again");
}

#[test]
fn it_names_each_failure_with_its_mend() {
    needs!();
    let lab = Lab::default().with_families();
    let [mut unprivileged, mut blind, mut lost] = [(); 3].map(|()| lab.reaper(&["doctor"]));
    unprivileged.uid(NOBODY).gid(NOBODY);
    hide_btf(&lab, &mut blind);
    lost.arg("--cgroup").arg(lab.scratch.path());
    for (mut doctor, name, mend) in [
        (unprivileged, "privilege", "sudo"),
        (blind, "BTF", "CONFIG_DEBUG_INFO_BTF=y"),
        (lost, "cgroups", "Give a directory below"),
    ] {
        let (status, checks) = examine(&mut doctor);
        let failed: Vec<_> = checks.lines().filter(|line| line.starts_with("failed")).collect();
        assert_eq!((status, failed.len()), (1, 1), "{checks}");
        assert!(failed[0].starts_with(&format!("failed: {name}")) && failed[0].contains(mend));
    }
}

#[test]
fn it_warns_of_enforcement_that_cannot_work() {
    needs!();
    let lab = Lab::default().with_families();
    lab.configure("[enforce]\nmode = 'on'");
    let log = lab.scratch.join("reaper.toml/audit.jsonl");
    let (status, checks) = examine(lab.reaper(&["doctor", "--audit-log"]).arg(log));
    assert_eq!(status, 0, "{checks}");
    for expected in
        ["warning: configuration: no rule will act", "warning: audit log: every action would fail"]
    {
        assert!(checks.contains(expected), "{checks}");
    }
}
