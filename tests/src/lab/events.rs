//! Exact counts of a workload's reparents and zombies. The lab must be [`Lab::with_families`].

use std::sync::atomic::{AtomicU32, Ordering};

use rustix::process::Signal;
use serde_json::Value;

use crate::{Daemon, Lab, PATIENCE, Watch, Workload, signal, wait_until};

impl Lab {
    /// Returns once the daemon has judged an orphan younger than anything so far.
    #[track_caller]
    pub fn catch_up(&self, watch: &Watch) {
        static CANARIES: AtomicU32 = AtomicU32::new(0);
        let name = format!("canary-{}", CANARIES.fetch_add(1, Ordering::Relaxed));
        let canary = self.under_adopter(&name, "reaping", "./family orphan exited");
        watch.wait_for("reparent", |event| event["cgroup"] == canary.path());
    }

    /// Waits for that many, shows that no more follow, and gives them.
    #[track_caller]
    pub fn expect_reparents(&self, watch: &Watch, workload: &Workload, count: usize) -> Vec<Value> {
        let counted = || self.row(workload)["reparents"].as_u64().unwrap_or(0) as usize;
        reaper_sandbox::poll(PATIENCE, || (counted() >= count).then_some(()));
        self.catch_up(watch);
        let events = watch.events_in(workload, "reparent");
        let (sample, gaps) = (events.last(), watch.events("gap"));
        assert_eq!((events.len(), counted()), (count, count), "the last: {sample:?}; {gaps:?}");
        events
    }
}

impl Daemon {
    #[track_caller]
    pub fn expect_metric(&self, workload: &Workload, name: &str, value: usize) {
        self.wait_for_metric(name, &[("cgroup", workload.path())], value as u64);
    }

    /// In `/proc` and in the metrics alike, all of this parentage.
    #[track_caller]
    pub fn expect_zombies(&self, workload: &Workload, parentage: &str, count: usize) {
        wait_until("/proc to show the zombies", || workload.zombies().len() == count);
        let labels = [("cgroup", workload.path()), ("parentage", parentage)];
        self.wait_for_metric("reaper_zombies", &labels, count as u64);
        self.expect_metric(workload, "reaper_zombies", count);
    }

    /// Makes the deaf adopter reap, after which nothing may be left.
    #[track_caller]
    pub fn expect_recovery(&self, workload: &Workload, adopter: u32) {
        signal(adopter, Signal::USR1);
        self.expect_zombies(workload, "adopted", 0);
        self.expect_metric(workload, "reaper_oldest_zombie_age_seconds", 0);
    }
}
