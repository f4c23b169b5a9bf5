//! How a run ended: its exit status, and the JSON for `--report`.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::{Value, json};

use super::lineage::Origin;
use super::{Job, status};
use reaper_core::text::printable;

/// Of leaked processes, and again of allowed ones.
pub const MAX_LISTED: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Exited,
    TimedOut,
    /// The command outlasted a signal that asked it to end.
    Overdue {
        signal: i32,
    },
    FrontKilled,
    ParentEnded,
    KeeperKilled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Terminated,
    Killed,
    /// It ended after the grace, but before a signal reached it.
    Exited,
    Survived,
    /// It still runs, and we may not signal it.
    Refused,
    Allowed,
}

pub struct Leftover {
    pub pid: u32,
    pub origin: Origin,
    pub held_output: Option<bool>,
    pub outcome: Outcome,
}

pub struct Leftovers {
    pub leaked: Vec<Leftover>,
    pub unlisted: usize,
    pub allowed: Vec<Leftover>,
    /// Nothing is still running that was not allowed.
    pub all_ended: bool,
}

impl Leftovers {
    pub fn leak_count(&self) -> usize {
        self.leaked.len() + self.unlisted
    }
}

pub struct Report {
    pub command: Arc<str>,
    pub ending: Ending,
    /// `None` if the command could not be ended, or its status was lost with the keeper.
    pub command_status: Option<u8>,
    pub leftovers: Leftovers,
}

impl Report {
    pub fn exit_code(&self, job: &Job) -> u8 {
        let has_leaked = self.leftovers.leak_count() > 0 || !self.leftovers.all_ended;
        match self.command_status {
            _ if self.ending == Ending::TimedOut => status::TIMED_OUT,
            Some(0) if job.fail_on_leak && has_leaked => status::LEAKED,
            Some(status) => status,
            None => status::OWN_FAILURE,
        }
    }

    pub fn to_json(&self, exit_code: u8) -> Value {
        let entry = |Leftover { pid, origin, held_output, outcome }: &Leftover| {
            json!({
                "pid": pid,
                "name": origin.name(),
                "held_output": held_output,
                "lineage": origin.ancestors.iter().chain([origin.name()]).collect::<Vec<_>>(),
                "lineage_complete": origin.is_complete,
                "outcome": outcome,
            })
        };
        json!({
            "schema": 1,
            "exit_code": exit_code,
            "timed_out": self.ending == Ending::TimedOut,
            "leaked": self.leftovers.leaked.iter().map(entry).collect::<Value>(),
            "unlisted": self.leftovers.unlisted,
            "allowed": self.leftovers.allowed.iter().map(entry).collect::<Value>(),
            "all_ended": self.leftovers.all_ended,
        })
    }
}

/// Created before the command starts, so that a bad path does not cost a whole run.
pub struct ReportFile {
    file: File,
    path: PathBuf,
}

impl ReportFile {
    pub fn create(path: &Path) -> Result<Self> {
        let file = File::create(path).with_context(|| complaint(path))?;
        // The wrapper leaves its working directory.
        Ok(Self { file, path: std::path::absolute(path).with_context(|| complaint(path))? })
    }

    pub fn write(mut self, report: &Value) -> Result<()> {
        // Jobs clean their working folders.
        if self.file.metadata().is_ok_and(|file| file.is_file() && file.nlink() == 0) {
            self = Self::create(&self.path)?;
        }
        self.file.write_all(format!("{report}\n").as_bytes()).with_context(|| complaint(&self.path))
    }
}

fn complaint(path: &Path) -> String {
    format!("cannot write the report to {}", printable(path.as_os_str().as_encoded_bytes()))
}
