//! Reads the set-ups: every table of every TOML file in one folder.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::sightings::Severity;
use crate::shell;

pub const FOLDER: &str = "tests/field";
pub const SCRIPT: &str = "setup.sh";
pub const MAIN: &str = "main.sh";

/// docs/field-trial.md says what each key means.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Setup {
    #[serde(skip)]
    pub name: String,
    /// Its file, without the ending.
    #[serde(skip)]
    topic: String,
    pub shows: String,
    pub case: Option<String>,
    #[serde(default)]
    pub short: bool,
    #[serde(default)]
    pub debian: Vec<String>,
    #[serde(default)]
    pub pypi: Vec<String>,
    #[serde(default)]
    pub npm: Vec<String>,
    script: String,
    pub main: Option<String>,
    #[serde(default)]
    pub no_init: bool,
    #[serde(default)]
    files: BTreeMap<String, String>,
    pub leak: Option<Leak>,
}

/// The finding that a leak must get.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Leak {
    pub kind: String,
    /// The least.
    pub severity: Severity,
    /// Any one of these.
    pub at_fault: Vec<String>,
    /// Whether a rule that names it must end it, or must spare it.
    pub ended: Option<bool>,
}

impl Setup {
    pub fn answers_to(&self, name: &str) -> bool {
        self.name == name || self.topic == name || self.case.as_deref() == Some(name)
    }

    /// Its own files by name, with the scripts that are made of its keys.
    pub fn files(&self) -> BTreeMap<String, String> {
        let start = "#!/bin/bash\n. /app/prelude.sh\n";
        let mut files = self.files.clone();
        files.insert(SCRIPT.into(), format!("{start}{}\nfinish\n", self.script.trim_end()));
        files.extend(self.main.iter().map(|main| (MAIN.into(), format!("{start}{main}\n"))));
        files
    }
}

pub fn load() -> Result<Vec<Setup>> {
    let mut setups = Vec::new();
    for entry in fs::read_dir(shell::root().join(FOLDER))? {
        let path = entry?.path();
        if path.extension().is_some_and(|ending| ending == "toml") {
            setups.extend(read(&path).with_context(|| format!("in {}", path.display()))?);
        }
    }
    setups.sort_by(|one, other| one.name.cmp(&other.name));
    for pair in setups.windows(2) {
        ensure!(pair[0].name != pair[1].name, "two set-ups are called {}", pair[0].name);
    }
    Ok(setups)
}

fn read(path: &Path) -> Result<Vec<Setup>> {
    let tables: BTreeMap<String, Setup> = toml::from_str(&fs::read_to_string(path)?)?;
    let topic = path.file_stem().unwrap_or_default().to_string_lossy();
    let named = |(name, setup): (String, Setup)| {
        let is_plain = name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '-');
        ensure!(is_plain && !name.is_empty(), "`{name}` may have only letters, digits and -");
        ensure!(setup.main.is_some() || !setup.no_init, "{name} needs a `main` to be PID 1");
        let has_folder = setup.files.keys().any(|file| file.contains('/'));
        ensure!(!has_folder, "the files of {name} all go into /app, so give no folder");
        Ok(Setup { name, topic: topic.to_string(), ..setup })
    };
    tables.into_iter().map(named).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn there_are_enough_of_both_sorts() {
        let (leaks, healthy): (Vec<_>, Vec<_>) =
            load().unwrap().into_iter().partition(|setup| setup.leak.is_some());
        assert!(healthy.len() >= 60 && leaks.len() >= 15);
        assert!([leaks, healthy].iter().all(|sort| sort.iter().any(|setup| setup.short)));
    }

    #[test]
    fn every_script_passes_shellcheck() {
        crate::tools::from_debian(&[("shellcheck", "shellcheck")]).unwrap();
        let folder = tempfile::tempdir().unwrap();
        let mut shellcheck = shell::command("shellcheck");
        shellcheck.args(["--external-sources", &format!("--source-path={FOLDER}/common")]);
        for setup in load().unwrap() {
            for (name, text) in setup.files() {
                if text.starts_with("#!/bin/sh") || text.starts_with("#!/bin/bash") {
                    let path = folder.path().join(format!("{}.{name}", setup.name));
                    fs::write(&path, text.replace("/app/prelude.sh", "prelude.sh")).unwrap();
                    shellcheck.arg(path);
                }
            }
        }
        assert!(shellcheck.status().unwrap().success());
    }
}
