//! The guest's only file system: busybox, reaper, the tests and their fixture, all static.

use std::fs::{self, File};
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;

use super::debian;
use crate::dist::{self, Arch};
use crate::shell::{self, Run};
use crate::tools;

/// Each is a target of `reaper-tests`, and its place. A test looks for the others above itself.
const PROGRAMS: [(&str, &str); 3] = [
    ("observe", "tests/deps/observe"),
    ("observe-fixture", "tests/observe-fixture"),
    ("reaper-under-test", "tests/reaper-under-test"),
];

pub fn build(arch: Arch) -> Result<PathBuf> {
    tools::from_debian(&[("cpio", "cpio")])?;
    let mut cargo = dist::static_cargo("test", arch)?;
    cargo.args(["--no-run", "--profile=vm", "--package=reaper-tests", "--test=observe"]);
    let messages = cargo.arg("--message-format=json-render-diagnostics").read()?;
    let messages: Vec<Value> = messages.lines().flat_map(serde_json::from_str).collect();

    let root = tempfile::tempdir_in(shell::target_directory())?;
    for (target, place) in PROGRAMS {
        let mut built = messages.iter().filter(|message| message["target"]["name"] == target);
        let built = built.find_map(|message| message["executable"].as_str());
        let built = built.with_context(|| format!("cargo built no {target}"))?;
        dist::install(Path::new(built), &root.path().join(place), 0o755)?;
    }
    dist::install(&debian::busybox(arch)?, &root.path().join("bin/busybox"), 0o755)?;
    dist::install(&shell::root().join("xtask/src/vm/init.sh"), &root.path().join("init"), 0o755)?;

    let mut names = tempfile::tempfile()?;
    let mut find = shell::command("find");
    names.write_all(find.current_dir(&root).args([".", "-mindepth", "1"]).read()?.as_bytes())?;
    names.rewind()?;
    let unfinished = tempfile::NamedTempFile::new_in(shell::target_directory())?;
    let mut cpio = shell::command("cpio");
    cpio.current_dir(&root).args(["--create", "--format=newc", "--owner=0:0", "--quiet"]);
    cpio.stdin(names).stdout(File::create(&unfinished)?).run()?;
    let archive = shell::target_directory().join(format!("initramfs-{arch}.cpio"));
    fs::rename(unfinished, &archive)?;
    Ok(archive)
}
