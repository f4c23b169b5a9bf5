//! `cargo xtask run`

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::shell::{self, Run};

#[derive(clap::Args)]
pub struct Args {
    /// Passed to `reaper daemon`
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

pub fn run(args: Args) -> Result<()> {
    let mut daemon = shell::as_root(build_release()?)?;
    daemon.current_dir(std::env::current_dir()?).arg("daemon").args(args.arguments);
    Err(daemon.exec()).context("cannot start the daemon")
}

/// Builds the `reaper` binary and gives its path.
pub fn build_release() -> Result<PathBuf> {
    shell::cargo().args(["build", "--release", "--locked", "--package", "reaper-user"]).run()?;
    Ok(shell::target_directory().join("release/reaper"))
}
