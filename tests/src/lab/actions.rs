//! `reaper clean`, and the audit log.

use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use crate::json::whole_lines;
use crate::{Lab, Workload, text, wait_for};

pub const SHORT_GRACES: [&str; 4] = ["--zombie-grace", "300ms", "--orphan-grace", "300ms"];

impl Lab {
    /// `reaper clean --json`, with the exit code checked against the result.
    #[track_caller]
    pub fn clean(&self, finding: &str, flags: &[&str]) -> Value {
        action_from(self.clean_command(finding, flags).spawn().unwrap())
    }

    pub fn clean_command(&self, finding: &str, flags: &[&str]) -> Command {
        let mut command =
            self.reaper(&[&["clean", finding, "--json"], flags, &SHORT_GRACES].concat());
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Returns once `reaper clean` has shown its plan and asked.
    pub fn ask(&self, finding: &str) -> Question {
        let mut child = self.clean_command(finding, &[]).stdin(Stdio::piped()).spawn().unwrap();
        let (mut shown, mut byte) = (Vec::new(), [0]);
        while !shown.ends_with(b"Go ahead? [y/N] ") {
            let read = child.stderr.as_mut().unwrap().read_exact(&mut byte);
            assert!(read.is_ok(), "no question came: {}", String::from_utf8_lossy(&shown));
            shown.push(byte[0]);
        }
        Question { child, plan: String::from_utf8(shown).unwrap() }
    }

    /// The audit log's whole lines.
    pub fn records(&self) -> Vec<Value> {
        whole_lines(&self.scratch.read("audit.jsonl"))
    }

    /// Waits for an action in this workload to be over.
    #[track_caller]
    pub fn last_record(&self, workload: &Workload) -> Value {
        let is_it = |one: &Value| one["cgroup"] == workload.path() && one["result"] != "started";
        wait_for("an action's last record", || self.records().into_iter().find(is_it))
    }
}

/// `reaper clean`, waiting for an answer.
pub struct Question {
    child: Child,
    pub plan: String,
}

impl Question {
    #[track_caller]
    pub fn answer(mut self, answer: &str) -> Value {
        self.child.stdin.take().unwrap().write_all(answer.as_bytes()).unwrap();
        action_from(self.child)
    }
}

/// Waits for `reaper clean --json`, and checks its exit code against its result.
#[track_caller]
pub fn action_from(clean: Child) -> Value {
    let output = clean.wait_with_output().unwrap();
    let Ok(action) = serde_json::from_slice::<Value>(&output.stdout) else {
        panic!("reaper clean: {}\n{}", output.status, String::from_utf8_lossy(&output.stderr));
    };
    let is_well = matches!(text(&action["result"]), "done" | "dry-run");
    assert_eq!(output.status.code(), Some(if is_well { 0 } else { 1 }), "{action:#}");
    action
}
