//! Who started whom, as far as looks at the tree have shown it.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::errand::{self, Errand};
use super::process::{Identity, Process};
use crate::host::command_line::program_of;
use reaper_core::program::{Certainty, Program};

const MAX_REMEMBERED: usize = 65_536;
const MAX_ANCESTORS: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub program: Program,
    /// The process's `layout` and `comm` when `program` was read.
    read_as: Option<([u64; 3], Vec<u8>)>,
    /// Its command line does not answer.
    pub is_stuck: bool,
    /// It comes, or may come, from a process that `--allow` names.
    pub has_allowed_ancestor: bool,
    /// It is the keeper or the witness, of this run or of one within it.
    pub is_helper: bool,
    /// From the command down.
    pub ancestors: Vec<Arc<str>>,
    /// False if ancestors may be missing after the first.
    pub is_complete: bool,
}

impl Origin {
    pub fn name(&self) -> &Arc<str> {
        &self.program.name
    }

    /// Reads what the process runs, unless that cannot have changed.
    fn renew(&mut self, process: &Process) {
        let now = (process.layout, process.comm.clone());
        if self.read_as.as_ref() == Some(&now) {
            return;
        }
        let (pid, comm) = (process.identity.pid, process.comm.clone());
        let read = move || program_of(pid, &comm, false);
        let read =
            (!process.is_stuck_in_exec()).then(|| errand::run(Errand::CommandLine(pid), read));
        let read = read.flatten();
        self.is_stuck = read.is_none();
        let is_same_exec = !process.has_executed
            || self.read_as.as_ref().is_some_and(|(layout, _)| *layout == process.layout);
        match read.flatten() {
            // A title has replaced what was known.
            Some(program) if is_same_exec && program.certainty != Certainty::Known => {
                if self.program.certainty != Certainty::Known {
                    self.program = program;
                }
            }
            Some(program) => self.program = program,
            // It is stuck, or exits, or is in the midst of an exec.
            None if is_same_exec => return,
            None => return self.program.certainty = Certainty::Unread,
        }
        self.read_as = Some(now);
    }

    /// Until its first exec, a child runs what its parent does.
    fn child(&self) -> Self {
        let mut child = Self { read_as: None, ..self.clone() };
        child.ancestors.extend((!self.is_helper).then(|| self.name().clone()));
        if child.ancestors.len() > MAX_ANCESTORS {
            child.ancestors.remove(1);
            child.is_complete = false;
        }
        child
    }
}

pub struct Lineage {
    command: Origin,
    /// Two generations, so that the dead are forgotten but one missed look loses nothing.
    seen_now: FxHashMap<Identity, Origin>,
    seen_before: FxHashMap<Identity, Origin>,
}

impl Lineage {
    /// The command may end before the first look, so its name starts as its arguments give it.
    pub fn new(command: &[OsString]) -> Self {
        let words = command.iter().flat_map(|word| word.as_bytes().iter().copied().chain([0]));
        Self {
            command: Origin {
                program: Program::of_command(&words.collect::<Vec<_>>()),
                read_as: None,
                is_stuck: false,
                has_allowed_ancestor: false,
                is_helper: false,
                ancestors: Vec::new(),
                is_complete: true,
            },
            seen_now: FxHashMap::default(),
            seen_before: FxHashMap::default(),
        }
    }

    pub fn command_name(&self) -> Arc<str> {
        self.command.name().clone()
    }

    pub fn begin_look(&mut self) {
        self.seen_before = std::mem::take(&mut self.seen_now);
    }

    pub fn note_command(&mut self, process: &Process) -> Origin {
        if process.has_executed {
            self.command.renew(process);
        }
        self.remember(process.identity, self.command.clone())
    }

    /// `parent` is `None` for a process that the wrapper has adopted.
    pub fn note(&mut self, process: &Process, parent: Option<Identity>) -> Origin {
        let mut origin = match (self.known(process.identity), parent.and_then(|it| self.known(it)))
        {
            (Some(known), _) => known.clone(),
            (None, Some(parent)) => parent.child(),
            (None, None) => Origin {
                program: Program::unreadable(&process.comm),
                is_complete: false,
                ..self.command.child()
            },
        };
        if origin.read_as.is_none() && process.has_executed {
            origin.program = Program::unreadable(&process.comm);
        }
        origin.renew(process);
        self.remember(process.identity, Origin { is_helper: process.is_helper(), ..origin })
    }

    /// It stays so after that ancestor has let go of it.
    pub fn note_allowed_ancestor(&mut self, identity: Identity) {
        if let Some(origin) = self.seen_now.get_mut(&identity) {
            origin.has_allowed_ancestor = true;
        }
    }

    pub fn is_known(&self, identity: Identity) -> bool {
        self.known(identity).is_some()
    }

    fn known(&self, identity: Identity) -> Option<&Origin> {
        self.seen_now.get(&identity).or_else(|| self.seen_before.get(&identity))
    }

    fn remember(&mut self, identity: Identity, origin: Origin) -> Origin {
        if self.seen_now.len() < MAX_REMEMBERED {
            self.seen_now.insert(identity, origin.clone());
        }
        origin
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deep_lineage_keeps_the_command_and_the_nearest_ancestors() {
        let command = Lineage::new(&["/bin/sh".into(), "ci/job.sh".into()]).command;
        let deep = (1..=40).fold(command, |parent, depth| Origin {
            program: Program::named(depth.to_string().as_bytes()),
            ..parent.child()
        });
        assert_eq!(deep.ancestors.len(), MAX_ANCESTORS);
        assert_eq!((&*deep.ancestors[0], &*deep.ancestors[MAX_ANCESTORS - 1]), ("job.sh", "39"));
        assert!(!deep.is_complete);
    }
}
