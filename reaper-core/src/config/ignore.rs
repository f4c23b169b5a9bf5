//! The `[[ignore]]` entries. A finding is left out only if an entry is known to cover it, while a
//! process is spared whenever an entry may.

use serde::Deserialize;
use toml::Spanned;

use super::errors::Mistake;
use super::selector::{Pattern, Selector};
use crate::report::Kind;
use crate::workload::{Workload, is_within};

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

/// A process that an action would touch.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub workload: &'a Workload,
    pub kind: Kind,
    pub name: &'a str,
    pub name_is_known: bool,
    /// Its own paths, or `None` if they are unknown.
    pub cgroups: Option<&'a [String]>,
}

/// Why an entry spares a process. The doubts come after the certainty.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cover {
    Certain,
    UnknownCgroup,
    UnknownContainer,
    UnknownName,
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

    fn matches_cgroup(&self, path: &str) -> bool {
        Pattern::matches(self.cgroup.as_ref(), Some(path))
    }

    fn matches_name(&self, name: &str) -> bool {
        self.name.as_ref().is_none_or(|pattern| pattern.may_name(name))
    }

    fn hides(&self, workload: &Workload, names: &[&str], cgroups: &[String]) -> bool {
        // A pattern that fits the sub-cgroup in any workload would let each workload opt out.
        let is_meant = |path: &str| {
            self.matches_cgroup(path)
                && !self.matches_cgroup(&format!("/qzj7{}", &path[workload.cgroup.len()..]))
        };
        (self.name.is_none() || names.iter().any(|name| self.matches_name(name)))
            && self.selector().matches_labels(workload)
            && (self.matches_cgroup(&workload.cgroup)
                || sub_cgroups(workload, cgroups).any(is_meant))
    }

    /// Each selector must match, or lack the fact that it needs.
    fn spares(&self, candidate: Candidate<'_>) -> Option<Cover> {
        let Candidate { workload, name, name_is_known, cgroups, .. } = candidate;
        let judge = |matches: bool, is_known: bool, doubt| match matches {
            true => Some(Cover::Certain),
            false => (!is_known).then_some(doubt),
        };
        let own = cgroups.unwrap_or_default();
        let mut paths = own.iter().map(String::as_str).chain(sub_cgroups(workload, own));
        let is_in_cgroup =
            self.matches_cgroup(&workload.cgroup) || paths.any(|path| self.matches_cgroup(path));
        let labels_are_known = workload.container_id.is_none()
            || (workload.names.is_some() && workload.nested_id.is_none());
        let has_labels = self.selector().matches_labels(workload);
        Some(
            judge(is_in_cgroup, cgroups.is_some(), Cover::UnknownCgroup)?
                .max(judge(has_labels, labels_are_known, Cover::UnknownContainer)?)
                .max(judge(self.matches_name(name), name_is_known, Cover::UnknownName)?),
        )
    }
}

/// The cgroups below the workload's own that hold a process with these paths.
fn sub_cgroups<'a>(workload: &Workload, paths: &'a [String]) -> impl Iterator<Item = &'a str> {
    let inside = paths.iter().filter(|path| is_within(path, &workload.cgroup));
    let upwards = |path: &'a String| {
        std::iter::successors(Some(path.as_str()), |path| Some(path.rsplit_once('/')?.0))
    };
    inside.flat_map(upwards).filter(|path| path.len() > workload.cgroup.len())
}

impl Ignores {
    /// Whether there is to be no finding about a process with one of these names, in these cgroups.
    pub fn hide(
        &self,
        workload: &Workload,
        kind: Kind,
        names: &[&str],
        cgroups: &[String],
    ) -> bool {
        self.of_kind(kind).any(|entry| entry.hides(workload, names, cgroups))
    }

    pub fn spare(&self, candidate: Candidate<'_>) -> Option<Cover> {
        self.of_kind(candidate.kind).filter_map(|entry| entry.spares(candidate)).min()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn select_by_cgroup(&self) -> bool {
        self.entries().any(|entry| entry.cgroup.is_some())
    }

    pub fn select_by_name(&self) -> bool {
        self.entries().any(|entry| entry.name.is_some())
    }

    /// One text for each entry, which is the same wherever that entry is written.
    pub fn fingerprints(&self) -> Vec<String> {
        let spell = |Ignore { namespace, pod, container, cgroup, name, kinds }: &Ignore| {
            let patterns = [namespace, pod, container, cgroup, name]
                .map(|one| one.as_ref().map(Pattern::text));
            format!("{patterns:?} {kinds:?}")
        };
        self.entries().map(spell).collect()
    }

    fn entries(&self) -> impl Iterator<Item = &Ignore> {
        self.0.iter().map(Spanned::get_ref)
    }

    fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Ignore> {
        self.entries()
            .filter(move |entry| entry.kinds.as_ref().is_none_or(|kinds| kinds.contains(&kind)))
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
