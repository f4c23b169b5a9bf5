//! Which workloads and processes a rule or an ignore entry is about.

use globset::{GlobBuilder, GlobMatcher};
use serde::Deserialize;
use toml::Spanned;

use super::errors::Mistake;
use crate::report::Kind;
use crate::workload::Workload;

const MAX_PATTERN_BYTES: usize = 1024;
const KERNEL_NAME_BYTES: usize = 15;

/// A glob in which `*` matches `/` too.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Pattern(GlobMatcher);

/// Every pattern that is given must match.
#[derive(Clone, Copy)]
pub struct Selector<'a> {
    pub namespace: Option<&'a Pattern>,
    pub pod: Option<&'a Pattern>,
    pub container: Option<&'a Pattern>,
    pub cgroup: Option<&'a Pattern>,
    pub name: Option<&'a Pattern>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(transparent)]
pub struct Ignores(Vec<Spanned<Ignore>>);

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, written [[ignore]]")]
struct Ignore {
    namespace: Option<Pattern>,
    pod: Option<Pattern>,
    container: Option<Pattern>,
    cgroup: Option<Pattern>,
    name: Option<Pattern>,
    kinds: Option<Vec<Kind>>,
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

impl Pattern {
    fn text(&self) -> &str {
        self.0.glob().glob()
    }

    /// False for `*`, `/**`, `?*`, `[a-z]*` and whatever else fits unrelated names.
    pub fn is_particular(&self) -> bool {
        let mut outside_classes = self.text().split(['[', ']']).step_by(2);
        let has_literal = outside_classes.any(|part| part.contains(char::is_alphanumeric));
        has_literal && !["qzj7", "/qzj7", "/qzj7/7jzq"].iter().any(|name| self.0.is_match(name))
    }

    /// The kernel cuts a program's name short, and the pattern may spell it out.
    fn may_name(&self, name: &str) -> bool {
        let mut alternatives = self.text().split(['{', ',']);
        self.0.is_match(name)
            || (name.len() == KERNEL_NAME_BYTES && alternatives.any(|one| one.starts_with(name)))
    }

    fn matches(pattern: Option<&Self>, value: Option<&str>) -> bool {
        pattern.is_none_or(|pattern| value.is_some_and(|value| pattern.0.is_match(value)))
    }
}

impl Selector<'_> {
    pub fn is_particular(&self) -> bool {
        let patterns = [self.namespace, self.pod, self.container, self.cgroup, self.name];
        patterns.into_iter().flatten().any(Pattern::is_particular)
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
        start.is_some_and(|start| start.len() > KERNEL_NAME_BYTES && !start.contains('.'))
    }

    pub fn matches_workload(&self, workload: &Workload) -> bool {
        Pattern::matches(self.namespace, workload.namespace())
            && Pattern::matches(self.pod, workload.pod())
            && Pattern::matches(self.cgroup, Some(&workload.cgroup))
            && (Pattern::matches(self.container, workload.container())
                || Pattern::matches(self.container, workload.container_id.as_deref()))
    }

    pub fn matches_name(&self, name: Option<&str>) -> bool {
        Pattern::matches(self.name, name)
    }

    /// Whether it could match once the container's names are known.
    fn may_match_unnamed(&self, workload: &Workload) -> bool {
        let is_unnamed = workload.container_id.is_some() && workload.names.is_none();
        is_unnamed && Pattern::matches(self.cgroup, Some(&workload.cgroup))
    }
}

impl Ignore {
    fn selector(&self) -> Selector<'_> {
        Selector {
            namespace: self.namespace.as_ref(),
            pod: self.pod.as_ref(),
            container: self.container.as_ref(),
            cgroup: self.cgroup.as_ref(),
            name: self.name.as_ref(),
        }
    }
}

impl Ignores {
    /// Whether an entry covers a process of one of these names, or the whole workload.
    pub fn cover(&self, workload: &Workload, kind: Kind, names: &[&str]) -> bool {
        self.selectors(kind, names).any(|selector| selector.matches_workload(workload))
    }

    /// For actions, which must not slip past an entry because a runtime is slow with its names.
    pub fn may_cover(&self, workload: &Workload, kind: Kind, names: &[&str]) -> bool {
        self.selectors(kind, names)
            .any(|one| one.matches_workload(workload) || one.may_match_unnamed(workload))
    }

    /// One text for each entry, which is the same wherever that entry is written.
    pub fn fingerprints(&self) -> Vec<String> {
        let spell = |Ignore { namespace, pod, container, cgroup, name, kinds }: &Ignore| {
            let patterns = [namespace, pod, container, cgroup, name]
                .map(|one| one.as_ref().map(Pattern::text));
            format!("{patterns:?} {kinds:?}")
        };
        self.0.iter().map(Spanned::get_ref).map(spell).collect()
    }

    fn selectors(&self, kind: Kind, names: &[&str]) -> impl Iterator<Item = Selector<'_>> {
        let entries = self.0.iter().map(Spanned::get_ref);
        entries
            .filter(move |entry| entry.kinds.as_ref().is_none_or(|kinds| kinds.contains(&kind)))
            .map(Ignore::selector)
            .filter(|one| {
                one.name.is_none_or(|pattern| names.iter().any(|name| pattern.may_name(name)))
            })
    }

    pub(super) fn check(&self) -> Result<(), Mistake> {
        for entry in &self.0 {
            let mistake = match entry.get_ref() {
                Ignore { kinds: Some(kinds), .. } if kinds.is_empty() => {
                    "`kinds` is empty; list some, or leave the key out to ignore every kind"
                }
                ignore if ignore.kinds.is_none() && !ignore.selector().is_particular() => {
                    "this would ignore everything; give a name, namespace, pod, container or cgroup other than \"*\""
                }
                ignore => match ignore.selector().mistake() {
                    Some(mistake) => mistake,
                    None => continue,
                },
            };
            return Err(Mistake::at(entry.span().start, mistake.into()));
        }
        Ok(())
    }
}
