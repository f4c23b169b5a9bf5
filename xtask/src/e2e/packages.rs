//! The tarball, the .deb and `cargo install` give what they promise, away from the checkout.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tempfile::TempDir;

use super::expect_version;
use super::host::{Host, ONE_ZOMBIE};
use super::status::{expect, expect_collected, text};
use crate::cluster::programs::Folders;
use crate::cluster::{Node, wait_for};
use crate::dist::Packages;
use crate::shell::{self, Run};
use crate::tools;

const SHARED: [&str; 8] = [
    "share/bash-completion/completions/reaper",
    "share/doc/reaper/LICENSE-MIT",
    "share/fish/vendor_completions.d/reaper.fish",
    "share/man/man1/reaper.1.gz",
    "share/reaper/alerts.yaml",
    "share/reaper/dashboard.json",
    "share/reaper/docs/alerts.md",
    "share/zsh/vendor-completions/_reaper",
];
const UNIT: &str = "lib/systemd/system/reaper.service";

pub fn run(packages: &Packages, programs: &Folders) -> Result<()> {
    let (from_tarball, from_deb) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let mut tar = shell::command("tar");
    tar.args(["--extract", "--strip-components=1", "--file"]).arg(&packages.tarball);
    tar.current_dir(&from_tarball).run()?;
    shell::command("dpkg-deb").arg("--extract").arg(&packages.deb).arg(from_deb.path()).run()?;
    for (name, root, prefix) in [("tarball", &from_tarball, ""), ("deb", &from_deb, "usr")] {
        let prefix = root.path().join(prefix);
        SHARED.iter().try_for_each(|file| expect_content(&prefix.join(file)))?;
        expect_content(&prefix.join(UNIT))?;
        let config = (name == "deb").then(|| root.path().join("etc/reaper/reaper.toml"));
        try_binary(name, &prefix, config.as_deref(), programs)?;
    }
    tools::from_debian(&[("lintian", "lintian")])?;
    shell::command("lintian").args(["--allow-root", "--fail-on=error"]).arg(&packages.deb).run()?;
    try_binary("cargo-install", install_last_commit()?.path(), None, programs)
}

fn install_last_commit() -> Result<TempDir> {
    let prefix = tempfile::tempdir()?;
    let mut cargo = shell::cargo();
    cargo.args(["install", "reaper-user", "--locked", "--git"]);
    cargo.arg(format!("file://{}", shell::root().display())).arg("--root").arg(prefix.path());
    // Without the commit in its source's name, cargo would reuse the crates of an older one.
    cargo.arg("--rev").arg(shell::command("git").args(["rev-parse", "HEAD"]).read()?.trim());
    cargo.args(["--quiet", "--profile=quick", "--target-dir"]);
    cargo.arg(shell::target_directory()).run()?;
    Ok(prefix)
}

fn try_binary(name: &str, prefix: &Path, config: Option<&Path>, programs: &Folders) -> Result<()> {
    Node::with(name, &[&[prefix.join("bin")], &programs[..]].concat(), |node| {
        if let Some(config) = config {
            let config = config.display().to_string();
            node.run("install", &["-D", &config, "/etc/reaper/reaper.toml"])?;
        }
        let host = Host(node);
        expect_version(&host.reaper(&["--version"])?)?;
        a_leak_is_found_and_cleaned(&host)?;
        // Reading its output to the end would hang if the sleep outlived the command.
        let printed = host.reaper(&["run", "--", "sh", "-c", "setsid sleep 600 & echo done"])?;
        ensure!(printed == "done", "`reaper run` printed `{printed}`");
        Ok(())
    })
    .with_context(|| format!("with the binary from {name}"))
}

fn a_leak_is_found_and_cleaned(host: &Host<'_>) -> Result<()> {
    host.start_daemon(&[])?;
    host.0.serve("unshare", &["--pid", "--fork", "sh", "-c", ONE_ZOMBIE])?;
    let finding = wait_for("the zombie's finding", || {
        host.status()?.finding(json!({"kind": "unreaped-orphans"})).cloned()
    })?;
    let culprit = json!({"name": "tail", "ns_pid": 1});
    expect(&finding, json!({"evidence": "witnessed", "count": 1, "culprit": culprit}))?;
    let labels = r#"cgroup="/services",namespace="",pod="",container="",parentage="adopted""#;
    wait_for("its metric", || host.expect_sample(&format!("reaper_zombies{{{labels}}} 1")))?;
    expect_collected(&host.reaper(&["clean", "--yes", "--json", text(&finding["id"])?])?, 1)?;
    host.reaper(&["status", "--check"]).map(drop)
}

fn expect_content(path: &Path) -> Result<()> {
    let has_content = fs::metadata(path).is_ok_and(|about| about.len() > 0);
    ensure!(has_content, "{} is missing or empty", path.display());
    Ok(())
}
