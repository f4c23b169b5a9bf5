//! What a process is called: its program, or the script that an interpreter runs.
//!
//! Arguments go in and only files' names come out, because the rest can hold secrets. So can a
//! title, which a process writes over the kernel's name for it, its `comm`.

mod exec;
mod interpreter;
pub mod known;
mod names;
mod options;
mod package;
mod role;
mod running;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use exec::Exec;
use interpreter::Job;
pub use names::Names;
use options::Interpreter;
pub use package::is_entry_point;
pub use role::Role;
pub use running::{MAX_COMMAND_LINE_BYTES, Running};
use serde::{Deserialize, Serialize};

use crate::text::{printable, until_nul};

const MAX_NAME_BYTES: usize = 64;
/// The kernel cuts a program's name to this length.
pub const COMM_BYTES: usize = 15;
/// Stands for a name that may be a title.
const UNNAMED: &str = "(unnamed)";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Program {
    /// The one that is shown. Already printable.
    pub name: Arc<str>,
    /// Its interpreter, and its script's own file name. Boxed twice, since few have any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    aliases: Option<Arc<Vec<String>>>,
    /// The name is a module's, as in `python -m celery`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_module: bool,
    pub certainty: Certainty,
    pub prompt: Prompt,
    /// A browser under remote control, which is of no use without its owner.
    pub headless_browser: bool,
    /// A shell runs it, whether it has the shell's name or a script's.
    #[serde(default)]
    pub runs_in_shell: bool,
}

/// Whether these are all the names that the process got at its last exec.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Certainty {
    #[default]
    Known,
    /// The name stands in until the command line can be read.
    Unread,
    /// From a checkpoint that kept only one name, and perhaps cut. It is read again.
    Partial,
    /// The command line was read, and does not say. A title has replaced it, it is too long, or it
    /// has an option that reaper does not know.
    Lost,
}

/// Whether the program is a shell that takes its commands from a person.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Prompt {
    #[default]
    Never,
    /// A shell with no script and no `-c`.
    OnTerminal,
    /// A shell started with `-i`.
    Always,
}

impl Program {
    /// `file` must be known to be a file's name.
    pub fn named(file: &[u8]) -> Self {
        let file = until_nul(file);
        let shown = &file[..file.len().min(MAX_NAME_BYTES)];
        let program = Self { name: printable(shown).into(), ..Self::default() };
        if shown == file { program } else { program.also_called(printable(file)) }
    }

    /// Stands in while only its `comm` is known, which is shown if it `is_a_file`'s name. Of any
    /// other, only a word that reaper itself has on a list is.
    pub fn unread(comm: &[u8], is_a_file: bool) -> Self {
        let comm = until_nul(comm);
        let name =
            if is_a_file { comm } else { known::word_in(comm).unwrap_or(UNNAMED).as_bytes() };
        Self { certainty: Certainty::Unread, ..Self::named(name) }
    }

    /// For a process whose files nobody can read: a zombie, or one beyond reaper's sight.
    pub fn unreadable(comm: &[u8]) -> Self {
        Self::unread(comm, is_plain_word(until_nul(comm)))
    }

    /// `file` is the name of the file that it runs, which is no script.
    fn of_binary(file: &[u8], command_line: &[u8]) -> Self {
        let mut words = words(command_line).skip(1);
        let applet = if file == b"busybox" { words.next() } else { Some(file) };
        let Some(interpreter) = applet.and_then(Interpreter::recognise) else {
            return Self {
                headless_browser: is_headless_browser(file, command_line),
                ..Self::named(file)
            };
        };
        let (job, prompt) = interpreter.job(words);
        let program = match job {
            Job::Script(path) => Self::of_script(path, file),
            Job::Module(module) => {
                Self { is_module: true, ..Self::named(module) }.also_called(printable(file))
            }
            Job::Inline => Self::named(file),
            Job::Open if command_line.ends_with(b"\0") => Self::named(file),
            Job::Open => Self { certainty: Certainty::Unread, ..Self::named(file) },
            Job::Unclear => Self { certainty: Certainty::Lost, ..Self::named(file) },
        };
        Self { prompt, runs_in_shell: interpreter.is_shell, ..program }
    }

    fn of_script(path: &[u8], interpreter: &[u8]) -> Self {
        let file = file_name(path);
        let program = match package::of(path) {
            Some(package) => {
                Self::named(&[package, b"/", file].concat()).also_called(printable(file))
            }
            None => Self::named(file),
        };
        let runs_in_shell = Interpreter::recognise(interpreter).is_some_and(|known| known.is_shell);
        Self { runs_in_shell, ..program }.also_called(printable(interpreter))
    }

    pub fn also_called(mut self, alias: String) -> Self {
        if !self.aliases().contains(&alias) {
            Arc::make_mut(self.aliases.get_or_insert_default()).push(alias);
        }
        self
    }

    fn aliases(&self) -> &[String] {
        self.aliases.as_deref().map_or(&[], Vec::as_slice)
    }

    /// Whether it has a name that is no interpreter's, behind which a script could be.
    pub fn is_plain(&self) -> bool {
        &*self.name != UNNAMED && Interpreter::recognise(self.name.as_bytes()).is_none()
    }

    pub fn is_shell(&self) -> bool {
        known::is_bare_shell(&self.name)
    }
}

/// Of NUL-terminated arguments. A last one that was cut short is left out.
fn words(command_line: &[u8]) -> impl Iterator<Item = &[u8]> {
    command_line.split_inclusive(|&byte| byte == 0).map_while(|word| word.strip_suffix(b"\0"))
}

/// As programs' files are called. Most titles have a space, a colon or a slash.
pub fn is_plain_word(name: &[u8]) -> bool {
    let is_plain = |byte: &u8| !byte.is_ascii_punctuation() || b"._+-".contains(byte);
    !name.is_empty() && !name.contains(&b' ') && name.iter().all(is_plain)
}

/// A process that runs `/proc/self/exe` or a descriptor gets a `comm` that names nothing.
fn is_a_name(name: &[u8]) -> bool {
    name != b"exe" && !name.iter().all(u8::is_ascii_digit)
}

fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').find(|part| !part.is_empty()).unwrap_or(path)
}

/// As the kernel keeps it.
fn cut(name: &[u8]) -> &[u8] {
    &name[..name.len().min(COMM_BYTES)]
}

pub fn is_browser(file: &[u8]) -> bool {
    const BROWSERS: [&[u8]; 4] = [b"chrom", b"headless_shell", b"msedge", b"firefox"];
    BROWSERS.iter().any(|name| file.starts_with(name)) && file != b"chromedriver"
}

fn is_headless_browser(file: &[u8], command_line: &[u8]) -> bool {
    // Chromium rewrites its arguments into one string with spaces.
    is_browser(file)
        && command_line
            .split(|&byte| byte == 0 || byte == b' ')
            .any(|word| word.starts_with(b"--headless") || word == b"-headless")
}
