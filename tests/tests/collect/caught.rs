//! Holds an action still in the middle of a pause, so that a test can act at that moment.

use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::Child;
use std::thread;

use reaper_tests::{Cgroup, Hierarchies, Solo, collect_call, procfs, wait_for, wait_until};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use serde_json::Value;

/// An action whose helper is held by SIGSTOP, at a moment when it has diverted the adopter.
pub struct Caught {
    pub caller: Child,
    helper: OwnedFd,
    helper_pid: u32,
    _cgroup: Cgroup,
}

impl Caught {
    /// Leaves the adopter with more zombies than one pause can take.
    pub fn in_the_act(solo: &Solo) -> Self {
        wait_for("the helper to be caught in the act", || {
            solo.leak(300_usize.saturating_sub(solo.children().len()));
            Self::attempt(solo)
        })
    }

    fn attempt(solo: &Solo) -> Option<Self> {
        let cgroup = Cgroup::new(Hierarchies::All, 10).unwrap();
        let mut command = collect_call::command(&solo.scratch, "--call");
        cgroup.adopt(command.process_group(0)).unwrap();
        let mut caller = collect_call::start(&mut command, &solo.collect_job(&solo.children()));
        // The pauses are too short to be found by polling with sleeps.
        while caller.try_wait().unwrap().is_none() {
            thread::yield_now();
            let Some(&helper_pid) = procfs::children(caller.id()).first() else { continue };
            let pid = Pid::from_raw(helper_pid as i32).unwrap();
            let Ok(helper) = pidfd_open(pid, PidfdFlags::empty()) else { continue };
            if !is_diverted(solo) || !cgroup.members().contains(&helper_pid) {
                continue;
            }
            let _ = pidfd_send_signal(&helper, Signal::STOP);
            wait_until("the helper to stop", || {
                let is_still = |thread| matches!(procfs::state(thread), None | Some('T' | 'Z'));
                procfs::threads(helper_pid).into_iter().all(is_still)
            });
            if is_diverted(solo) && solo.children().len() > 130 {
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
            || procfs::state(self.helper_pid).is_none() || procfs::is_zombie(self.helper_pid);
        wait_until("the helper to exit", has_exited);
    }

    pub fn refusal(self) -> Value {
        collect_call::refusal(&collect_call::answer(self.caller)).clone()
    }
}

/// No fixture blocks the real-time signals by itself.
pub fn is_diverted(solo: &Solo) -> bool {
    procfs::status_field(solo.pid(), "SigBlk").starts_with("ffff")
}
