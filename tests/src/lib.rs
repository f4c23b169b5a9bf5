//! What the tests with real processes share.

mod collect_caller;
mod daemon;
pub mod healthy;
mod lab;
mod metrics;
mod needs;
mod processes;
mod runc;
mod scratch;
mod selection;
mod storm;
pub mod usage;

use std::time::Duration;

pub use collect_caller::collect_caller;
pub use daemon::{Daemon, Watch};
pub use lab::{Lab, Workload};
pub use metrics::Metrics;
pub use needs::{V1_FREEZER, can_run};
pub use processes::{ProcessRow, processes_in};
pub use reaper_sandbox::{Cgroup, Container, Hierarchies};
pub use runc::Runc;
pub use scratch::Scratch;
pub use selection::Selection;
pub use storm::{Storm, memory_kib};

/// Long enough for a loaded machine; only a failing test waits it out.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Waits until `look` gives something, and fails the test if it never does.
#[track_caller]
pub fn wait_for<T>(what: &str, look: impl FnMut() -> Option<T>) -> T {
    match reaper_sandbox::poll(PATIENCE, look) {
        Some(found) => found,
        None => panic!("timed out waiting for {what}"),
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}
