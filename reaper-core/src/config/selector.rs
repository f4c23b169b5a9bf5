//! Which workloads and processes a rule or an ignore entry is about.

use std::collections::BTreeMap;

use globset::{GlobBuilder, GlobMatcher};
use serde::Deserialize;

use crate::program::COMM_BYTES;
use crate::workload::{User, Workload};

const MAX_PATTERN_BYTES: usize = 1024;

/// A glob in which `*` matches `/` too.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Pattern(GlobMatcher);

/// By a label's key.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct LabelPatterns(BTreeMap<String, Pattern>);

/// Every pattern that is given must match.
#[derive(Clone, Copy)]
pub struct Selector<'a> {
    pub namespace: Option<&'a Pattern>,
    pub pod: Option<&'a Pattern>,
    pub container: Option<&'a Pattern>,
    pub cgroup: Option<&'a Pattern>,
    pub unit: Option<&'a Pattern>,
    pub user: Option<&'a Pattern>,
    pub name: Option<&'a Pattern>,
    pub owner: Option<&'a Pattern>,
    pub labels: Option<&'a LabelPatterns>,
}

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

impl LabelPatterns {
    pub(super) fn texts(&self) -> Vec<(&str, &str)> {
        self.0.iter().map(|(key, pattern)| (key.as_str(), pattern.text())).collect()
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
        has_literal && !["qzj7", "/qzj7", "/qzj7/7jzq"].iter().any(|name| self.0.is_match(name))
    }

    /// The kernel cuts a program's name short, and a checkpoint cuts a title after its first word.
    /// The pattern may spell either out.
    pub(super) fn may_name(&self, name: &str) -> bool {
        let mut alternatives = self.text().split(['{', ',']);
        let is_cut = name.len() == COMM_BYTES || name.ends_with(' ');
        self.0.is_match(name) || (is_cut && alternatives.any(|one| one.starts_with(name)))
    }

    pub(super) fn matches(pattern: Option<&Self>, value: Option<&str>) -> bool {
        pattern.is_none_or(|pattern| value.is_some_and(|value| pattern.0.is_match(value)))
    }
}

impl Selector<'_> {
    pub fn is_particular(&self) -> bool {
        let patterns = [
            self.namespace,
            self.pod,
            self.container,
            self.cgroup,
            self.unit,
            self.user,
            self.name,
            self.owner,
        ];
        self.labels.is_some() || patterns.into_iter().flatten().any(Pattern::is_particular)
    }

    pub(super) fn needs_pod_record(&self) -> bool {
        self.owner.is_some() || self.labels.is_some()
    }

    /// Its `owner` and `labels`. `None` while those are unknown.
    pub(super) fn matches_pod_record(&self, workload: &Workload) -> Option<bool> {
        if !self.needs_pod_record() {
            return Some(true);
        }
        let Some(labels) = workload.pod_labels() else {
            return (!workload.may_be_in_pod()).then_some(false);
        };
        let spellings = workload.owner.iter().flat_map(|owner| {
            [owner.name.clone(), owner.to_string(), format!("{}/{}", owner.kind, owner.name)]
        });
        let has_owner = self.owner.is_none()
            || spellings.into_iter().any(|owner| Pattern::matches(self.owner, Some(&owner)));
        let has_label = |(key, pattern): (&String, &Pattern)| {
            labels.get(key).is_some_and(|value| pattern.0.is_match(value))
        };
        Some(has_owner && self.labels.is_none_or(|wanted| wanted.0.iter().all(has_label)))
    }

    /// What is written so that it can never match.
    pub(super) fn mistake(&self) -> Option<&'static str> {
        let (name, cgroup) = (self.name.map(Pattern::text), self.cgroup.map(Pattern::text));
        if name.is_some_and(|name| name.contains('/')) {
            return Some("`name` is a program's or script's file name; leave its folder out");
        }
        let is_no_path = |path: &str| {
            path.starts_with("/sys/fs/cgroup") || path.starts_with(char::is_alphanumeric)
        };
        cgroup.is_some_and(is_no_path).then_some(
            "`cgroup` is a path as in /proc/PID/cgroup, such as \"/system.slice/cron.service\": it starts with / or *, and leaves /sys/fs/cgroup out",
        )
    }

    /// Whether `name` fits only a script, since the kernel cuts a program's short.
    pub(super) fn has_overlong_name(&self) -> bool {
        let start = self.name.and_then(|name| name.text().split(['*', '?', '[', '{']).next());
        start.is_some_and(|start| start.len() > COMM_BYTES && !start.contains('.'))
    }

    /// For a rule. A container within another is not reached through the outer one's names, nor is
    /// a guest through its own.
    pub fn matches_workload(&self, workload: &Workload) -> bool {
        let has_names = match &workload.nested_id {
            None if workload.guest.is_some() && self.container.is_some() => false,
            None => self.matches_names(workload),
            Some(id) => {
                let is_its = |id| Pattern::matches(self.container, id);
                (self.namespace, self.pod) == (None, None)
                    && !self.needs_pod_record()
                    && (is_its(Some(id)) || is_its(id.get(..12)))
            }
        };
        has_names
            && (self.user.is_none() || workload.has_the_hosts_users())
            && self.matches_pod_record(workload) == Some(true)
            && self.matches_unit(workload)
            && Pattern::matches(self.cgroup, Some(workload.cgroup_for_rules()))
    }

    /// With or without `.service`.
    pub(super) fn matches_unit(&self, workload: &Workload) -> bool {
        let unit = workload.unit.as_deref();
        Pattern::matches(self.unit, unit)
            || Pattern::matches(self.unit, unit.and_then(|unit| unit.strip_suffix(".service")))
    }

    /// The process's own user, or the one whose slice it is in. By name or by number.
    pub fn matches_user(&self, workload: &Workload, own: Option<&User>) -> bool {
        let mut users =
            own.into_iter().chain(workload.user.as_ref().filter(|_| workload.is_personal));
        self.user.is_none()
            || users.any(|user| {
                Pattern::matches(self.user, user.name.as_deref())
                    || Pattern::matches(self.user, Some(&user.uid.to_string()))
            })
    }

    /// Its `namespace`, `pod` and `container`.
    pub(super) fn matches_names(&self, workload: &Workload) -> bool {
        Pattern::matches(self.namespace, workload.namespace())
            && Pattern::matches(self.pod, workload.pod())
            && (Pattern::matches(self.container, workload.container())
                || Pattern::matches(self.container, workload.container_id.as_deref()))
    }

    pub fn matches_name(&self, name: Option<&str>) -> bool {
        Pattern::matches(self.name, name)
    }
}
