//! Finds the script among an interpreter's arguments. In doubt there is none: a wrong guess
//! would publish an option's value.

use super::Prompt;

pub struct Interpreter {
    /// Without version suffixes.
    names: &'static [&'static str],
    pub is_shell: bool,
    /// Short options after which no argument is a script.
    inline: &'static str,
    /// The short option whose value is a module to run.
    module: Option<u8>,
    /// Short options that take a value.
    valued: &'static str,
    /// Long options after which no argument is a script.
    long_inline: &'static [&'static str],
    /// Long options that take the next argument as their value.
    long_valued: &'static [&'static str],
    /// Beginnings of long options that take no value.
    long_plain: &'static [&'static str],
    /// For programs whose options are too many to know: the word that the script follows.
    introducer: Option<&'static str>,
    /// What scripts end in, which tells one from the value of an unknown option.
    endings: &'static [&'static str],
}

#[derive(Default)]
pub struct Job<'a> {
    pub script: Option<&'a [u8]>,
    pub module: Option<&'a [u8]>,
    pub prompt: Prompt,
    /// The arguments ended before they said what to run.
    pub is_open: bool,
}

const BARE: Interpreter = Interpreter {
    names: &[],
    is_shell: false,
    inline: "",
    module: None,
    valued: "",
    long_inline: &[],
    long_valued: &[],
    long_plain: &[],
    introducer: None,
    endings: &[],
};

const INTERPRETERS: &[Interpreter] = &[
    Interpreter {
        names: &["sh", "bash", "dash", "ash", "zsh", "ksh", "mksh", "csh", "tcsh", "fish"],
        is_shell: true,
        inline: "cs",
        valued: "oOC",
        long_inline: &["command"],
        long_valued: &["rcfile", "init-file", "init-command"],
        long_plain: &["no", "login", "posix", "verbose", "restricted"],
        endings: &[".sh"],
        ..BARE
    },
    Interpreter {
        names: &["node", "nodejs"],
        inline: "ep",
        valued: "rC",
        long_inline: &["eval", "print", "run"],
        long_valued: &["require", "import", "loader", "experimental-loader", "title", "env-file"],
        long_plain: &["no-", "enable-", "expose-", "expose_", "trace-warnings", "harmony"],
        endings: &[".js", ".mjs", ".cjs", ".ts"],
        ..BARE
    },
    Interpreter {
        names: &["python", "pypy"],
        inline: "c",
        module: Some(b'm'),
        valued: "WX",
        endings: &[".py"],
        ..BARE
    },
    Interpreter { names: &["perl"], inline: "eE", valued: "IMm", endings: &[".pl"], ..BARE },
    Interpreter { names: &["ruby"], inline: "e", valued: "IrCE", endings: &[".rb"], ..BARE },
    Interpreter { names: &["php"], inline: "rRBESf", valued: "cdtz", endings: &[".php"], ..BARE },
    Interpreter { names: &["lua", "luajit"], inline: "e", valued: "l", ..BARE },
    Interpreter { names: &["java"], introducer: Some("-jar"), endings: &[".jar", ".war"], ..BARE },
];

impl Interpreter {
    pub fn recognise(program: &[u8]) -> Option<&'static Self> {
        let program = std::str::from_utf8(program).ok()?;
        let stem = program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
        INTERPRETERS.iter().find(|known| known.names.contains(&stem))
    }

    pub fn job<'a>(&self, mut arguments: impl Iterator<Item = &'a [u8]>) -> Job<'a> {
        if let Some(word) = self.introducer {
            let next = arguments.skip_while(|argument| *argument != word.as_bytes()).nth(1);
            let script = next.filter(|path| self.has_ending(path));
            return Job { script, is_open: next.is_none(), ..Job::default() };
        }
        let mut job = Job::default();
        let mut may_be_a_value = false;
        while let Some(argument) = arguments.next() {
            let after_unknown_option = std::mem::take(&mut may_be_a_value);
            match argument {
                b"-" => break,
                b"--" => {
                    job.script = arguments.next();
                    break;
                }
                [b'-', b'-', option @ ..] => {
                    let name = option.split(|&byte| byte == b'=').next().unwrap_or(option);
                    let among = |list: &[&str]| list.iter().any(|known| known.as_bytes() == name);
                    if among(self.long_inline) {
                        return job;
                    } else if name.len() < option.len() {
                        continue;
                    } else if among(self.long_valued) {
                        arguments.next();
                    } else {
                        let is_plain = |start: &&str| name.starts_with(start.as_bytes());
                        may_be_a_value = !self.long_plain.iter().any(is_plain);
                    }
                }
                [b'-' | b'+', letters @ ..] => {
                    for (at, letter) in letters.iter().enumerate() {
                        if self.is_shell && *letter == b'i' {
                            job.prompt = Prompt::Always;
                        } else if self.module == Some(*letter) {
                            let attached = Some(&letters[at + 1..]).filter(|rest| !rest.is_empty());
                            job.module =
                                attached.or_else(|| arguments.next()).filter(|it| is_module(it));
                            return job;
                        } else if self.inline.as_bytes().contains(letter) {
                            return job;
                        } else if self.valued.as_bytes().contains(letter) {
                            // Shells always take the value from the next argument.
                            if self.is_shell || at + 1 == letters.len() {
                                arguments.next();
                            }
                            if !self.is_shell {
                                break;
                            }
                        }
                    }
                }
                path if after_unknown_option && !self.has_ending(path) => return job,
                path => {
                    job.script = Some(path).filter(|path| !path.is_empty());
                    break;
                }
            }
        }
        if self.is_shell && job.script.is_none() && job.prompt == Prompt::Never {
            job.prompt = Prompt::OnTerminal;
        }
        job.is_open = job.script.is_none();
        job
    }

    fn has_ending(&self, path: &[u8]) -> bool {
        self.endings.iter().any(|ending| path.ends_with(ending.as_bytes()))
    }
}

fn is_module(name: &[u8]) -> bool {
    name.first().is_some_and(|first| first.is_ascii_alphabetic() || *first == b'_')
        && name.iter().all(|&byte| byte.is_ascii_alphanumeric() || b"_.".contains(&byte))
}
