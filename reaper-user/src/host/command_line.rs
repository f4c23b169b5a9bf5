//! Reads what a process runs. Each read blocks while that process is stuck on its memory lock.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use reaper_core::program::{MAX_COMMAND_LINE_BYTES, Program, Running};

/// The environment is never read, so these stand for `PATH`.
const PROGRAM_FOLDERS: [&str; 7] = [
    "cwd",
    "root/usr/bin",
    "root/usr/sbin",
    "root/usr/local/bin",
    "root/usr/local/sbin",
    "root/bin",
    "root/sbin",
];

/// `None` if its command line cannot be read now.
pub fn program_of(pid: u32, comm: &[u8], is_named_after_file: bool) -> Option<Program> {
    let read = |task: String| {
        let command_line = Some(arguments_of(&task)).filter(|line| !line.is_empty())?;
        let executable = fs::read_link(format!("{task}/exe")).ok();
        let executable = executable.map(|path| path.into_os_string().into_vec());
        Some(Program::of_running(Running {
            comm,
            command_line: &command_line,
            executable: executable.as_deref(),
            is_named_after_file,
            finds_file: &|path| finds_file(Path::new(&task), path),
        }))
    };
    // A main thread that has exited has no memory, and the other threads do.
    read(format!("/proc/{pid}")).or_else(|| {
        let thread = fs::read_dir(format!("/proc/{pid}/task")).ok()?.nth(1)?.ok()?;
        read(thread.path().display().to_string())
    })
}

/// The start of a process's NUL-separated arguments; empty if it is gone or a zombie.
pub fn command_line(pid: u32) -> Vec<u8> {
    arguments_of(&format!("/proc/{pid}"))
}

fn finds_file(task: &Path, path: &[u8]) -> bool {
    let (folders, path) = match path.strip_prefix(b"/") {
        Some(below_root) => (&["root"][..], below_root),
        None => (&PROGRAM_FOLDERS[..], path),
    };
    let place = |folder| task.join(folder).join(OsStr::from_bytes(path));
    folders.iter().any(|folder| place(folder).symlink_metadata().is_ok_and(|file| !file.is_dir()))
}

fn arguments_of(task: &str) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(256);
    let _ = File::open(format!("{task}/cmdline"))
        .and_then(|file| file.take(MAX_COMMAND_LINE_BYTES as u64).read_to_end(&mut bytes));
    bytes
}
