//! Where things are, and running other programs.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// The top of the checkout.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap_or(Path::new("."))
}

pub fn target_directory() -> PathBuf {
    root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// Where tools are kept that are slow to get, so that they outlast `cargo clean`.
pub fn cache() -> PathBuf {
    let home = || Some(PathBuf::from(env::var_os("HOME")?).join(".cache"));
    let base = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(home);
    base.unwrap_or_else(target_directory).join("reaper-xtask")
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

pub fn find_program(name: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(["/usr/sbin".into(), "/sbin".into()]);
    folders.map(|folder| folder.join(name)).find(|candidate| candidate.is_file())
}

/// A command that starts at the top of the checkout.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.current_dir(root());
    command
}

pub fn cargo() -> Command {
    command(env::var_os("CARGO").unwrap_or("cargo".into()))
}

/// A command that runs as root, through sudo if need be, with our `REAPER_*` variables.
pub fn as_root(program: impl AsRef<OsStr>) -> Result<Command> {
    if is_root() {
        return Ok(command(program));
    }
    let program = program.as_ref();
    let sudo = find_program("sudo").with_context(|| {
        format!("{} needs root and there is no sudo; run this as root", program.display())
    })?;
    let mut command = command(sudo);
    let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let kept: Vec<_> = names.filter(|name| name.starts_with("REAPER_")).collect();
    if !kept.is_empty() {
        command.arg(format!("--preserve-env={}", kept.join(",")));
    }
    command.arg(program);
    Ok(command)
}

/// Only the programs that `cargo` has built then run as root, never the compiler.
pub fn run_targets_as_root(cargo: &mut Command) -> Result<()> {
    if !is_root() && find_program("sudo").is_some() {
        let runner = r#"['sudo', '-E', 'sh', '-c', 'PATH="$TEST_PATH" exec "$0" "$@"']"#;
        cargo.args(["--config", &format!("target.'cfg(unix)'.runner = {runner}")]);
        cargo.env("TEST_PATH", env::var("PATH")? + ":/usr/sbin:/sbin");
    }
    Ok(())
}

pub trait Run {
    /// Runs to the end, with a failure as an error.
    fn run(&mut self) -> Result<()>;
    /// The same, giving what it wrote to stdout.
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| format!("cannot start `{}`", spelled(self)))?;
        ensure!(status.success(), "`{}` failed: {status}", spelled(self));
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let output = self.stderr(Stdio::inherit()).output();
        let output = output.with_context(|| format!("cannot start `{}`", spelled(self)))?;
        ensure!(output.status.success(), "`{}` failed: {}", spelled(self), output.status);
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

fn spelled(command: &Command) -> String {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ")
}
