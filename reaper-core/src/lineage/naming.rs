//! Gives processes whose exec was not seen the names that were read from `/proc`.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Key, Process, Table, WorkloadId};
use crate::program::{Certainty, Program};
use crate::record::Flags;

/// A live process whose command line is yet to be read.
#[derive(Clone, Copy)]
pub struct Unnamed {
    pub key: Key,
    pub pid: u32,
    pub comm: [u8; 16],
    pub is_named_after_file: bool,
    pub workload: Option<WorkloadId>,
    /// It is in uninterruptible sleep, so a read may well wait.
    pub is_blocked: bool,
    execs: u16,
}

impl Unnamed {
    pub fn of(process: &Process) -> Option<Self> {
        (awaits_name(process) && process.pid != 0).then(|| Self {
            key: process.key,
            pid: process.pid,
            comm: process.comm,
            is_named_after_file: process.flags.contains(Flags::NAMED_AFTER_FILE),
            workload: process.workload(),
            is_blocked: process.was_seen(Flags::BLOCKED),
            execs: process.execs,
        })
    }
}

fn awaits_name(process: &Process) -> bool {
    matches!(process.program.certainty, Certainty::Unread | Certainty::Partial)
        && process.ending.is_none()
}

impl Table {
    pub fn unnamed(&self) -> impl Iterator<Item = Unnamed> {
        self.all().filter_map(Unnamed::of)
    }

    pub fn name_all(&mut self, readings: Vec<(Unnamed, Program)>) {
        let mut titled = FxHashMap::default();
        for (asked, program) in readings {
            // If it has called exec since it was asked about, its old comm only looks like a title.
            let was_seen_renamed = self
                .get(asked.key)
                .is_some_and(|one| one.seen.is_some() && !one.was_seen(Flags::NAMED_AFTER_FILE));
            let is_titled = was_seen_renamed && program.names(&asked.comm).title().is_some();
            if let Some(name) = self.name(&asked, program).filter(|_| is_titled) {
                titled.insert((asked.workload, asked.comm), name);
            }
        }
        if titled.is_empty() {
            return;
        }
        // A zombie has only its `comm`, and inherits a title from whoever forked it.
        for process in self.processes.values_mut().filter(|process| process.is_unread()) {
            if let Some(name) = titled.get(&(process.workload(), process.comm)) {
                process.program.name = name.clone();
            }
        }
    }

    /// Gives the name, unless the process has called exec meanwhile or has ended.
    fn name(&mut self, asked: &Unnamed, program: Program) -> Option<Arc<str>> {
        let is_as_asked =
            |process: &&mut Process| awaits_name(process) && process.execs == asked.execs;
        let process = self.get_mut(asked.key).filter(is_as_asked)?;
        if process.program.certainty == Certainty::Partial && program.certainty == Certainty::Lost {
            // It has set a title since an earlier daemon saw its exec.
            process.program.certainty = Certainty::Lost;
            return Some(process.program.name.clone());
        }
        let name = program.name.clone();
        process.program = program;
        for key in self.keys_of_children(asked.key) {
            let Some(child) = self.get_mut(key) else { continue };
            let was_forked_under_this_name = child.birth_parent() == Some(asked.key)
                && child.seen.is_some()
                && !child.was_seen(Flags::PREDATES_PARENT_EXEC);
            if was_forked_under_this_name {
                child.forked_by.get_or_insert_with(|| name.clone());
            }
        }
        Some(name)
    }
}
