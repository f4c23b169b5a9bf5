//! The Debian package.

use std::path::Path;
use std::{env, fs};

use anyhow::Result;

use super::{Arch, VERSION, install, timestamp};
use crate::shell::{self, Run};

const CONFIGS: [(&str, &str); 2] =
    [("reaper.toml", "etc/reaper/reaper.toml"), ("logrotate", "etc/logrotate.d/reaper")];

/// Adds what only Debian needs to `root`, and packs it.
pub fn write(root: &Path, arch: Arch, package: &Path) -> Result<()> {
    let overrides = ("lintian-overrides", "usr/share/lintian/overrides/reaper");
    for (source, destination) in CONFIGS.into_iter().chain([overrides]) {
        install(&Path::new("deploy/debian").join(source), &root.join(destination), 0o644)?;
    }
    write_docs(&root.join("usr/share/doc/reaper"))?;
    let usage = shell::command("du").args(["-sk", "--apparent-size"]).arg(root).read()?;
    let kibibytes = usage.split_whitespace().next().unwrap_or_default();
    let debian = root.join("DEBIAN");
    for script in ["postinst", "prerm", "postrm"] {
        install(Path::new(&format!("deploy/debian/{script}.sh")), &debian.join(script), 0o755)?;
    }
    fs::write(debian.join("conffiles"), CONFIGS.map(|(_, path)| format!("/{path}\n")).concat())?;
    let sum = "find usr -type f -print0 | LC_ALL=C sort -z | xargs -0 md5sum";
    fs::write(
        debian.join("md5sums"),
        shell::command("sh").args(["-c", sum]).current_dir(root).read()?,
    )?;
    fs::write(debian.join("control"), control(arch, kibibytes))?;

    shell::command("chmod").args(["-R", "go+rX,go-w"]).arg(root).run()?;
    let mut pack = shell::command("dpkg-deb");
    pack.env("SOURCE_DATE_EPOCH", timestamp().to_string());
    pack.args(["--root-owner-group", "-Zxz", "--build"]).arg(root).arg(package).read().map(drop)
}

fn write_docs(folder: &Path) -> Result<()> {
    let terms = "Copyright (c) the authors of reaper\n\n\
                 reaper is under either the MIT licence, which is LICENSE-MIT in this folder, or the\n\
                 Apache License 2.0, which is /usr/share/common-licenses/Apache-2.0.\n";
    fs::write(folder.join("copyright"), terms)?;
    let date = shell::command("date")
        .args(["--utc", "--rfc-email", &format!("--date=@{}", timestamp())])
        .read()?;
    let entry = format!(
        "reaper ({VERSION}) unstable; urgency=medium\n\n  * Built from the sources of version {VERSION}.\n\n -- {}  {date}",
        maintainer()
    );
    fs::write(folder.join("changelog"), entry)?;
    shell::command("gzip").args(["--no-name", "--best"]).arg(folder.join("changelog")).run()
}

/// Whoever builds the package maintains it, and says so as for any Debian tool.
fn maintainer() -> String {
    let name = env::var("DEBFULLNAME").unwrap_or("Local build".into());
    format!("{name} <{}>", env::var("DEBEMAIL").unwrap_or("nobody@example.org".into()))
}

fn control(arch: Arch, kibibytes: &str) -> String {
    let maintainer = maintainer();
    format!(
        "Package: reaper
Version: {VERSION}
Architecture: {arch}
Maintainer: {maintainer}
Installed-Size: {kibibytes}
Section: admin
Priority: optional
Description: finds out who leaks processes, and what to change
 reaper follows every fork, exit and reparenting with eBPF, names the cause of
 zombies and abandoned process trees, and serves Prometheus metrics.
"
    )
}
