//! The series of the limits that several tenants share, while those have a finding.

use std::collections::BTreeMap;

use reaper_core::Core;
use reaper_core::report::Holder;

#[derive(Debug)]
pub struct SharedLimit {
    pub seconds_to_refusal: u64,
    pub at_fault: String,
    pub holders: Vec<Holder>,
}

/// By the labels `limit` and `limit_cgroup`. Two users' `RLIMIT_NPROC` have the same, and the nearer counts.
pub type SharedLimits = BTreeMap<[String; 2], SharedLimit>;

pub fn all(core: &Core) -> SharedLimits {
    let mut limits = SharedLimits::new();
    for facts in core.tracker.open().map(|finding| &finding.facts) {
        let Some(pressure) = facts.shared_limit() else { continue };
        let Some(time) = pressure.outlook.time_to_refusal() else { continue };
        let cgroup = pressure.limit.cgroup.as_deref().unwrap_or_default();
        let labels = [pressure.limit.name.to_string(), cgroup.into()];
        let seconds_to_refusal = time.as_secs();
        if limits.get(&labels).is_none_or(|other| seconds_to_refusal < other.seconds_to_refusal) {
            let at_fault = facts.at_fault.as_ref().map_or("", |process| &process.name).into();
            let holders = pressure.holders.clone();
            limits.insert(labels, SharedLimit { seconds_to_refusal, at_fault, holders });
        }
    }
    limits
}
