//! reaper follows every fork, exit, reparenting and reap, and says who leaks processes.
//!
//! This crate is the host of `reaper-core`, which makes every decision. The supported interface is
//! the command line; `docs/architecture.md` maps the modules.

mod allocator;
mod cli;
mod daemon;
mod host;
mod serve;
mod store;
mod supervise;

pub use cli::main;

/// For the build's helper programs in `examples/`, and the tests' in `tests/src/bin`.
#[doc(hidden)]
pub mod internal {
    pub use crate::allocator::configure as configure_allocator;
    pub use crate::cli::Cli;
    pub use crate::host::collect::{Job, Refusal, check, collect};
}

/// Settings under which a property test tries the same cases in every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(0x7ea9e7),
        failure_persistence: None,
        ..Default::default()
    }
}
