//! What a test does to its own processes and commands from outside.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};

use crate::Cgroup;

/// The user and the group of an unprivileged command.
pub const NOBODY: u32 = 65534;

/// Only for a fixture that has not been collected, since its PID could be reused after that.
#[track_caller]
pub fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

#[track_caller]
pub fn move_to(cgroup: &Cgroup, pid: u32) {
    for directory in [cgroup.pids_directory(), cgroup.directory()] {
        fs::write(directory.join("cgroup.procs"), pid.to_string()).unwrap();
    }
}

/// [`move_to`] for a fixture's shell. `pid` is a shell word, and `0` is the shell itself.
pub fn move_script(cgroup: &Cgroup, pid: &str) -> String {
    let [pids, other] = [cgroup.pids_directory(), cgroup.directory()].map(|one| one.display());
    format!("echo {pid} >{pids}/cgroup.procs; echo {pid} >{other}/cgroup.procs")
}

/// The command runs without these, even as root.
pub fn drop_capabilities(command: &mut Command, capabilities: &[CapabilitySet]) {
    let capabilities = capabilities.to_vec();
    // SAFETY: the hook only makes system calls, with no allocation or lock.
    unsafe {
        command.pre_exec(move || {
            Ok(capabilities.iter().copied().try_for_each(remove_capability_from_bounding_set)?)
        });
    }
}
