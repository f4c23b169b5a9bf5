//! Who started whom, as far as looks at the tree have shown it.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::process::{Identity, Process};
use crate::host::command_line::command_line;
use reaper_core::program::Program;
use reaper_core::text::{printable, until_nul};

const MAX_REMEMBERED: usize = 65_536;
const MAX_ANCESTORS: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub name: Arc<str>,
    /// What else `--allow` may call it. This can hold arguments, and is never shown.
    pub title: Option<Arc<String>>,
    /// It is the keeper or the witness, of this run or of one within it.
    pub is_helper: bool,
    /// From the command down.
    pub ancestors: Vec<Arc<str>>,
    /// False if ancestors may be missing after the first.
    pub is_complete: bool,
}

impl Origin {
    fn renamed(&self, program: Program) -> Self {
        Self { name: program.name, title: program.title, ..self.clone() }
    }

    fn child(&self, program: Program) -> Self {
        let mut child = self.renamed(program);
        child.ancestors.extend((!self.is_helper).then(|| self.name.clone()));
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
        let program = command.first().and_then(|program| Path::new(program).file_name());
        let words = command.iter().flat_map(|word| word.as_bytes().iter().copied().chain([0]));
        let name =
            Program::identify(program.unwrap_or_default().as_bytes(), &words.collect::<Vec<_>>())
                .name;
        Self {
            command: Origin {
                name,
                title: None,
                is_helper: false,
                ancestors: Vec::new(),
                is_complete: true,
            },
            seen_now: FxHashMap::default(),
            seen_before: FxHashMap::default(),
        }
    }

    pub fn command_name(&self) -> Arc<str> {
        self.command.name.clone()
    }

    pub fn begin_look(&mut self) {
        self.seen_before = std::mem::take(&mut self.seen_now);
    }

    pub fn note_command(&mut self, process: &Process) -> Origin {
        if process.has_executed {
            self.command = self.command.renamed(current_program(process, Some(&self.command)));
        }
        self.remember(process.identity, self.command.clone())
    }

    /// `parent` is `None` for a process that the wrapper has adopted.
    pub fn note(&mut self, process: &Process, parent: Option<Identity>) -> Origin {
        let known = self.known(process.identity);
        let program = current_program(process, known);
        let origin = match (known, parent.and_then(|parent| self.known(parent))) {
            (Some(known), _) => known.renamed(program),
            (None, Some(parent)) => parent.child(program),
            (None, None) => Origin { is_complete: false, ..self.command.child(program) },
        };
        self.remember(process.identity, Origin { is_helper: process.is_helper(), ..origin })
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

fn current_program(process: &Process, known: Option<&Origin>) -> Program {
    match (command_line(process.identity.pid), known) {
        // An exiting process has lost its arguments, and with them the name of its script.
        (arguments, Some(known)) if arguments.is_empty() => {
            Program { name: known.name.clone(), title: known.title.clone(), ..Program::default() }
        }
        (arguments, _) => {
            let program = Program::identify(&process.comm, &arguments);
            if is_title(&program.name, &process.comm, &arguments) {
                return program.without_title();
            }
            program
        }
    }
}

/// A title replaces the arguments too, so a path that still ends in the name shows a file's.
fn is_title(name: &str, comm: &[u8], arguments: &[u8]) -> bool {
    let comm = until_nul(comm);
    let is_its_file = |path: &[u8]| {
        let slash = path.iter().rposition(|&byte| byte == b'/');
        slash.is_some_and(|slash| path[slash + 1..].starts_with(comm))
    };
    name == printable(comm) && !arguments.split(|&byte| byte == 0).take(2).any(is_its_file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deep_lineage_keeps_the_command_and_the_nearest_ancestors() {
        let command = Lineage::new(&["/bin/sh".into(), "ci/job.sh".into()]).command;
        let deep = (1..=40).fold(command, |parent, depth| {
            parent.child(Program::named(depth.to_string().as_bytes()))
        });
        assert_eq!(deep.ancestors.len(), MAX_ANCESTORS);
        assert_eq!((&*deep.ancestors[0], &*deep.ancestors[MAX_ANCESTORS - 1]), ("job.sh", "39"));
        assert!(!deep.is_complete);
    }
}
