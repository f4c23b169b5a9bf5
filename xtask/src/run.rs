//! `cargo xtask run`

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::shell::{self, Run};

#[derive(clap::Args)]
pub struct Args {
    /// Optimise it, which takes twice as long to build
    #[arg(long)]
    release: bool,

    /// Passed to `reaper daemon`
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

pub fn run(args: Args) -> Result<()> {
    let mut daemon = shell::as_root(build(args.release)?)?;
    daemon.current_dir(std::env::current_dir()?).arg("daemon").args(args.arguments);
    Err(daemon.exec()).context("cannot start the daemon")
}

/// Builds the `reaper` binary and gives its path.
pub fn build(is_release: bool) -> Result<PathBuf> {
    let profile = if is_release { "release" } else { "quick" };
    let mut cargo = shell::cargo();
    cargo.arg(if is_release { "build" } else { "rustc" });
    cargo.args(["--locked", "--package", "reaper-user", "--bin", "reaper", "--profile", profile]);
    if !is_release {
        // A panic in any thread must end the daemon. The profile cannot say so, because xtask
        // shares it, and must unwind to remove its containers.
        cargo.args(["--", "-Cpanic=abort"]);
    }
    cargo.run()?;
    Ok(shell::target_directory().join(profile).join("reaper"))
}
