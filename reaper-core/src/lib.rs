//! Every decision that reaper makes. This crate has no clock, files, threads or runtime.
//!
//! A host gives a [`Core`] each [`Input`] with the time, and carries out each [`Output`]. The
//! daemon is one such host, and the simulation another. `docs/architecture.md` maps the modules.
//! Only reaper's command line is a supported interface.

#![forbid(unsafe_code)]

pub mod answer;
mod bounds;
pub mod checkpoint;
pub mod config;
pub mod counters;
pub mod diagnose;
pub mod duration;
mod enforce;
mod engine;
pub mod finding;
pub mod history;
pub mod ids;
pub mod input;
pub mod kind;
mod labelled;
pub mod lineage;
mod lines;
pub mod output;
mod overflow_log;
pub mod program;
pub mod protocol;
pub mod record;
pub mod report;
pub mod signal;
#[cfg(test)]
mod simulation;
pub mod text;
pub mod time;
pub mod views;
pub mod workload;

pub use engine::{Core, Pods, ReloadState, Restored, Setup};
pub use input::Input;
pub use output::Output;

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
