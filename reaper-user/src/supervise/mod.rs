//! `reaper run`: runs a command so that nothing it starts outlives it.
//!
//! ```text
//! front            the process that the caller started; relays signals, stops and exit status
//! └─ keeper        a subreaper in a session of its own, so it survives the caller's group kill
//!    ├─ witness    tells a signal to the whole process group from one to the front alone
//!    └─ command    stays in the caller's process group, so terminals treat it as if unwrapped
//! ```
//!
//! The job is whatever descends from the keeper. No thread is started before the last fork, which
//! is what makes it sound to fork and carry on.

mod allow;
mod brake;
mod children;
mod errand;
mod front;
mod inherited;
mod keeper;
mod launch;
mod lineage;
mod link;
mod notify;
mod output;
mod process;
mod relay;
mod report;
mod signals;
mod starvation;
mod summary;
mod sweep;
mod tree;
mod witness;

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use reaper_core::config::Pattern;
use rustix::event::{PollFd, PollFlags};

/// The exit statuses that are not the command's.
pub mod status {
    pub const LEAKED: u8 = 123;
    pub const TIMED_OUT: u8 = 124;
    pub const OWN_FAILURE: u8 = 125;
    pub const CANNOT_EXECUTE: u8 = 126;
    pub const NOT_FOUND: u8 = 127;

    pub const fn of_signal(signal: i32) -> u8 {
        128 + signal as u8
    }
}

#[derive(Default)]
pub struct Job {
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// A supervisor decides when the job ends, and signals start no deadline.
    pub is_service: bool,
    pub dies_with_parent: bool,
    pub timeout: Option<Duration>,
    pub grace: Duration,
    pub term_grace: Duration,
    pub fail_on_leak: bool,
    /// The names of processes to leave running.
    pub allow: Vec<Pattern>,
    pub report: Option<PathBuf>,
}

/// Gives the status to exit with. The process must have only one thread, and exit afterwards.
pub fn run(job: &Job) -> u8 {
    front::run(job).unwrap_or_else(fail)
}

/// A working directory would keep its filesystem from being unmounted, long after the command has left it.
fn leave_working_directory() {
    let _ = std::env::set_current_dir("/");
}

fn fail(error: anyhow::Error) -> u8 {
    say(&format!("{error:#}"));
    status::OWN_FAILURE
}

/// Writes to stderr, unless that is a full pipe that nobody empties.
fn say(message: &str) {
    const TIMEOUT: Duration = Duration::from_secs(5);
    let mut stderr = std::io::stderr();
    if signals::poll(&mut [PollFd::new(&stderr, PollFlags::OUT)], Some(TIMEOUT)) {
        let _ = stderr.write_all(format!("reaper run: {message}\n").as_bytes());
    }
}
