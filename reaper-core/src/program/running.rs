//! Names a process whose exec was not seen. It may have rewritten its arguments since.

use super::interpreter::Interpreter;
use super::{COMM_BYTES, Certainty, Program, file_name, interpreted, is_a_name};
use crate::text::until_nul;

pub const MAX_COMMAND_LINE_BYTES: usize = 4096;

impl Program {
    /// `executable` is the path of the file that it runs, which no title changes.
    pub fn of_running(comm: &[u8], command_line: &[u8], executable: Option<&[u8]>) -> Self {
        let file =
            executable.map(|path| file_name(path.strip_suffix(b" (deleted)").unwrap_or(path)));
        let is_known = match (interpreted(command_line), file) {
            (Some((_, job)), _) if !job.is_open => true,
            _ if command_line.len() == MAX_COMMAND_LINE_BYTES
                && file.is_none_or(is_interpreter) =>
            {
                false
            }
            // A title is one word with padding, and can be the interpreter's own name.
            (Some((interpreter, _)), _) => interpreter.is_shell || has_arguments(command_line),
            (None, Some(file)) => {
                !is_interpreter(file)
                    && (!is_a_name(comm) || is_cut_to(file, comm) || was_run_as(command_line, comm))
            }
            (None, None) => false,
        };
        let program = Self::named(file.map_or(comm, cut)).replaced_by(comm, command_line);
        if is_known { program } else { program.uncertain(Certainty::Lost) }
    }
}

fn is_interpreter(file: &[u8]) -> bool {
    Interpreter::recognise(file).is_some()
}

fn has_arguments(command_line: &[u8]) -> bool {
    let rest = &command_line[until_nul(command_line).len()..];
    rest.iter().any(|&byte| byte != 0 && byte != b' ')
}

/// As through a link. A title has spaces, or padding after it.
fn was_run_as(command_line: &[u8], comm: &[u8]) -> bool {
    let name = file_name(until_nul(command_line));
    let is_padded = command_line.len() > until_nul(command_line).len() + 1;
    is_cut_to(name, comm) && !name.contains(&b' ') && (has_arguments(command_line) || !is_padded)
}

fn is_cut_to(name: &[u8], comm: &[u8]) -> bool {
    cut(name) == comm
}

fn cut(name: &[u8]) -> &[u8] {
    &name[..name.len().min(COMM_BYTES)]
}

#[cfg(test)]
mod tests {
    use super::Certainty::{Known, Lost};
    use super::*;

    #[test]
    fn a_name_is_known_only_while_nothing_has_replaced_it() {
        for (comm, line, executable, name, certainty) in [
            ("perl", "perl|keep.pl|", "/usr/bin/perl", "keep.pl", Known),
            ("sh", "sh|-c|x|", "/usr/bin/dash", "sh", Known),
            ("bash", "-bash|", "/usr/bin/bash", "bash", Known),
            ("java", "java|-cp|lib|Main|", "/jdk/bin/java", "java", Known),
            ("nginx", "nginx: worker process||||", "/usr/sbin/nginx (deleted)", "nginx", Known),
            ("worker", "./worker|600|", "/usr/bin/sleep", "worker", Known),
            ("containerd-shim", "x|", "/bin/containerd-shim-runc-v2", "containerd-shim", Known),
            ("exe", "/proc/self/exe|--net|", "/usr/bin/rootlesskit", "rootlesskit", Known),
            ("node", "node|app.js|", "", "app.js", Known),
            ("worker: idle", "worker: idle|", "/usr/bin/perl", "worker:", Lost),
            ("perl", "perl|", "/usr/bin/perl5.36.0", "perl", Lost),
            ("node", "node|||||", "/usr/bin/node", "node", Lost),
            ("ruby", "puma 6 (tcp://0.0.0.0)||", "/usr/bin/ruby3.1", "ruby", Lost),
            ("tmux: server", "tmux|new|", "/usr/bin/tmux", "tmux: server", Lost),
            ("idle", "idle|||||", "/opt/keeper", "idle", Lost),
            ("worker", "worker|", "", "worker", Lost),
        ] {
            let line = line.replace('|', "\0");
            let executable = Some(executable.as_bytes()).filter(|path| !path.is_empty());
            let program = Program::of_running(comm.as_bytes(), line.as_bytes(), executable);
            assert_eq!((&*program.name, program.certainty), (name, certainty), "{line:?}");
        }
    }

    #[test]
    fn a_script_beyond_the_bound_is_lost() {
        let mut line = b"java\0-cp\0".to_vec();
        line.resize(MAX_COMMAND_LINE_BYTES, b'x');
        assert_eq!(Program::of_running(b"java", &line, Some(b"/bin/java")).certainty, Lost);
    }
}
