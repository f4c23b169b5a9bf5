//! Throw-away cgroups and PID namespaces, so that a leak made on purpose stays contained and
//! is gone afterwards. Needs root.

mod cgroup;
mod container;

use std::time::{Duration, Instant};

pub use cgroup::{Cgroup, Hierarchies};
pub use container::Container;

/// Calls `look` until it gives something or `patience` runs out.
pub fn poll<T>(patience: Duration, mut look: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + patience;
    let mut pause = Duration::from_millis(2);
    loop {
        let found = look();
        if found.is_some() || Instant::now() > deadline {
            return found;
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(100));
    }
}
