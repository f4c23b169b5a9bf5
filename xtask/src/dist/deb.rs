//! The Debian package.

use std::path::Path;
use std::{env, fs};

use anyhow::Result;

use super::{Arch, LICENCES, VERSION, install, timestamp};
use crate::shell::{self, Run};

const CONFIG: &str = "etc/reaper/reaper.toml";

/// Adds what only Debian needs to `root`, and packs it.
pub fn write(root: &Path, arch: Arch, package: &Path) -> Result<()> {
    install(Path::new("deploy/chart/files/reaper.toml"), &root.join(CONFIG), 0o644)?;
    let docs = root.join("usr/share/doc/reaper");
    let terms =
        format!("reaper is under either licence in this folder: {}.\n", LICENCES.join(", "));
    fs::write(docs.join("copyright"), terms)?;
    // Debian 12's helpers look for units here, and later releases link it to /usr/lib.
    fs::rename(root.join("usr/lib"), root.join("lib"))?;

    let usage = shell::command("du").args(["-sk", "--apparent-size"]).arg(root).read()?;
    let kibibytes = usage.split_whitespace().next().unwrap_or_default();
    let debian = root.join("DEBIAN");
    for script in ["postinst", "prerm", "postrm"] {
        install(Path::new(&format!("deploy/debian/{script}.sh")), &debian.join(script), 0o755)?;
    }
    fs::write(debian.join("conffiles"), format!("/{CONFIG}\n"))?;
    fs::write(debian.join("control"), control(arch, kibibytes))?;

    shell::command("chmod").args(["-R", "go+rX,go-w"]).arg(root).run()?;
    let mut pack = shell::command("dpkg-deb");
    pack.env("SOURCE_DATE_EPOCH", timestamp().to_string());
    pack.args(["--root-owner-group", "-Zxz", "--build"]).arg(root).arg(package).read().map(drop)
}

fn control(arch: Arch, kibibytes: &str) -> String {
    // Whoever builds the package maintains it, and says so as for any Debian tool.
    let name = env::var("DEBFULLNAME").unwrap_or("Local build".into());
    let email = env::var("DEBEMAIL").unwrap_or("root@localhost".into());
    format!(
        "Package: reaper
Version: {VERSION}
Architecture: {arch}
Maintainer: {name} <{email}>
Installed-Size: {kibibytes}
Section: admin
Priority: optional
Description: finds out who leaks processes, and what to change
 reaper follows every fork, exit and reparenting with eBPF, names the cause of
 zombies and abandoned process trees, and serves Prometheus metrics.
"
    )
}
