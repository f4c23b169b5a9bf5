//! The configuration file. `docs/configuration.md` is its reference.

mod errors;
mod ignore;
mod rule;
mod selector;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use errors::Mistake;
pub use ignore::{Candidate, Cover, Ignores};
pub use rule::Rule;
use serde::{Deserialize, Deserializer};
use toml::Spanned;

use crate::text::shown_path;
use crate::workload::names::Sources;

pub const DEFAULT_PATH: &str = "/etc/reaper/reaper.toml";
const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub observe: Observe,
    pub ignore: Ignores,
    pub enforce: Enforce,
    pub names: Sources,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table, written [observe]")]
pub struct Observe {
    #[serde(deserialize_with = "duration")]
    pub zombie_grace: Duration,
    #[serde(deserialize_with = "duration")]
    pub orphan_grace: Duration,
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table, written [enforce]")]
pub struct Enforce {
    pub mode: Mode,
    #[serde(deserialize_with = "duration")]
    pub term_grace: Duration,
    pub max_actions_per_minute: u32,
    pub audit_log: PathBuf,
    rule: Vec<Spanned<Rule>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    Off,
    DryRun,
    On,
}

impl Default for Observe {
    fn default() -> Self {
        Self { zombie_grace: Duration::from_secs(15), orphan_grace: Duration::from_secs(60) }
    }
}

impl Default for Enforce {
    fn default() -> Self {
        Self {
            mode: Mode::Off,
            term_grace: Duration::from_secs(3),
            max_actions_per_minute: 10,
            audit_log: "/var/log/reaper/audit.jsonl".into(),
            rule: Vec::new(),
        }
    }
}

impl Enforce {
    pub fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.rule.iter().map(Spanned::get_ref)
    }

    /// What would keep the rules from acting, though they are switched on.
    pub fn doubts(&self) -> Vec<String> {
        if self.mode == Mode::Off {
            return Vec::new();
        }
        let of_rule = |(number, rule): (usize, &Rule)| {
            Some(format!("rule {number} may never act: {}", rule.doubt()?))
        };
        let of_all = [
            self.rule.is_empty().then(|| "no rule will act: there is no [[enforce.rule]]".into()),
            (self.max_actions_per_minute == 0)
                .then(|| "no rule will act: max_actions_per_minute is 0".into()),
        ];
        of_all.into_iter().flatten().chain((1..).zip(self.rules()).filter_map(of_rule)).collect()
    }
}

impl std::fmt::Display for Enforce {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mode = match self.mode {
            Mode::Off => "off",
            Mode::DryRun => "a dry run",
            Mode::On => "ON",
        };
        write!(f, "enforcement is {mode}")?;
        match self.rule.len() {
            0 if self.mode == Mode::Off => Ok(()),
            rules => write!(f, ", with {}", crate::text::counted(rules, "rule")),
        }
    }
}

impl Config {
    /// With no path given, the default file if there is one.
    pub fn load(given: Option<&Path>) -> Result<Self> {
        let path = given.unwrap_or(Path::new(DEFAULT_PATH));
        let bytes = match crate::files::read_at_most(path, MAX_FILE_BYTES) {
            Err(error) if given.is_none() && error.kind() == std::io::ErrorKind::NotFound => {
                Vec::new()
            }
            read => read.with_context(|| format!("cannot read {}", shown_path(path)))?,
        };
        Self::parse(&bytes, &shown_path(path))
    }

    /// Why an action that began under `self` must not go on under `new`. `rule` is the one that
    /// started it, unless a person did.
    pub fn why_stop_for(&self, new: &Self, rule: Option<&Rule>) -> Option<&'static str> {
        if new.enforce.mode != Mode::On && new.enforce.mode != self.enforce.mode {
            return Some("a reload turned enforcement off, or into a dry run");
        }
        let known: HashSet<_> = self.ignore.fingerprints().into_iter().collect();
        if new.ignore.fingerprints().iter().any(|entry| !known.contains(entry)) {
            return Some("a reload added an ignore entry");
        }
        if rule.is_some_and(|rule| new.enforce.rules().all(|one| one != rule)) {
            return Some("a reload changed or removed its rule");
        }
        None
    }

    pub fn parse(bytes: &[u8], file: &str) -> Result<Self> {
        let text = errors::decode(bytes);
        let parsed = toml::from_str(&text).map_err(|error| Mistake::from_toml(&error, &text));
        parsed.and_then(Self::checked).map_err(|mistake| mistake.in_file(file, &text))
    }

    fn checked(self) -> Result<Self, Mistake> {
        self.ignore.check()?;
        for rule in &self.enforce.rule {
            rule.get_ref().check().map_err(|message| Mistake::at(rule.span().start, message))?;
        }
        Ok(self)
    }
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "a duration is text in quotes, like \"15s\" or \"5m\"")]
    enum Written {
        Text(String),
        Number(f64),
    }
    let text = match Written::deserialize(deserializer)? {
        Written::Text(text) => text,
        Written::Number(number) => number.to_string(),
    };
    crate::duration::parse(&text).map_err(serde::de::Error::custom)
}
