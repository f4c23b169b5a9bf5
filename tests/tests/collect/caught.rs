//! Holds an action still in the middle of a pause, so that a test can act at that moment.

use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::Child;
use std::thread;

use reaper_tests::{Cgroup, Hierarchies, wait_for, wait_until};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use serde_json::Value;

use crate::stage::{Stage, answer, caller, job, reaper, refusal, start};
use crate::task;

/// An action whose helper is held by SIGSTOP, at a moment when it has diverted the adopter.
pub struct Caught {
    pub caller: Child,
    helper: OwnedFd,
    helper_pid: u32,
    _cgroup: Cgroup,
}

impl Caught {
    /// Leaves the adopter with more zombies than one pause can take.
    pub fn in_the_act(stage: &Stage) -> Self {
        wait_for("the helper to be caught in the act", || {
            stage.leak(300_usize.saturating_sub(zombies(stage).len()));
            Self::attempt(stage)
        })
    }

    fn attempt(stage: &Stage) -> Option<Self> {
        let cgroup = Cgroup::new(Hierarchies::All, 10).unwrap();
        let mut command = reaper(&caller(&stage.scratch), "--call");
        cgroup.adopt(command.process_group(0)).unwrap();
        let mut caller = start(&mut command, &job(stage.pid(), &zombies(stage)));
        // The pauses are too short to be found by polling with sleeps.
        while caller.try_wait().unwrap().is_none() {
            thread::yield_now();
            let Some(&helper_pid) = task::children(caller.id()).first() else { continue };
            let pid = Pid::from_raw(helper_pid as i32).unwrap();
            let Ok(helper) = pidfd_open(pid, PidfdFlags::empty()) else { continue };
            if !is_diverted(stage) || !cgroup.members().contains(&helper_pid) {
                continue;
            }
            let _ = pidfd_send_signal(&helper, Signal::STOP);
            wait_until("the helper to stop", || {
                let is_still = |thread| matches!(task::state(thread), None | Some('T' | 'Z'));
                task::threads(helper_pid).into_iter().all(is_still)
            });
            if is_diverted(stage) && zombies(stage).len() > 130 {
                return Some(Self { caller, helper, helper_pid, _cgroup: cgroup });
            }
            let _ = pidfd_send_signal(&helper, Signal::CONT);
        }
        None
    }

    pub fn signal_helper(&self, signal: Signal) {
        pidfd_send_signal(&self.helper, signal).unwrap();
    }

    pub fn let_helper_finish(&self) {
        self.signal_helper(Signal::CONT);
        self.await_helper();
    }

    pub fn await_helper(&self) {
        let has_exited =
            || task::state(self.helper_pid).is_none() || task::is_zombie(self.helper_pid);
        wait_until("the helper to exit", has_exited);
    }

    pub fn refusal(self) -> Value {
        refusal(&answer(self.caller)).clone()
    }
}

pub fn zombies(stage: &Stage) -> Vec<u32> {
    task::children(stage.pid())
}

/// No fixture blocks the real-time signals by itself.
pub fn is_diverted(stage: &Stage) -> bool {
    task::status_field(stage.pid(), "SigBlk").starts_with("ffff")
}
