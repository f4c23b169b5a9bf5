//! Names a process from the record of its exec, before it can have set a title.

use reaper_common::record::MAX_ARGUMENT_BYTES;

use super::{
    COMM_BYTES, Certainty, Program, Role, cut, file_name, is_a_name, is_plain_word, words,
};
use crate::text::until_nul;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Exec<'a> {
    /// The start of the command line.
    pub arguments: &'a [u8],
    /// The kernel has started an interpreter for the file, as a `#!` line asks.
    pub is_script: bool,
    /// The end of the path that was run. It can be empty where `comm` has all of the name.
    pub path: &'a [u8],
    /// Likewise, the name of the file that it now runs, with links followed.
    pub executable: &'a [u8],
}

impl Program {
    pub fn after_exec(&self, comm: &[u8], exec: Exec<'_>) -> Self {
        let (comm, mut line) = (until_nul(comm), exec.arguments);
        let whole = Some(file_name(exec.path)).filter(|&name| cut(name) == comm);
        let file = whole.unwrap_or(comm);
        if line.first() == Some(&0) {
            // The kernel could not read it.
            line = b"";
        } else if line.len() == MAX_ARGUMENT_BYTES {
            // A last word with no end shows that more may follow.
            line = line.strip_suffix(b"\0").unwrap_or(line);
        }
        let mut program = if exec.is_script {
            // The kernel has put the interpreter first, then its option if any, then the script.
            let interpreter = words(line).map(file_name).find(|&name| name != b"busybox");
            let path = words(line).skip(1).take(2).find(|&path| file_name(path) == file);
            Self::of_script(path.unwrap_or(file), interpreter.unwrap_or(file))
        } else if is_a_name(file) {
            Self::of_binary(file, line)
        } else if Role::of(&self.name).is_runtime() || exec.executable.is_empty() {
            // Runtimes run a copy of themselves from memory.
            self.clone()
        } else {
            Self::of_executable(exec.executable, line)
        };
        if whole.is_none() && comm.len() == COMM_BYTES {
            program.certainty = Certainty::Unread;
        }
        program
    }

    /// busybox goes by its first argument.
    pub(super) fn of_executable(executable: &[u8], command_line: &[u8]) -> Self {
        let first = words(command_line).next().map(file_name).unwrap_or_default();
        let applet = first.strip_prefix(b"-").unwrap_or(first);
        if executable == b"busybox" && is_plain_word(applet) && is_a_name(applet) {
            return Self::of_binary(applet, command_line);
        }
        // Whoever makes a file in memory can call it anything.
        if executable.starts_with(b"memfd:") {
            return Self::named(b"memfd:");
        }
        Self::of_binary(executable, command_line)
    }

    /// What `reaper run` is about to start.
    pub fn of_command(command_line: &[u8]) -> Self {
        Self::of_binary(file_name(until_nul(command_line)), command_line)
    }
}
