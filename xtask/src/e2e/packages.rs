//! The tarball, the .deb and `cargo install` give what they promise, away from the checkout.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use tempfile::TempDir;

use super::expect_version;
use crate::dist::Packages;
use crate::shell::{self, Run};

const SHARED: [&str; 5] = [
    "share/bash-completion/completions/reaper",
    "share/doc/reaper/LICENSE-MIT",
    "share/fish/vendor_completions.d/reaper.fish",
    "share/man/man1/reaper.1.gz",
    "share/zsh/vendor-completions/_reaper",
];
const UNIT: &str = "lib/systemd/system/reaper.service";

pub fn run(packages: &Packages) -> Result<()> {
    let (from_tarball, from_deb) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let mut tar = shell::command("tar");
    tar.args(["--extract", "--strip-components=1", "--file"]).arg(&packages.tarball);
    tar.current_dir(&from_tarball).run()?;
    shell::command("dpkg-deb").arg("--extract").arg(&packages.deb).arg(from_deb.path()).run()?;
    for (root, prefix) in [(from_tarball.path(), ""), (from_deb.path(), "usr")] {
        let prefix = root.join(prefix);
        SHARED.iter().try_for_each(|file| expect_content(&prefix.join(file)))?;
        expect_content(&root.join(UNIT))?;
        try_binary(&prefix)?;
    }
    expect_content(&from_deb.path().join("etc/reaper/reaper.toml"))?;
    try_binary(install_last_commit()?.path())
}

fn install_last_commit() -> Result<TempDir> {
    let prefix = tempfile::tempdir()?;
    let mut cargo = shell::cargo();
    cargo.args(["install", "reaper-user", "--locked", "--git"]);
    cargo.arg(format!("file://{}", shell::root().display())).arg("--root").arg(prefix.path());
    // Unoptimised and beside the other builds, it reuses most of their libraries.
    cargo.args(["--debug", "--target-dir"]).arg(shell::target_directory()).run()?;
    Ok(prefix)
}

fn try_binary(prefix: &Path) -> Result<()> {
    let mut reaper = shell::command(prefix.join("bin/reaper"));
    expect_version(&reaper.current_dir(prefix).env_clear().arg("--version").read()?)
}

fn expect_content(path: &Path) -> Result<()> {
    let has_content = fs::metadata(path).is_ok_and(|about| about.len() > 0);
    ensure!(has_content, "{} is missing or empty", path.display());
    Ok(())
}
