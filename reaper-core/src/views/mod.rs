//! The documents that answer `status`, `tree`, `explain` and `history`. They only read the core.

mod focus;
mod history;
mod notices;
mod reparents;
mod status;
mod story;
mod tree;

pub use focus::{Focus, Question};
pub use history::begin_search;
pub use notices::{Notice, notices};
pub use reparents::top_sources;
pub use status::{Selection, daemon, status, status_of};
pub use story::{Past, story};
pub use tree::tree;

use crate::Core;
use crate::workload::{Workload, is_within};

/// A client's `--cgroup`, where that is narrower than the daemon's.
#[derive(Clone, Copy)]
pub struct Within<'a>(pub Option<&'a str>);

impl Within<'_> {
    /// For files, which can have entries from a daemon that had another `--cgroup`.
    pub fn or_scope_of(self, core: &Core) -> Option<String> {
        self.0.map(Into::into).or_else(|| core.model.workloads.scope_filter())
    }

    fn includes(self, cgroup: &str) -> bool {
        self.0.is_none_or(|within| is_within(cgroup, within))
    }

    fn shows(self, workload: Option<&Workload>) -> bool {
        workload.map_or(self.0.is_none(), |workload| self.includes(&workload.cgroup))
    }
}
