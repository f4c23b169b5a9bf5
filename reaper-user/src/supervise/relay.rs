//! Passes the front's signals to the command, so that it gets each of them once.

use rustix::process::Pid;

use super::launch::Child;
use super::signals::{self, STOPS};
use super::witness::Witness;

pub struct Relay {
    pub command: Child,
    callers_group: i32,
    witness: Option<Witness>,
    has_passed_stop: bool,
}

impl Relay {
    /// For a keeper that is still in the caller's process group.
    pub fn new(command: Child) -> Self {
        let callers_group = process_group(command.pid);
        // With no PID to spare for a witness, a doubled signal is better than no run.
        Self { command, callers_group, witness: Witness::start().ok(), has_passed_stop: false }
    }

    pub fn pass_on(&mut self, signal: i32, typed: bool) {
        let went_to_group = self.was_witnessed(signal) || typed;
        let has_arrived = went_to_group && process_group(self.command.pid) == self.callers_group;
        // The group's SIGCONT may have overtaken a stop that came through here.
        let undoes_stop = signal == libc::SIGCONT && std::mem::take(&mut self.has_passed_stop);
        if !has_arrived || undoes_stop {
            self.has_passed_stop |= STOPS.contains(&signal);
            self.send(signal);
        }
    }

    /// For one that the command gets anyway. The witness must not keep its copy for the next.
    pub fn let_pass(&mut self, signal: i32) {
        self.was_witnessed(signal);
    }

    /// Does nothing once the command has ended.
    pub fn send(&self, signal: i32) {
        let _ = signals::send(&self.command.pidfd, signal);
    }

    /// Leaves the keeper with no child that is not the job's.
    pub fn dismiss_witness(&mut self) {
        self.witness = None;
    }

    fn was_witnessed(&mut self, signal: i32) -> bool {
        let answer = self.witness.as_mut().map(|witness| witness.received(signal));
        if let Some(Err(_)) = answer {
            self.dismiss_witness();
        }
        matches!(answer, Some(Ok(true)))
    }
}

/// Zero for a group that was made outside this PID namespace, which rustix cannot represent.
fn process_group(pid: Pid) -> i32 {
    // SAFETY: the call touches no memory.
    unsafe { libc::getpgid(pid.as_raw_pid()) }
}
