//! The bounds that a workload can reach, and a record of who has reached which.

use std::collections::BTreeMap;

use crate::ids::WorkloadId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Bound {
    Processes,
    DeadAncestors,
    Cgroups,
    Descriptors,
    Findings,
    History,
    Deaths,
}

/// How often each bound turned something away. The workload is `None` where it is unknown.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Overflows(pub BTreeMap<(Option<WorkloadId>, Bound), u64>);

impl Overflows {
    pub fn count(&mut self, workload: Option<WorkloadId>, bound: Bound) {
        *self.0.entry((workload, bound)).or_default() += 1;
    }
}

impl Bound {
    /// To follow the name of a workload.
    pub fn consequence(self) -> &'static str {
        match self {
            Self::Processes => "had more processes than reaper tracks, so some leaks may be missed",
            Self::DeadAncestors => {
                "had more dead ancestors than reaper keeps, so some lineages end early"
            }
            Self::Cgroups => "had more cgroups than reaper keeps, so some workloads may be missed",
            Self::Descriptors => {
                "had orphans with more pipes and sockets than reaper reads, so new held output there goes unseen"
            }
            Self::Findings => {
                "had more findings of one kind than reaper keeps, so some are not shown"
            }
            Self::History => {
                "had new findings faster than the history takes them, so some are left out of it"
            }
            Self::Deaths => {
                "had more different deaths than the history takes, so some are left out of it"
            }
        }
    }
}
