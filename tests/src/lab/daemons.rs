//! Other ways to start a daemon, and a way to make it lose records.

use std::process::Command;

use rustix::process::Signal;

use crate::{Daemon, Lab, SHORT_GRACES, Workload, container_id};

impl Lab {
    /// With [`SHORT_GRACES`].
    pub fn quick_daemon(&self) -> Daemon {
        self.daemon_with(&SHORT_GRACES)
    }

    /// So that the next daemon starts with no checkpoint and no history.
    pub fn forget_state(&self) {
        std::fs::remove_dir_all(self.scratch.join("state")).unwrap();
    }

    /// As [`Self::daemon`], but a shell script starts it as `"$@"`.
    pub fn daemon_through(&self, shell: &[&str], script: &str) -> Daemon {
        let reaper = self.reaper(&["daemon", "--zombie-grace", "1s", "--orphan-grace", "1s"]);
        let mut command = self.command(&[shell, &["-c", script, "sh"]].concat());
        command.arg(reaper.get_program()).args(reaper.get_args());
        self.confine(&mut command);
        Daemon::start(command, self.scratch.join("daemon.log"))
    }

    /// A container with a daemon of its own, which reports the PIDs of that namespace.
    #[track_caller]
    pub fn with_daemon_inside(&self, init: &[&str], script: &str) -> Workload {
        let daemon =
            format!("{} daemon {} 2>inner.log", self.reaper_in_a_script(), SHORT_GRACES.join(" "));
        let script =
            format!("{daemon} & until grep -qs ready: inner.log; do sleep 0.1; done; {script}");
        let workload = self.workload(&container_id(), &[init, &["sh", "-c", &script]].concat());
        self.scratch.wait_for_text("inner.log", "ready:");
        workload
    }

    /// Confines to this lab every reaper that `command` starts.
    pub fn confine(&self, command: &mut Command) {
        let reaper = self.reaper(&[]);
        command.envs(reaper.get_envs().filter_map(|(name, value)| Some((name, value?))));
    }

    /// A shell command that runs reaper confined to this lab, from inside a container.
    pub fn reaper_in_a_script(&self) -> String {
        let command = self.reaper(&[]);
        let variables = command
            .get_envs()
            .map(|(name, value)| format!("{}='{}' ", name.display(), value.unwrap().display()));
        format!("env {}./reaper", variables.collect::<String>())
    }

    /// Stops the daemon and overfills its ring, so that it misses all until it gets SIGCONT.
    pub fn stop_and_flood(&self, daemon: &Daemon, workload: &Workload) {
        daemon.signal(Signal::STOP);
        // The record of each exec takes over 1 KiB, so these are half again what the ring holds.
        let argument = "x".repeat(200);
        // SAFETY: the call has no preconditions.
        let cpus = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) } as u32;
        let execs = 2500 * cpus.div_ceil(8).next_power_of_two().min(8);
        self.run_in(workload, &format!("for _ in $(seq {execs}); do /bin/true {argument}; done"));
    }
}
