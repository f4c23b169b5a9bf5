//! The documents that answer `status`, `tree`, `explain` and `history`. They only read the core.

mod history;
mod lineage;
mod status;

pub use history::begin_search;
pub use lineage::{Past, story, tree};
pub use status::{daemon, status};

use crate::workload::{Workload, is_within};

/// A client's `--cgroup`, where that is narrower than the daemon's.
#[derive(Clone, Copy)]
pub struct Within<'a>(pub Option<&'a str>);

impl Within<'_> {
    fn includes(self, cgroup: &str) -> bool {
        self.0.is_none_or(|within| is_within(cgroup, within))
    }

    fn shows(self, workload: Option<&Workload>) -> bool {
        workload.map_or(self.0.is_none(), |workload| self.includes(&workload.cgroup))
    }
}
