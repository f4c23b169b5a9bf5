//! Calls to the mechanism of `collect`, through [`crate::collect_caller`].

use std::io::Write;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use crate::{Scratch, Solo, procfs, wait_for};

impl Solo {
    /// Asks for these zombies of PID 1.
    pub fn collect_job(&self, zombies: &[u32]) -> Value {
        let identity = |pid| json!({"pid": pid, "start_ticks": procfs::start_ticks(pid)});
        let zombies: Vec<_> = zombies.iter().copied().map(identity).collect();
        json!({"adopter": identity(self.pid()), "zombies": zombies})
    }

    /// One call. [`command`] lists the options.
    #[track_caller]
    pub fn call(&self, option: &str, zombies: &[u32]) -> Value {
        call(&mut command(&self.scratch, option), &self.collect_job(zombies))
    }

    /// Returns the last call's outcome. A loaded machine may keep a thread from stopping in time.
    #[track_caller]
    pub fn collect_all(&self, zombies: &[u32]) -> Value {
        assert!(!zombies.is_empty());
        let mut remaining = zombies.to_vec();
        let outcome = wait_for("the adopter to stop in time", || {
            let answer = self.call("--call", &remaining);
            let collected = answer["outcome"]["collected"].as_array().cloned().unwrap_or_default();
            assert!(remaining.drain(..collected.len()).eq(collected), "{answer}");
            (refusal(&answer) != "did-not-stop").then_some(answer)
        });
        assert!(remaining.is_empty(), "{outcome}");
        assert!(!self.children().iter().any(|child| zombies.contains(child)), "a zombie remains");
        assert_eq!(procfs::status_field(self.pid(), "TracerPid"), "0");
        outcome["outcome"].clone()
    }
}

/// `option` is `--check` or `--call`, or `--` for the helper itself.
pub fn command(scratch: &Scratch, option: &str) -> Command {
    command_of(&scratch.install("collect-caller", "caller"), option)
}

/// As [`command`], with another build of the caller.
pub fn command_of(binary: &Path, option: &str) -> Command {
    let mut command = Command::new(binary);
    command.args(["collect-helper", option]).stdin(Stdio::piped()).stdout(Stdio::piped());
    command
}

/// [`start`], and then [`answer`].
#[track_caller]
pub fn call(command: &mut Command, job: &impl ToString) -> Value {
    answer(start(command, job))
}

pub fn start(command: &mut Command, job: &impl ToString) -> Child {
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(job.to_string().as_bytes()).unwrap();
    child
}

/// The last line that the caller prints.
#[track_caller]
pub fn answer(caller: Child) -> Value {
    let output = caller.wait_with_output().unwrap();
    assert!(output.status.success(), "reaper ended with {}", output.status);
    serde_json::from_str(str::from_utf8(&output.stdout).unwrap().lines().last().unwrap()).unwrap()
}

/// Why the call was refused or cut short.
pub fn refusal(answer: &Value) -> &Value {
    answer.get("refusal").unwrap_or(&answer["outcome"]["cut_short"])
}
