//! The configuration file. `docs/configuration.md` is its reference.

mod access;
mod errors;
mod ignore;
mod names;
mod pattern;
mod rule;
mod selector;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

pub use access::Access;
use anyhow::Result;
use errors::Mistake;
pub use ignore::Ignores;
pub use pattern::Pattern;
pub use rule::Rule;
pub use selector::Candidate;
use serde::{Deserialize, Deserializer};
use toml::Spanned;

pub use crate::report::Mode;
use crate::report::describe_enforcement;
pub use names::NamePaths;

const MAX_HISTORY_BYTES: u64 = 1 << 30;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub observe: Observe,
    pub ignore: Ignores,
    pub enforce: Enforce,
    pub names: NamePaths,
    pub history: Retention,
    pub metrics: Metrics,
    /// From a flag. It describes the daemon's privileges, which no reload changes.
    #[serde(skip)]
    pub access: Access,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table, written [metrics]")]
pub struct Metrics {
    pub series: Exported,
}

/// Which workloads have series.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Exported {
    #[default]
    All,
    Troubled,
}

/// How much history is kept. The oldest goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table, written [history]")]
pub struct Retention {
    #[serde(deserialize_with = "duration")]
    pub keep: Duration,
    #[serde(deserialize_with = "size")]
    pub max_size: u64,
}

impl Default for Retention {
    fn default() -> Self {
        Self { keep: Duration::from_secs(7 * 86_400), max_size: 64 << 20 }
    }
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
    pub fn warnings(&self) -> Vec<String> {
        if self.mode == Mode::Off {
            return Vec::new();
        }
        let of_rule = |(number, rule): (usize, &Rule)| {
            Some(format!("rule {number} may never act: {}", rule.warning()?))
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
        f.write_str(&describe_enforcement(self.mode, self.rule.len()))
    }
}

impl Config {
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

    pub fn selects_by_pod_record(&self) -> bool {
        self.ignore.select_by_pod_record()
            || self.enforce.rules().any(|rule| rule.selector.needs_pod_record())
    }

    pub fn parse(bytes: &[u8], file: &str) -> Result<Self> {
        // Editors on Windows write byte-order marks, and UTF-16 when asked for "Unicode".
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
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

/// A value that should be text, so that a bare number gets a word about its missing unit.
#[derive(Deserialize)]
#[serde(untagged, expecting = "this is text in quotes, with a unit, like \"15s\" or \"64MiB\"")]
enum WithUnit {
    Text(String),
    Number(f64),
}

impl WithUnit {
    fn into_text(self) -> String {
        match self {
            Self::Text(text) => text,
            Self::Number(number) => number.to_string(),
        }
    }
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let text = WithUnit::deserialize(deserializer)?.into_text();
    crate::duration::parse(&text).map_err(serde::de::Error::custom)
}

fn size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    let text = WithUnit::deserialize(deserializer)?.into_text();
    let has_unit = text.contains(char::is_alphabetic);
    let mistake = match text.trim().replace('\u{a0}', " ").parse::<bytesize::ByteSize>() {
        Ok(size) if size.0 > MAX_HISTORY_BYTES => "is more than 1GiB",
        Ok(size) if has_unit || size.0 == 0 => return Ok(size.0),
        Ok(_) => "needs a unit, as in \"64MiB\"",
        Err(_) => "is not a size; write it like \"64MiB\" or \"500kB\"",
    };
    Err(serde::de::Error::custom(format!("\"{text}\" {mistake}")))
}
