//! What the tests with real processes share. There are two harnesses:
//!
//! - [`Lab`] is a cgroup, workloads in it, and reaper commands or a daemon that watch it.
//! - [`Solo`] is a single container with no daemon, for `reaper run` and the mechanism of `collect`.

mod collect_caller;
mod control;
mod daemon;
mod freezer;
pub mod healthy;
mod json;
mod lab;
pub mod loopback;
mod metrics;
mod needs;
mod process_handle;
mod processes;
pub mod procfs;
mod runc;
mod scratch;
mod selection;
mod solo;
mod storm;
pub mod usage;

use std::time::Duration;

pub use collect_caller::collect_caller;
pub use control::{NOBODY, drop_capabilities, move_script, move_to, signal};
pub use daemon::{Daemon, Watch};
pub use freezer::Freezer;
pub use json::{assert_fits, fits, pids, text};
pub use lab::Lab;
pub use lab::actions::{Question, SHORT_GRACES, action_from};
pub use lab::leaks::{ABANDON_A_SLEEP, ABANDON_BY_SIGKILL, LEAK_A_ZOMBIE, Leak, abandon};
pub use lab::policy::{END_EVERY_SLEEP, EVERY_KIND};
pub use lab::workloads::{Workload, container_id};
pub use metrics::Metrics;
pub use needs::{V1_FREEZER, can_run};
pub use process_handle::ProcessHandle;
pub use processes::{ProcessRow, processes_in};
pub use procfs::memory_kib;
pub use reaper_sandbox::{Cgroup, Container, Hierarchies};
pub use runc::Runc;
pub use scratch::Scratch;
pub use selection::Selection;
pub use solo::running::{Capture, Finished, Run};
pub use solo::scripts::{User, as_both_users};
pub use solo::{Solo, collect_call};
pub use storm::Storm;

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
