//! The Debian root that every set-up runs on. It is kept in the cache, and grows as set-ups need
//! more. So the machine gets no package and no service.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::setup::Setup;
use crate::shell::Run;
use crate::vm::debian;

const CACHED_ROOT: &str = "field-root-1";
/// What the prelude needs.
const BASE: [&str; 7] = ["curl", "iproute2", "netbase", "procps", "python3", "socat", "tini"];

pub fn with_packages_of(setups: &[&Setup]) -> Result<PathBuf> {
    let folder = debian::cached(CACHED_ROOT, |new| debian::bootstrap(&new.join("root"), &[]))?;
    let (root, list) = (folder.join("root"), folder.join("installed"));
    let mut record = File::options().append(true).create(true).open(&list)?;
    record.lock()?;
    let installed = fs::read_to_string(list)?;
    for (registry, mut packages) in needs(setups) {
        let line = |package: &str| format!("{registry} {package}");
        packages.retain(|package| !installed.lines().any(|known| known == line(package)));
        if packages.is_empty() {
            continue;
        }
        eprintln!("installing {} packages from {registry} in {}", packages.len(), root.display());
        let mut install = debian::contained("bash");
        install.arg("xtask/src/field/install.sh").arg(&root).arg(registry).args(&packages);
        install.run().with_context(|| format!("to start afresh, remove {}", folder.display()))?;
        packages.iter().try_for_each(|package| writeln!(record, "{}", line(package)))?;
    }
    Ok(root)
}

/// By registry. Debian is first, because it has the clients of the others.
fn needs<'a>(setups: &[&'a Setup]) -> [(&'static str, BTreeSet<&'a str>); 3] {
    let all = |list: fn(&Setup) -> &[String]| -> BTreeSet<_> {
        setups.iter().flat_map(|setup| list(setup)).map(String::as_str).collect()
    };
    let (mut debian, pypi, npm) = (all(|it| &it.debian), all(|it| &it.pypi), all(|it| &it.npm));
    debian.extend(BASE);
    debian.extend((!pypi.is_empty()).then_some("python3-pip"));
    debian.extend((!npm.is_empty()).then_some("npm"));
    [("debian", debian), ("pypi", pypi), ("npm", npm)]
}
