//! Holds reaper's answers against the expected ones.

use reaper_tests::{Daemon, Lab, PATIENCE, Workload};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

/// Leaves one zombie to PID 1.
pub const LEAK_A_ZOMBIE: &str = "sh -c 'sleep 0.1 &'";
/// Leaves a `sleep` whose parent has failed.
pub const ABANDON_A_SLEEP: &str = "sh -c 'sleep 9000 & exit 1'";

/// Whether `value` has all that `pattern` has. `"~text"` asks for a string that holds the text,
/// and a list of objects for some element to fit each.
pub fn fits(value: &Value, pattern: &Value) -> bool {
    match (value, pattern) {
        (Value::Object(_), Value::Object(wanted)) => wanted
            .iter()
            .all(|(key, pattern)| value.get(key).is_some_and(|value| fits(value, pattern))),
        (Value::Array(all), Value::Array(wanted)) if wanted.iter().any(Value::is_object) => {
            wanted.iter().all(|pattern| all.iter().any(|value| fits(value, pattern)))
        }
        (Value::String(text), Value::String(wanted)) if wanted.starts_with('~') => {
            text.contains(&wanted[1..])
        }
        _ => value == pattern,
    }
}

#[track_caller]
pub fn assert_fits(value: &Value, pattern: Value) {
    assert!(fits(value, &pattern), "expected {pattern:#}\nin {value:#}");
}

/// Waits for a finding that fits, and checks that the terminal form shows it.
#[track_caller]
pub fn verdict(lab: &Lab, pattern: Value) -> Value {
    let mut findings = Vec::new();
    let found = reaper_sandbox::poll(PATIENCE * 2, || {
        findings = lab.findings();
        findings.iter().find(|finding| fits(finding, &pattern)).cloned()
    });
    let text = lab.text(&["status"]);
    println!("{text}");
    let Some(found) = found else {
        let log = lab.scratch.read("workloads.log");
        panic!("expected {pattern:#}\namong {:#}\n{log}", Value::from(findings));
    };
    let id = found["caused_by"].as_str().or(found["id"].as_str()).unwrap();
    assert!(text.contains(id), "{text}");
    found
}

/// As [`verdict`], and there is no other finding.
#[track_caller]
pub fn only_verdict(lab: &Lab, pattern: Value) -> Value {
    let found = verdict(lab, pattern);
    let all = lab.findings();
    assert_eq!(all.len(), 1, "{:#}", Value::from(all));
    found
}

/// Starts a control that leaks the dead and the living, and waits for its findings. By then the
/// daemon must never have had a finding about any other workload.
#[track_caller]
pub fn assert_nothing_was_found(lab: &Lab, daemon: &Daemon) {
    let canary = lab.under_deaf_init("canary", &format!("{LEAK_A_ZOMBIE}; {ABANDON_A_SLEEP}"));
    for kind in ["unreaped-orphans", "abandoned"] {
        lab.finding(kind, |finding| finding["cgroup"] == canary.path());
    }
    let status = lab.json(&["status"]);
    let ever = ["findings", "resolved"].iter().flat_map(|list| status[list].as_array().unwrap());
    let others: Vec<_> = ever.filter(|finding| finding["cgroup"] != canary.path()).collect();
    assert!(others.is_empty(), "{:#}", json!(others));
    let log = daemon.log();
    let mut told = log.lines().filter(|line| line.contains(" f-"));
    assert!(told.clone().count() >= 2 && told.all(|line| line.contains("canary")), "{log}");
}

/// The workload's row in `status`.
pub fn row(lab: &Lab, workload: &Workload) -> Value {
    let status = lab.json(&["status"]);
    let mut rows = status["workloads"].as_array().unwrap().iter();
    rows.find(|row| row["cgroup"] == workload.path()).cloned().unwrap_or_default()
}

/// A cgroup's name that makes it a container.
pub fn container_id(digit: char) -> String {
    digit.to_string().repeat(64)
}

pub fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}
