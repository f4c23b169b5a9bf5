//! Finds the script among an interpreter's arguments. In doubt there is none: a wrong guess
//! would publish an argument.

use super::Prompt;
use super::options::{INTERPRETERS, Interpreter, Operand, SHELL_SETTINGS};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Job<'a> {
    Script(&'a [u8]),
    Module(&'a [u8]),
    /// The code is in an argument or a class, or comes from stdin.
    Inline,
    /// The arguments ended before they said what to run.
    Open,
    /// An option was not understood.
    Unclear,
}

impl Interpreter {
    pub fn recognise(program: &[u8]) -> Option<&'static Self> {
        let is_version = |byte: &u8| byte.is_ascii_digit() || *byte == b'.';
        let stem = &program[..=program.iter().rposition(|byte| !is_version(byte))?];
        INTERPRETERS.iter().find(|known| is_among(stem, known.names))
    }

    pub fn job<'a>(&self, mut words: impl Iterator<Item = &'a [u8]>) -> (Job<'a>, Prompt) {
        let mut is_interactive = false;
        let job = loop {
            let Some(word) = words.next() else { break Job::Open };
            if let Some(job) = self.take_word(word, &mut words, &mut is_interactive) {
                break job;
            }
        };
        let prompt = match job {
            _ if !self.is_shell => Prompt::Never,
            _ if is_interactive => Prompt::Always,
            // It may be a person's shell, whose jobs are not its own.
            Job::Open | Job::Unclear => Prompt::OnTerminal,
            _ => Prompt::Never,
        };
        (job, prompt)
    }

    /// `None` if it was an option, and more may follow.
    fn take_word<'a>(
        &self,
        word: &'a [u8],
        rest: &mut impl Iterator<Item = &'a [u8]>,
        is_interactive: &mut bool,
    ) -> Option<Job<'a>> {
        let name = word.split(|&byte| byte == b'=').next().unwrap_or(word);
        if self.script.is_some_and(|option| option.as_bytes() == word) {
            return Some(rest.next().map_or(Job::Open, script));
        }
        if is_among(name, self.long_inline) {
            return Some(Job::Inline);
        }
        if is_among(name, self.long_valued) {
            return (name == word && rest.next().is_none()).then_some(Job::Open);
        }
        if is_among(word, self.long_flags) {
            *is_interactive |= word == b"--interactive";
            return None;
        }
        match word {
            b"--" if self.operand == Operand::ScriptBeforeDashes => Some(Job::Inline),
            b"--" => Some(rest.next().map_or(Job::Open, |word| self.operand(word))),
            b"-" if self.is_shell => {
                Some(if rest.next().is_none() { Job::Open } else { Job::Unclear })
            }
            b"-" => Some(Job::Inline),
            [b'-', letters @ ..] => self.take_letters(letters, rest, is_interactive),
            [b'+', letters @ ..] if self.is_shell => self.take_letters(letters, rest, &mut false),
            _ => Some(self.operand(word)),
        }
    }

    fn take_letters<'a>(
        &self,
        mut letters: &'a [u8],
        rest: &mut impl Iterator<Item = &'a [u8]>,
        is_interactive: &mut bool,
    ) -> Option<Job<'a>> {
        while let [letter, attached @ ..] = letters {
            let is_in = |list: &str| list.as_bytes().contains(letter);
            let mut value = || if attached.is_empty() { rest.next() } else { Some(attached) };
            *is_interactive |= *letter == b'i';
            if self.module.is_some_and(|option| option.as_bytes() == [b'-', *letter]) {
                return Some(value().map_or(Job::Open, module));
            } else if is_in(self.inline) {
                return Some(Job::Inline);
            } else if attached.iter().any(u8::is_ascii_whitespace) {
                // Some take a space for the start of another option.
                return Some(Job::Unclear);
            } else if is_in(self.valued) {
                let Some(value) = value() else { return Some(Job::Open) };
                // Shells disagree on what an attached value is.
                let is_setting = *letter != b'o' || is_among(value, SHELL_SETTINGS);
                let is_clear = !self.is_shell || (attached.is_empty() && is_setting);
                return (!is_clear).then_some(Job::Unclear);
            } else if is_in(self.attached) {
                return None;
            } else if !is_in(self.flags) {
                return Some(Job::Unclear);
            }
            letters = attached;
        }
        None
    }

    fn operand<'a>(&self, word: &'a [u8]) -> Job<'a> {
        let has_ending = word.ends_with(b".sh") || word.ends_with(b".ksh");
        match self.operand {
            Operand::Script | Operand::ScriptBeforeDashes => script(word),
            Operand::ScriptOrCommand if has_ending && !word.contains(&b' ') => script(word),
            Operand::ScriptOrCommand => Job::Unclear,
            // A file of further arguments.
            Operand::Class if word.starts_with(b"@") => Job::Unclear,
            Operand::Class => Job::Inline,
        }
    }
}

fn is_among(word: &[u8], list: &str) -> bool {
    list.split_ascii_whitespace().any(|known| match known.strip_suffix('*') {
        Some(start) => word.starts_with(start.as_bytes()),
        None => word == known.as_bytes(),
    })
}

fn script(path: &[u8]) -> Job<'_> {
    match path {
        // A title has blanked the arguments.
        [] => Job::Unclear,
        [b'-', ..] => Job::Unclear,
        _ => Job::Script(path),
    }
}

fn module(name: &[u8]) -> Job<'_> {
    let is_module = name.first().is_some_and(|first| first.is_ascii_alphabetic() || *first == b'_')
        && name.iter().all(|&byte| byte.is_ascii_alphanumeric() || b"_.".contains(&byte));
    if is_module { Job::Module(name) } else { Job::Unclear }
}
