//! `reaper run` with real processes, as root and as an unprivileged user.

mod bystanders;
mod comparison;
mod endings;
mod placement;
mod pty;
mod reports;
mod running;
mod shapes;
mod signals;
mod stage;
mod survivors;
mod terminal;
mod transparency;
mod usage;
