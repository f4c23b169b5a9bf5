//! The test node has no registry, so its images are made here.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::Result;

use super::{Node, programs};
use crate::dist::image::Image;
use crate::dist::{Arch, install};
use crate::shell::{self, Run};

/// busybox and tini, with no entrypoint. It sleeps unless told otherwise.
pub const TOOLBOX: &str = "localhost/toolbox:1";
pub(super) const PAUSE: &str = "localhost/pause:1";

/// Makes [`TOOLBOX`] and gives its archive's path.
pub fn toolbox(node: &Node) -> Result<String> {
    let root = tempfile::tempdir()?;
    let bin = root.path().join("usr/bin");
    let busybox = programs::busybox()?;
    install(&busybox, &bin.join("busybox"), 0o755)?;
    install(Path::new("/usr/bin/tini-static"), &bin.join("tini"), 0o755)?;
    for applet in shell::command(&busybox).arg("--list").read()?.lines() {
        if applet != "busybox" {
            symlink("busybox", bin.join(applet))?;
        }
    }
    symlink("usr/bin", root.path().join("bin"))?;
    fs::create_dir(root.path().join("tmp"))?;
    pack(root.path(), TOOLBOX, &["sleep", "86400"], node.scratch("toolbox.tar"))
}

pub(super) fn pause(node: &Node) -> Result<String> {
    let root = tempfile::tempdir()?;
    let mut rustc = shell::command("rustc");
    rustc.args(["--edition=2024", "-Ctarget-feature=+crt-static", "-Cstrip=symbols"]);
    rustc.args(["xtask/src/cluster/pause.rs", "-o"]).arg(root.path().join("pause")).run()?;
    pack(root.path(), PAUSE, &["/pause"], node.scratch("pause.tar"))
}

fn pack(root: &Path, name: &str, command: &[&str], archive: String) -> Result<String> {
    let image = Image { name, arch: Arch::native()?, entrypoint: &[], command };
    image.write(root, Path::new(&archive))?;
    Ok(archive)
}
