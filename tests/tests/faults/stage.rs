//! What these tests share.

use std::collections::BTreeSet;
use std::process::Command;

use reaper_tests::{Daemon, Lab, PATIENCE, Workload, memory_kib};
use rustix::process::{Pid, Signal, kill_process};

/// Would end every `sleep` that a finding holds, a second after it was orphaned.
pub const END_EVERY_SLEEP: &str = r#"
[enforce]
mode = "on"
[[enforce.rule]]
action = "terminate"
kinds = ["abandoned", "output-held", "multiplying"]
name = "sleep"
after = "1s"
"#;

/// A `sleep` whose parent is killed.
pub const ABANDON: &str = "sh -c 'sleep 1000 & kill -9 $$'";

pub fn container_name(digit: char) -> String {
    digit.to_string().repeat(64)
}

/// `reaper daemon`, which a shell script starts as `"$@"`.
pub fn daemon_through(lab: &Lab, shell: &[&str], script: &str) -> Daemon {
    let reaper = lab.reaper(&["daemon", "--zombie-grace", "1s", "--orphan-grace", "1s"]);
    let mut command: Command = lab.command(&[shell, &["-c", script, "sh"]].concat());
    command.arg(reaper.get_program()).args(reaper.get_args());
    command.envs(reaper.get_envs().filter_map(|(name, value)| Some((name, value?))));
    Daemon::start(command, lab.scratch.join("daemon.log"))
}

pub fn send(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

/// The daemon's heap and stacks.
pub fn heap_mib(daemon: &Daemon) -> u64 {
    memory_kib(daemon.process.id(), "RssAnon") / 1024
}

#[track_caller]
pub fn assert_serves(lab: &Lab, daemon: &Daemon) {
    assert_eq!(daemon.get("/readyz").0, 200);
    assert_eq!(daemon.metrics().sum("reaper_build_info", &[]), Some(1));
    assert_eq!(lab.json(&["status"])["source"], "daemon");
}

/// Waits until reaper's tree has the workload's processes, states and parents as `/proc` does.
#[track_caller]
pub fn assert_converges(lab: &Lab, workload: &Workload) {
    let look = || {
        let tree = lab.json(&["tree"]);
        let nodes = tree["processes"].as_array().unwrap().iter();
        let known: BTreeSet<_> = nodes
            .filter(|node| node["cgroup"] == workload.path() && node["state"] != "reaped")
            .map(|node| {
                let [pid, parent] = [node, &node["parent"]].map(|one| one["pid"].as_u64());
                (pid, parent, node["state"] == "zombie")
            })
            .collect();
        let rows = workload.processes().into_iter();
        let real = rows.map(|row| (Some(row.pid.into()), Some(row.parent.into()), row.is_zombie()));
        (known, real.collect::<BTreeSet<_>>())
    };
    let agreed = reaper_sandbox::poll(PATIENCE, || Some(look()).filter(|(a, b)| a == b));
    let (known, real) = agreed.unwrap_or_else(look);
    assert_eq!(known, real, "(PID, parent, is a zombie) in reaper and in /proc");
}
