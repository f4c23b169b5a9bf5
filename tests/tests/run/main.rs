//! `reaper run` with real processes, as root and as an unprivileged user.

mod bystanders;
mod comparison;
mod endings;
mod placement;
mod pty;
mod reports;
mod service;
mod shapes;
mod signals;
mod survivors;
mod terminal;
mod transparency;
mod usage;
