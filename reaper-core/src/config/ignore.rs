//! The `[[ignore]]` entries. A finding is left out only if an entry is known to cover it, while a
//! process is spared whenever an entry may.

use serde::Deserialize;
use toml::Spanned;

use super::errors::Mistake;
use super::selector::{LabelPatterns, Pattern, Selector};
use crate::report::Kind;
use crate::workload::{User, Workload, is_within};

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
    unit: Option<Pattern>,
    user: Option<Pattern>,
    name: Option<Pattern>,
    owner: Option<Pattern>,
    labels: Option<LabelPatterns>,
    kinds: Option<Vec<Kind>>,
}

/// A process that an action would touch, or a finding would name.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub workload: &'a Workload,
    /// `None` for an orphan that is in no finding. Entries of every kind cover that.
    pub kind: Option<Kind>,
    /// Any of them may match.
    pub names: &'a [&'a str],
    pub name_is_known: bool,
    /// Its own paths, or `None` if they are unknown.
    pub cgroups: Option<&'a [String]>,
    /// Its own. `None` in a container, or if it is unknown.
    pub user: Option<&'a User>,
}

/// Why an entry spares a process. The doubts come after the certainty.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cover {
    Certain,
    UnknownCgroup,
    UnknownContainer,
    UnknownLabels,
    UnknownUser,
    UnknownName,
}

impl Ignore {
    fn selector(&self) -> Selector<'_> {
        Selector {
            namespace: self.namespace.as_ref(),
            pod: self.pod.as_ref(),
            container: self.container.as_ref(),
            cgroup: self.cgroup.as_ref(),
            unit: self.unit.as_ref(),
            user: self.user.as_ref(),
            name: self.name.as_ref(),
            owner: self.owner.as_ref(),
            labels: self.labels.as_ref(),
        }
    }

    fn matches_cgroup(&self, path: &str) -> bool {
        Pattern::matches(self.cgroup.as_ref(), Some(path))
    }

    fn matches_own_cgroup(&self, workload: &Workload) -> bool {
        self.matches_cgroup(&workload.cgroup) || self.matches_cgroup(workload.cgroup_for_rules())
    }

    fn matches_name(&self, names: &[&str]) -> bool {
        self.name.as_ref().is_none_or(|pattern| names.iter().any(|name| pattern.may_name(name)))
    }

    fn hides(&self, Candidate { workload, names, cgroups, user, .. }: Candidate<'_>) -> bool {
        // A pattern that fits the sub-cgroup in any workload would let each workload opt out.
        let is_meant = |path: &str| {
            self.matches_cgroup(path)
                && !self.matches_cgroup(&format!("/qzj7{}", &path[workload.cgroup.len()..]))
        };
        self.matches_name(names)
            && self.selector().matches_unit(workload)
            && self.selector().matches_user(workload, user)
            && self.selector().matches_names(workload)
            && self.selector().matches_pod_record(workload) == Some(true)
            && (self.matches_own_cgroup(workload)
                || sub_cgroups(workload, cgroups.unwrap_or_default()).any(is_meant))
    }

    /// Each selector must match, or lack the fact that it needs.
    fn spares(&self, candidate: Candidate<'_>) -> Option<Cover> {
        let Candidate { workload, names, name_is_known, cgroups, user, .. } = candidate;
        if !self.selector().matches_unit(workload) {
            return None;
        }
        let has_a_name = |user: &User| user.name.is_some();
        let user_is_known = (user.is_some_and(has_a_name) || !workload.has_the_hosts_users())
            && (!workload.is_personal || workload.user.as_ref().is_some_and(has_a_name));
        let has_user = self.selector().matches_user(workload, user);
        let judge = |matches: bool, is_known: bool, doubt| match matches {
            true => Some(Cover::Certain),
            false => (!is_known).then_some(doubt),
        };
        let own = cgroups.unwrap_or_default();
        let mut paths = own.iter().map(String::as_str).chain(sub_cgroups(workload, own));
        let is_in_cgroup =
            self.matches_own_cgroup(workload) || paths.any(|path| self.matches_cgroup(path));
        let names_are_known = workload.container_id.is_none()
            || (workload.names.is_some() && workload.nested_id.is_none());
        let has_names = self.selector().matches_names(workload);
        let has_labels = self.selector().matches_pod_record(workload);
        Some(
            judge(is_in_cgroup, cgroups.is_some(), Cover::UnknownCgroup)?
                .max(judge(has_names, names_are_known, Cover::UnknownContainer)?)
                .max(judge(has_labels == Some(true), has_labels.is_some(), Cover::UnknownLabels)?)
                .max(judge(has_user, user_is_known, Cover::UnknownUser)?)
                .max(judge(self.matches_name(names), name_is_known, Cover::UnknownName)?),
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
    /// Whether there is to be no finding about it.
    pub fn hide(&self, candidate: Candidate<'_>) -> bool {
        self.of_kind(candidate.kind).any(|entry| entry.hides(candidate))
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

    pub(super) fn select_by_pod_record(&self) -> bool {
        self.entries().any(|entry| entry.selector().needs_pod_record())
    }

    pub fn select_by_name(&self) -> bool {
        self.entries().any(|entry| entry.name.is_some())
    }

    /// One text for each entry, which is the same wherever that entry is written.
    pub fn fingerprints(&self) -> Vec<String> {
        let spell = |entry: &Ignore| {
            let Ignore {
                namespace,
                pod,
                container,
                cgroup,
                unit,
                user,
                name,
                owner,
                labels,
                kinds,
            } = entry;
            let text = |one: &Option<Pattern>| one.as_ref().map(|it| it.text().to_owned());
            let patterns = [namespace, pod, container, cgroup, unit, user, name, owner].map(text);
            format!("{patterns:?} {:?} {kinds:?}", labels.as_ref().map(LabelPatterns::texts))
        };
        self.entries().map(spell).collect()
    }

    fn entries(&self) -> impl Iterator<Item = &Ignore> {
        self.0.iter().map(Spanned::get_ref)
    }

    fn of_kind(&self, kind: Option<Kind>) -> impl Iterator<Item = &Ignore> {
        self.entries().filter(move |entry| {
            entry.kinds.as_ref().zip(kind).is_none_or(|(kinds, kind)| kinds.contains(&kind))
        })
    }

    pub(super) fn check(&self) -> Result<(), Mistake> {
        for entry in &self.0 {
            let mistake = match entry.get_ref() {
                Ignore { kinds: Some(kinds), .. } if kinds.is_empty() => {
                    "`kinds` is empty; list some, or leave the key out to ignore every kind"
                }
                ignore if ignore.kinds.is_none() && !ignore.selector().is_particular() => {
                    "this would ignore everything; give labels, or a name, namespace, owner, pod, container, cgroup, unit or user other than \"*\""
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
