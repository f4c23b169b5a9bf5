//! The daemon and the observing commands, held against real processes and `/proc`.
//!
//! Only `applications` needs more than a shell, so `cargo xtask vm` runs the rest on other kernels.

mod applications;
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
mod watch;
mod whole_host;
mod workloads;
