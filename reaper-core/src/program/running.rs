//! Names a process whose exec was not seen. It may have set a title since.

use super::options::Interpreter;
use super::{Certainty, Program, cut, file_name, is_a_name, is_plain_word, known, words};
use crate::text::{printable, until_nul};

pub const MAX_COMMAND_LINE_BYTES: usize = 4096;

/// What `/proc` says of it.
#[derive(Clone, Copy)]
pub struct Running<'a> {
    pub comm: &'a [u8],
    pub command_line: &'a [u8],
    /// The path of the file that it runs, which no title changes. It takes privilege to read.
    pub executable: Option<&'a [u8]>,
    /// The kernel has compared `comm` with that file's name.
    pub is_named_after_file: bool,
    /// Whether the process would find a file by this path.
    pub finds_file: &'a dyn Fn(&[u8]) -> bool,
}

impl Program {
    pub fn of_running(running: Running<'_>) -> Self {
        let (comm, mut line) = (until_nul(running.comm), running.command_line);
        if line.len() == MAX_COMMAND_LINE_BYTES {
            line = line.strip_suffix(b"\0").unwrap_or(line);
        }
        let running = Running { comm, command_line: line, ..running };
        let mut program = match running.executable {
            Some(path) => running.with(path.strip_suffix(b" (deleted)").unwrap_or(path)),
            None => running.without_executable(),
        };
        if program.certainty == Certainty::Unread {
            program.certainty = Certainty::Lost;
        }
        program
    }

    fn lost(self) -> Self {
        Self { certainty: Certainty::Lost, ..self }
    }
}

impl Running<'_> {
    fn with(self, path: &[u8]) -> Program {
        let is_in_memory = path.starts_with(b"/memfd:");
        let executable = if is_in_memory { &path[1..] } else { file_name(path) };
        let invoked_as = self.invoked_as();
        if let Some(interpreter) = Interpreter::recognise(executable) {
            // `sh` is a link to another shell.
            let is_its = |other: &Interpreter| {
                other.names == interpreter.names || (other.is_shell && interpreter.is_shell)
            };
            if Interpreter::recognise(invoked_as).is_some_and(is_its) {
                return self.interpreted(invoked_as);
            }
        } else if cut(executable) == self.comm || !is_a_name(self.comm) {
            return Program::of_executable(executable, self.command_line);
        }
        if executable == b"busybox" && Interpreter::recognise(invoked_as).is_some() {
            return self.interpreted(invoked_as);
        }
        match self.file_behind_comm().filter(|(_, path)| (self.finds_file)(path)) {
            Some((0, path)) => Program::of_binary(file_name(path), self.command_line),
            Some((_, path)) => Program::of_script(path, executable),
            // Its applets need no link.
            None if executable == b"busybox" && self.is_run_as_comm() => {
                Program::of_executable(executable, self.command_line)
            }
            None => self.titled(executable),
        }
    }

    fn titled(self, executable: &[u8]) -> Program {
        let is_a_program = |word: &&str| Interpreter::recognise(word.as_bytes()).is_none();
        let Some(word) = known::word_in(self.comm).filter(is_a_program) else {
            return Program::of_executable(executable, b"").lost();
        };
        let program = Program::named(word.as_bytes()).also_called(printable(executable));
        // As `npm run dev`, it has only put its own arguments there.
        if known::is_launcher(word) { program } else { program.lost() }
    }

    fn without_executable(self) -> Program {
        let invoked_as = self.invoked_as();
        if Interpreter::recognise(invoked_as).is_some() {
            let program = self.interpreted(invoked_as);
            let is_its = cut(invoked_as) == self.comm || self.file_behind_comm().is_some();
            if is_its || self.is_named_after_file {
                return program;
            }
        }
        match self.file_behind_comm() {
            Some((0, path)) if self.is_run_as_comm() => {
                Program::of_binary(file_name(path), self.command_line)
            }
            _ => Program::unread(self.comm, self.is_named_after_file),
        }
        .lost()
    }

    /// A login shell has a dash before its name.
    fn invoked_as(&self) -> &[u8] {
        let name = file_name(until_nul(self.command_line));
        name.strip_prefix(b"-").unwrap_or(name)
    }

    fn interpreted(self, interpreter: &[u8]) -> Program {
        let program = Program::of_binary(interpreter, self.command_line);
        if let Some((1.., path)) = self.file_behind_comm()
            && program.certainty != Certainty::Known
            && (self.finds_file)(path)
        {
            // Its `#!` line has an option that reaper does not know.
            return Program::of_script(path, interpreter);
        }
        // A title can be the interpreter's own name.
        if program.runs_in_shell || self.has_arguments() { program } else { program.lost() }
    }

    /// The word that `comm` was cut from, and its place. A `#!` line puts two words before it at most.
    fn file_behind_comm(&self) -> Option<(usize, &[u8])> {
        let mut first_words = words(self.command_line).take(3).enumerate();
        first_words.find(|(_, word)| cut(file_name(word)) == self.comm)
    }

    /// A title is one word with no folder, and only padding after it.
    fn is_run_as_comm(&self) -> bool {
        let first = until_nul(self.command_line);
        cut(file_name(first)) == self.comm
            && is_plain_word(file_name(first))
            && (first.contains(&b'/') || self.has_arguments())
    }

    fn has_arguments(&self) -> bool {
        let rest = &self.command_line[until_nul(self.command_line).len()..];
        rest.iter().any(|&byte| byte != 0 && byte != b' ')
    }
}
