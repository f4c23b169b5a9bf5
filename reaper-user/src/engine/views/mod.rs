//! The documents that answer `status`, `tree` and `explain`.

mod lineage;
mod status;

pub use lineage::{story, tree};
pub use status::status;

use crate::text::printable;
use crate::workload::{Workload, is_within};

/// A client's `--cgroup`, where that is narrower than the daemon's.
#[derive(Clone, Copy)]
pub struct Within<'a>(pub Option<&'a str>);

impl Within<'_> {
    fn holds(self, cgroup: &str) -> bool {
        self.0.is_none_or(|within| is_within(cgroup, within))
    }

    fn shows(self, workload: Option<&Workload>) -> bool {
        workload.map_or(self.0.is_none(), |workload| self.holds(&workload.cgroup))
    }
}

pub fn no_such_finding(id: &str) -> String {
    let mend = match id.starts_with("f-") {
        true => "`reaper status` lists them",
        false => {
            "`reaper status` lists their ids, which start with f-, and `reaper explain PID` shows a process's"
        }
    };
    format!("there is no finding {}; {mend}", printable(id.as_bytes()))
}
