//! What a process is called: its program, or the script that an interpreter runs.
//! Arguments go in and only a name comes out, because the others can hold secrets.

mod interpreter;
pub mod known;
mod role;
mod running;

use std::sync::Arc;

use interpreter::{Interpreter, Job};
use reaper_common::record::MAX_ARGUMENT_BYTES;
pub use role::Role;
pub use running::MAX_COMMAND_LINE_BYTES;
use serde::{Deserialize, Serialize, Serializer};

use crate::text::{printable, until_nul};

const MAX_NAME_BYTES: usize = 64;
/// The kernel cuts a program's name to this length.
pub const COMM_BYTES: usize = 15;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Program {
    /// Already printable.
    pub name: Arc<str>,
    /// The kernel's name for it, if that has several words and may be a title. It can then hold
    /// arguments. So rules and ignore entries match it, but only its first word is shown or stored.
    #[serde(default, skip_serializing_if = "Option::is_none", serialize_with = "first_word")]
    pub title: Option<Arc<String>>,
    /// The name is a module's, as in `python -m celery`, and `title` has the interpreter's.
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

/// Whether a name is the one that the process got at its last exec.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Certainty {
    #[default]
    Known,
    /// The name stands in until the command line can be read.
    Unread,
    /// The command line was read, and no longer says. A title has replaced it, or it is too long.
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
    /// A program that goes by the kernel's 15-byte name.
    pub fn named(comm: &[u8]) -> Self {
        let name = until_nul(comm);
        Self { name: printable(&name[..name.len().min(MAX_NAME_BYTES)]).into(), ..Self::default() }
    }

    /// A program of which only the kernel's name is known so far.
    pub fn unread(comm: &[u8]) -> Self {
        Self::named(comm).uncertain(Certainty::Unread)
    }

    fn uncertain(mut self, certainty: Certainty) -> Self {
        self.certainty = certainty;
        let words = self.name.split_once(' ').filter(|(first, _)| !first.is_empty());
        // tmux calls its server "tmux: server".
        if let Some((first, _)) = words.filter(|_| Role::of(&self.name) == Role::Application) {
            let name = first.into();
            self.title = Some(Arc::new(std::mem::replace(&mut self.name, name).to_string()));
        }
        self
    }

    /// `command_line` is NUL-terminated arguments; a last one that was cut short is ignored.
    pub fn identify(comm: &[u8], command_line: &[u8]) -> Self {
        let comm = until_nul(comm);
        match interpreted(command_line) {
            Some((_, Job { module: Some(module), .. })) => Self {
                title: Some(Arc::new(Self::named(comm).name.to_string())),
                is_module: true,
                ..Self::named(module)
            },
            Some((interpreter, job)) => Self {
                prompt: job.prompt,
                runs_in_shell: interpreter.is_shell,
                ..Self::named(job.script.map_or(comm, file_name))
            },
            None => Self {
                headless_browser: is_headless_browser(comm, command_line),
                ..Self::named(comm)
            },
        }
    }

    /// `command_line` is from the record of the exec, which may not have all of it.
    pub fn after_exec(&self, comm: &[u8], command_line: &[u8]) -> Self {
        let mut program = self.replaced_by(comm, command_line);
        let is_cut_before_script = command_line.len() == MAX_ARGUMENT_BYTES
            && interpreted(command_line).is_some_and(|(_, job)| job.is_open);
        let is_blank = command_line.first() == Some(&0) && program.is_interpreter();
        if is_cut_before_script || is_blank {
            program.certainty = Certainty::Unread;
        }
        program
    }

    /// Running `/proc/self/exe` or a descriptor leaves a comm that names nothing. A multi-call
    /// program such as busybox then goes by its first argument, and any other stays what it was.
    fn replaced_by(&self, comm: &[u8], command_line: &[u8]) -> Self {
        let first = command_line.split(|&byte| byte == 0 || byte == b' ').next();
        match file_name(first.unwrap_or_default()) {
            _ if is_a_name(until_nul(comm)) => Self::identify(comm, command_line),
            applet if is_a_name(applet) && !Role::of(&self.name).is_runtime() => {
                Self::identify(applet, command_line)
            }
            _ => self.clone(),
        }
    }

    /// Shows only the first word of a name that has several, since the others may be arguments.
    pub fn without_title(self) -> Self {
        let certainty = self.certainty;
        self.uncertain(certainty)
    }

    /// What a rule's `name` must match.
    pub fn title_or_name(&self) -> &str {
        self.title.as_deref().map_or(&self.name, String::as_str)
    }

    /// Whether the name is an interpreter's own, and not that of a script.
    pub fn is_interpreter(&self) -> bool {
        Interpreter::recognise(self.name.as_bytes()).is_some()
    }

    pub fn is_shell(&self) -> bool {
        known::is_bare_shell(&self.name)
    }
}

/// With the space after it, which shows that it was cut.
fn first_word<S: Serializer>(
    title: &Option<Arc<String>>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    title.as_ref().and_then(|title| title.split_inclusive(' ').next()).serialize(serializer)
}

fn is_a_name(name: &[u8]) -> bool {
    name != b"exe" && !name.iter().all(u8::is_ascii_digit)
}

/// `None` unless the command line is an interpreter's.
fn interpreted(command_line: &[u8]) -> Option<(&'static Interpreter, Job<'_>)> {
    let mut arguments = command_line
        .split_inclusive(|&byte| byte == 0)
        .map_while(|argument| argument.strip_suffix(b"\0"));
    let invoked_as = arguments.by_ref().map(file_name).find(|name| name != b"busybox")?;
    // A script run through its `#!` line has its own name as comm, and a login shell has a dash.
    let interpreter = Interpreter::recognise(invoked_as.strip_prefix(b"-").unwrap_or(invoked_as))?;
    Some((interpreter, interpreter.job(arguments)))
}

fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').find(|part| !part.is_empty()).unwrap_or(path)
}

fn is_headless_browser(comm: &[u8], command_line: &[u8]) -> bool {
    const BROWSERS: [&[u8]; 4] = [b"chrom", b"headless_shell", b"msedge", b"firefox"];
    // Chromium rewrites its arguments into one string with spaces.
    BROWSERS.iter().any(|name| comm.starts_with(name))
        && command_line
            .split(|&byte| byte == 0 || byte == b' ')
            .any(|word| word.starts_with(b"--headless") || word == b"-headless")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn identify(comm: &str, words: &str) -> Program {
        let command_line = words.replace(' ', "\0") + "\0";
        Program::identify(comm.as_bytes(), command_line.as_bytes())
    }

    #[test]
    fn scripts_go_by_their_file_name() {
        for (comm, words, name) in [
            ("node", "node /srv/daemon.js --token x", "daemon.js"),
            ("node", "node --max-old-space-size=99 -r dotenv app.js", "app.js"),
            ("node", "node --require hook --enable-source-maps app.js", "app.js"),
            ("tool-a.sh", "/bin/sh ./tool-a.sh x", "tool-a.sh"),
            ("a-very-long-scr", "/bin/bash -eu /a-very-long-script.sh", "a-very-long-script.sh"),
            ("bash", "bash -euo pipefail run.sh", "run.sh"),
            ("bash", "bash --norc +x -- run.sh", "run.sh"),
            ("python3.11", "/usr/bin/python3.11 -u -W ignore -Xdev w.py", "w.py"),
            ("python3", "python3 -m celery -A SECRET", "celery"),
            ("python3", "python3 -Bumhttp.server 80", "http.server"),
            ("busybox", "busybox sh job.sh", "job.sh"),
            ("perl", "perl -w -I lib x.pl", "x.pl"),
            ("java", "java -Xmx1g -jar /opt/app.jar", "app.jar"),
            ("sleep", "sleep 100", "sleep"),
        ] {
            assert_eq!(&*identify(comm, words).name, name, "{words}");
        }
    }

    #[test]
    fn an_option_value_is_never_a_name() {
        for (comm, words) in [
            ("sh", "sh -c SECRET"),
            ("bash", "bash -lc SECRET arg0.sh"),
            ("bash", "bash -o pipefail -c SECRET"),
            ("sh", "sh -s SECRET"),
            ("node", "node -e SECRET x.js"),
            ("node", "node --eval=1 SECRET"),
            ("node", "node -pe SECRET"),
            ("node", "node --option-from-the-future SECRET"),
            ("node", "node - SECRET"),
            ("python3", "python3 -uc SECRET"),
            ("python3", "python3 -cpass SECRET"),
            ("python3", "python3 -m /no/SECRET"),
            ("perl", "perl -lne SECRET"),
            ("ruby", "ruby -e SECRET"),
            ("php", "php -r SECRET"),
            ("java", "java -cp SECRET Main"),
        ] {
            assert_eq!(&*identify(comm, words).name, comm, "{words}");
        }
    }

    #[test]
    fn running_itself_again_renames_only_a_multi_call_program() {
        for (before, comm, command_line, after) in [
            ("sh", "exe", "tail\0-f\0", "tail"),
            ("sh", "exe", "sh\0job.sh\0", "job.sh"),
            ("sh", "exe", "tail --token SECRET\0", "tail"),
            ("sh", "sleep", "other\0", "sleep"),
            ("chromium", "exe", "/proc/self/exe\0--type=utility\0", "chromium"),
            ("loader", "3", "", "loader"),
            ("dockerd", "exe", "docker-untar\0", "dockerd"),
        ] {
            let before = Program::named(before.as_bytes());
            assert_eq!(&*before.after_exec(comm.as_bytes(), command_line.as_bytes()).name, after);
        }
    }

    #[test]
    fn a_cut_argument_is_not_a_name() {
        assert_eq!(&*Program::identify(b"node", b"node\0/srv/priv").name, "node");
    }

    #[test]
    fn an_exec_record_that_ends_before_the_script_leaves_the_name_unread() {
        let long = |start: &str| {
            let mut line = start.replace(' ', "\0").into_bytes();
            line.resize(MAX_ARGUMENT_BYTES, b'x');
            line
        };
        for (comm, line, certainty) in [
            ("java", long("java -cp "), Certainty::Unread),
            ("node", vec![0; 40], Certainty::Unread),
            ("java", long("java -jar app.jar "), Certainty::Known),
            ("sh", long("sh -c "), Certainty::Known),
            ("make", long("make "), Certainty::Known),
        ] {
            let program = Program::default().after_exec(comm.as_bytes(), &line);
            assert_eq!(program.certainty, certainty, "{comm}");
        }
    }

    #[test]
    fn only_shells_without_a_script_prompt() {
        assert_eq!(identify("bash", "-bash").prompt, Prompt::OnTerminal);
        assert_eq!(identify("bash", "bash --norc -i").prompt, Prompt::Always);
        assert_eq!(identify("bash", "bash -c x").prompt, Prompt::Never);
        assert_eq!(identify("bash", "bash x.sh -i").prompt, Prompt::Never);
        assert_eq!(identify("python3", "python3 -i").prompt, Prompt::Never);
    }
}
