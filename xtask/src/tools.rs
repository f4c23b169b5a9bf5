//! Installs missing programs, or names them.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::shell::{self, Run};

/// Each pair is a program (or an absolute path) and the Debian package that has it.
pub fn from_debian(needs: &[(&str, &str)]) -> Result<()> {
    let is_present = |need: &str| match Path::new(need) {
        path if path.is_absolute() => path.exists(),
        _ => shell::find_program(need).is_some(),
    };
    let missing = needs.iter().filter(|(need, _)| !is_present(need));
    let packages: Vec<_> = missing.map(|&(_, package)| package).collect();
    if packages.is_empty() {
        return Ok(());
    }
    let mend = format!("install these, by their Debian names: {}", packages.join(" "));
    // Some of these start a service when installed, which nobody expects of a test command.
    let is_unattended = shell::is_root() || std::env::var_os("CI").is_some();
    ensure!(is_unattended && shell::find_program("apt-get").is_some(), mend);
    let apt = |arguments: &[&str]| {
        let mut apt = shell::as_root("env")?;
        apt.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq", "-y"]);
        apt.args(["-o", "DPkg::Lock::Timeout=300", "--no-install-recommends"]).args(arguments).run()
    };
    // `.ci/run` has two commands going at once, and `apt-get update` would not wait for the other.
    fs::create_dir_all(shell::cache())?;
    let turn = File::create(shell::cache().join("apt.lock"))?;
    turn.lock()?;
    eprintln!("installing {}", packages.join(" "));
    apt(&["update"]).and_then(|()| apt(&[&["install"], &packages[..]].concat())).context(mend)
}

/// Installs one conda-forge package, without its dependencies, and gives its prefix.
pub fn from_conda_forge(package: &str, version: &str) -> Result<PathBuf> {
    let prefix = shell::cache().join(format!("{package}-{version}"));
    let history = fs::read_to_string(prefix.join("conda-meta/history"));
    if !history.is_ok_and(|history| history.contains(package)) {
        let micromamba = shell::find_program("micromamba")
            .with_context(|| format!("install {package} {version}, or micromamba to fetch it"))?;
        let mut create = shell::command(micromamba);
        create.args(["create", "-q", "-y", "--no-deps", "-c", "conda-forge", "-p"]).arg(&prefix);
        create.arg(format!("{package}={version}")).run()?;
    }
    Ok(prefix)
}
