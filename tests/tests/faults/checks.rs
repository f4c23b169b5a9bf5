//! Checks that the daemon has come through a fault.

use std::collections::BTreeSet;

use reaper_tests::{Daemon, Lab, PATIENCE, Workload};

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
