//! The daemon and the observing commands, held against real processes and `/proc`.
//!
//! Only `applications` and `browser` need more than a shell. `cargo xtask vm` runs the rest on other
//! kernels, and `browser` if asked to.

mod applications;
mod browser;
mod counts;
mod doctor;
mod healthy;
mod leaks;
mod nested;
mod remedies;
mod scope;
mod serving;
mod startup;
mod storm;
mod tree;
mod usage;
mod watch;
mod whole_host;
mod workloads;
