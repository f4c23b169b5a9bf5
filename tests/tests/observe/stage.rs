//! A daemon with a reader of its events, and workloads made of the fixture.

use std::sync::atomic::{AtomicU32, Ordering};

use reaper_tests::{Daemon, Hierarchies, Lab, PATIENCE, Watch, Workload, wait_until};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

pub struct Stage {
    pub watch: Watch,
    pub daemon: Daemon,
    pub lab: Lab,
}

/// Has the fixture as `./adopter` and `./family`.
pub fn lab_on(hierarchies: Hierarchies) -> Lab {
    let lab = Lab::on(hierarchies);
    for name in ["adopter", "family"] {
        install_fixture(&lab, name);
    }
    lab
}

pub fn lab() -> Lab {
    lab_on(Hierarchies::All)
}

pub fn install_fixture(lab: &Lab, name: &str) {
    lab.scratch.install("observe-fixture", name);
}

/// The script's shell is the one child of a PID 1 that is `reaping`, `deaf` or `ignoring`.
pub fn start(lab: &Lab, name: &str, habit: &str, script: &str) -> Workload {
    lab.workload(name, &["./adopter", habit, "sh", "-c", script])
}

/// Returns once the fixture has its shape.
pub fn start_family(lab: &Lab, name: &str, habit: &str, family: &str) -> Workload {
    let workload = start(lab, name, habit, &format!("exec ./family {family}"));
    await_ready(lab);
    workload
}

pub fn await_ready(lab: &Lab) {
    // Thousands of forks take minutes on an emulated processor of a busy machine.
    reaper_sandbox::poll(PATIENCE * 4, || lab.scratch.join("ready").exists().then_some(()));
    lab.wait_for_file("ready");
    std::fs::remove_file(lab.scratch.join("ready")).unwrap();
}

/// Returns once the script has succeeded.
pub fn run(lab: &Lab, name: &str, habit: &str, script: &str) -> Workload {
    let workload = start(lab, name, habit, &format!("{script} && : >ready"));
    await_ready(lab);
    workload
}

pub fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

/// The `processes` of `reaper tree`.
pub fn tree(lab: &Lab, target: &str) -> Vec<Value> {
    lab.json(&["tree", target])["processes"].as_array().unwrap().clone()
}

#[track_caller]
pub fn node(lab: &Lab, pid: u32) -> Value {
    tree(lab, &pid.to_string()).into_iter().rfind(|node| node["pid"] == pid).unwrap()
}

impl Stage {
    pub fn new() -> Self {
        Self::over(lab())
    }

    pub fn over(lab: Lab) -> Self {
        let daemon = lab.daemon();
        Self { watch: lab.watch(&[]), daemon, lab }
    }

    /// Returns once the daemon has judged an orphan younger than anything so far.
    pub fn catch_up(&self) {
        static CANARIES: AtomicU32 = AtomicU32::new(0);
        let name = format!("canary-{}", CANARIES.fetch_add(1, Ordering::Relaxed));
        let canary = start(&self.lab, &name, "reaping", "./family orphan exited");
        self.watch.wait_for("reparent", |event| event["cgroup"] == canary.path());
    }

    pub fn reparents(&self, workload: &Workload) -> Vec<Value> {
        let mut events = self.watch.events("reparent");
        events.retain(|event| event["cgroup"] == workload.path());
        events
    }

    /// Waits for that many, shows that no more follow, and gives them.
    #[track_caller]
    pub fn expect_reparents(&self, workload: &Workload, count: usize) -> Vec<Value> {
        let counted = || self.row(workload)["reparents"].as_u64().unwrap_or(0) as usize;
        reaper_sandbox::poll(PATIENCE, || (counted() >= count).then_some(()));
        self.catch_up();
        let events = self.reparents(workload);
        let (sample, gaps) = (events.last(), self.watch.events("gap"));
        assert_eq!((events.len(), counted()), (count, count), "the last: {sample:?}; {gaps:?}");
        events
    }

    /// In `reaper status`.
    pub fn row(&self, workload: &Workload) -> Value {
        let status = self.lab.json(&["status", "--all"]);
        let mut rows = status["workloads"].as_array().unwrap().iter();
        rows.find(|row| row["cgroup"] == workload.path()).cloned().unwrap_or_default()
    }

    #[track_caller]
    pub fn expect_metric(&self, workload: &Workload, name: &str, value: usize) {
        self.daemon.wait_for_metric(name, &[("cgroup", workload.path())], value as u64);
    }

    /// In `/proc` and in the metrics alike, all of this parentage.
    #[track_caller]
    pub fn expect_zombies(&self, workload: &Workload, parentage: &str, count: usize) {
        wait_until("/proc to show the zombies", || workload.zombies().len() == count);
        let labels = [("cgroup", workload.path()), ("parentage", parentage)];
        self.daemon.wait_for_metric("reaper_zombies", &labels, count as u64);
        self.expect_metric(workload, "reaper_zombies", count);
    }

    /// Makes the deaf adopter reap, after which nothing may be left.
    #[track_caller]
    pub fn expect_recovery(&self, workload: &Workload, adopter: u32) {
        signal(adopter, Signal::USR1);
        self.expect_zombies(workload, "adopted", 0);
        self.expect_metric(workload, "reaper_oldest_zombie_age_seconds", 0);
    }

    /// No reparent, orphan, zombie or finding, though a leak begun later has had its finding.
    #[track_caller]
    pub fn expect_health(&self, workload: &Workload) {
        let leak = start(&self.lab, "control", "deaf", "./family double-forks 1");
        self.lab.finding("unreaped-orphans", |finding| finding["cgroup"] == leak.path());
        self.expect_reparents(workload, 0);
        let row = self.row(workload);
        assert!(row["zombies"] == 0 && row["orphans"] == 0, "{row}");
        let mut findings = self.watch.events("finding");
        findings.retain(|finding| finding["cgroup"] == workload.path());
        assert_eq!(findings, [] as [Value; 0]);
    }
}

/// Fails unless `found` has every member of `expected`, at any depth.
#[track_caller]
pub fn assert_has(found: &Value, expected: Value) {
    fn has(found: &Value, expected: &Value) -> bool {
        match expected.as_object() {
            Some(members) => members.iter().all(|(name, value)| has(&found[name], value)),
            None => found == expected,
        }
    }
    assert!(has(found, &expected), "expected {expected:#}\nin {found:#}");
}
