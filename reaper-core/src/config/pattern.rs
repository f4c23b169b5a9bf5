//! A glob, and how it is matched against a process's names.

use std::collections::BTreeMap;

use globset::{GlobBuilder, GlobMatcher};
use serde::{Deserialize, Serialize, Serializer};

use crate::answer::{Answer, Doubt};
use crate::program::{Names, is_entry_point};

const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];
/// No real pattern is meant for this name, so one that fits it would fit anything.
pub(super) const ARBITRARY: &str = "qzj7";
const MAX_PATTERN_BYTES: usize = 1024;

/// A glob in which `*` matches `/` too.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Pattern(GlobMatcher);

/// By a label's key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct LabelPatterns(pub(super) BTreeMap<String, Pattern>);

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.trim().is_empty() || text.len() > MAX_PATTERN_BYTES {
            return Err(format!(
                "a pattern has 1 to {MAX_PATTERN_BYTES} bytes; leave the key out to match anything"
            ));
        }
        if text.trim() != text {
            return Err(
                "the pattern starts or ends with a space, and so would match nothing".into()
            );
        }
        // systemd writes `\x2d` in unit names, which must not be read as an escape.
        let glob = GlobBuilder::new(&text)
            .backslash_escape(false)
            .build()
            .map_err(|error| error.to_string())?;
        // Building a set reports a pattern that is too complex, where `compile_matcher` panics.
        globset::GlobSetBuilder::new()
            .add(glob.clone())
            .build()
            .map_err(|error| error.to_string())?;
        Ok(Self(glob.compile_matcher()))
    }
}

impl TryFrom<toml::Value> for LabelPatterns {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        const EXAMPLE: &str = r#"labels = { "example.com/clean-up" = "true" }"#;
        let table = match value {
            toml::Value::Table(table) if !table.is_empty() => table,
            _ => {
                return Err(format!("`labels` is a table with at least one label, like {EXAMPLE}"));
            }
        };
        let is_key = |key: &str| {
            !key.is_empty()
                && key.chars().all(|it| it.is_ascii_alphanumeric() || "-_./".contains(it))
        };
        let pattern = |(key, value): (String, _)| match value {
            _ if !is_key(&key) => Err("a label's key has only letters, digits and -_./".into()),
            toml::Value::String(text) => Ok((key, text.try_into()?)),
            _ => Err(format!("put the label's key and its value in quotes, like {EXAMPLE}")),
        };
        table.into_iter().map(pattern).collect::<Result<_, _>>().map(Self)
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.text() == other.text()
    }
}

impl Pattern {
    pub(super) fn text(&self) -> &str {
        self.0.glob().glob()
    }

    /// False for `*`, `/**`, `?*`, `[a-z]*` and whatever else fits unrelated names.
    pub fn is_particular(&self) -> bool {
        let mut outside_classes = self.text().split(['[', ']']).step_by(2);
        let has_literal = outside_classes.any(|part| part.contains(char::is_alphanumeric));
        let unrelated = [ARBITRARY.into(), format!("/{ARBITRARY}"), format!("/{ARBITRARY}/7jzq")];
        has_literal && !unrelated.iter().any(|name| self.matches(name))
    }

    pub(super) fn matches(&self, text: &str) -> bool {
        self.0.is_match(text)
    }

    /// Whether it fits any of a process's names. Ignore entries and `--allow` both go by this.
    pub fn names(&self, names: Names<'_>) -> Answer {
        if names.any(|name| self.matches(name) || name == self.text()) {
            return Answer::Yes;
        }
        let mut is_known = names.are_all;
        if let Some(stump) = names.stump() {
            if self.text().split(['{', ',']).any(|choice| choice.starts_with(&stump)) {
                return Answer::Yes;
            }
            // A wildcard may reach the part that was cut off.
            let start = self.text().split_once(WILDCARDS).map(|(start, _)| start);
            is_known &= !start.is_some_and(|start| stump.starts_with(start));
        }
        if is_known { Answer::No } else { Answer::Unknown(Doubt::Name) }
    }

    /// What keeps it from ever matching as a process's name.
    pub fn mistake_as_name(&self) -> Option<&'static str> {
        let (package, file) = self.text().split_once('/')?;
        let is_in_package = !package.is_empty()
            && package != "."
            && !file.contains('/')
            && (is_entry_point(file.as_bytes()) || file.contains(WILDCARDS));
        (!is_in_package)
            .then_some("`name` is a program's or script's file name; leave its folder out")
    }
}

impl Serialize for Pattern {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.text())
    }
}
