//! Which processes a rule or an ignore entry is about.

use serde::Serialize;

use super::pattern::{ARBITRARY, LabelPatterns, Pattern};
use crate::answer::{Answer, Doubt};
use crate::program::Names;
use crate::workload::{User, Workload, is_within};

/// Every pattern that is given must match.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Selector {
    pub(super) namespace: Option<Pattern>,
    pub(super) pod: Option<Pattern>,
    pub(super) container: Option<Pattern>,
    pub(super) cgroup: Option<Pattern>,
    pub(super) unit: Option<Pattern>,
    pub(super) user: Option<Pattern>,
    pub(super) name: Option<Pattern>,
    pub(super) owner: Option<Pattern>,
    pub(super) labels: Option<LabelPatterns>,
}

/// Declares a table that has a selector's keys beside its own. With serde's `flatten`, a misspelt
/// key would be no error.
macro_rules! with_selector {
    ($(#[$meta:meta])* $name:ident, written $written:literal {
        $($(#[doc = $doc:literal])* $(#[serde($($how:tt)*)])? $visibility:vis $field:ident: $type:ty,)*
    }) => {
        $(#[$meta])*
        #[derive(serde::Deserialize)]
        #[serde(from = "Written")]
        pub struct $name {
            pub selector: Selector,
            $($(#[doc = $doc])* $visibility $field: $type,)*
        }

        #[derive(serde::Deserialize)]
        #[serde(deny_unknown_fields, expecting = $written)]
        struct Written {
            $($(#[serde($($how)*)])? $field: $type,)*
            namespace: Option<super::Pattern>,
            pod: Option<super::Pattern>,
            container: Option<super::Pattern>,
            cgroup: Option<super::Pattern>,
            unit: Option<super::Pattern>,
            user: Option<super::Pattern>,
            name: Option<super::Pattern>,
            owner: Option<super::Pattern>,
            labels: Option<super::pattern::LabelPatterns>,
        }

        impl From<Written> for $name {
            fn from(written: Written) -> Self {
                let Written { namespace, pod, container, cgroup, unit, user, name, owner, labels, .. } =
                    written;
                let selector =
                    Selector { namespace, pod, container, cgroup, unit, user, name, owner, labels };
                Self { selector, $($field: written.$field,)* }
            }
        }
    };
}
pub(super) use with_selector;

/// A process, as a selector sees it.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub workload: &'a Workload,
    /// Its own, and those of whoever else is in its finding.
    pub names: &'a [Names<'a>],
    /// Its own paths, or `None` if they are unknown.
    pub cgroups: Option<&'a [String]>,
    /// Its own. `None` in a container, or if it is unknown.
    pub user: Option<&'a User>,
}

/// By what a candidate can be selected.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    /// For a rule: only by what `status` shows, and what the host vouches for.
    Narrow,
    /// For an ignore entry: also by its other names, its sub-cgroups and the container around it.
    Wide,
}

impl Selector {
    pub(super) fn matches(&self, candidate: Candidate<'_>, reach: Reach) -> Answer {
        let workload = candidate.workload;
        let unit = workload.unit.as_deref();
        fits(&self.unit, [unit, unit.and_then(|unit| unit.strip_suffix(".service"))])
            .and(|| self.matches_container(workload, reach))
            .and(|| self.matches_pod_record(workload, reach))
            .and(|| self.matches_user(candidate, reach))
            .and(|| self.matches_cgroup(candidate, reach))
            .and(|| self.matches_name(candidate.names, reach))
    }

    /// Its `namespace`, `pod` and `container`.
    fn matches_container(&self, workload: &Workload, reach: Reach) -> Answer {
        let (namespace, pod, container) = match &workload.nested_id {
            Some(id) if reach == Reach::Narrow => (None, None, [Some(&**id), id.get(..12)]),
            // A guest chooses its own name.
            None if reach == Reach::Narrow && workload.guest.is_some() => {
                (workload.namespace(), workload.pod(), [None; 2])
            }
            _ => {
                let names = [workload.container(), workload.container_id.as_deref()];
                (workload.namespace(), workload.pod(), names)
            }
        };
        let are_known = workload.container_id.is_none()
            || (workload.names.is_some() && workload.nested_id.is_none());
        fits(&self.namespace, [namespace])
            .and(|| fits(&self.pod, [pod]))
            .and(|| fits(&self.container, container))
            .unless_missed((!are_known).then_some(Doubt::ContainerNames))
    }

    /// Its `owner` and `labels`.
    fn matches_pod_record(&self, workload: &Workload, reach: Reach) -> Answer {
        if !self.needs_pod_record() {
            return Answer::Yes;
        }
        if reach == Reach::Narrow && workload.nested_id.is_some() {
            return Answer::Unknown(Doubt::PodLabels);
        }
        let Some(labels) = workload.pod_labels() else {
            return Answer::No.unless_missed(workload.may_be_in_pod().then_some(Doubt::PodLabels));
        };
        let spellings = workload.owner.as_ref().map(|owner| {
            [owner.name.clone(), owner.to_string(), format!("{}/{}", owner.kind, owner.name)]
        });
        let mut wanted = self.labels.iter().flat_map(|wanted| &wanted.0);
        let has_labels =
            wanted.all(|(key, pattern)| labels.get(key).is_some_and(|it| pattern.matches(it)));
        fits(&self.owner, spellings.iter().flatten().map(|owner| Some(&**owner)))
            .and(|| Answer::known(has_labels))
    }

    /// The process's own user, or the one whose slice it is in. By name or by number.
    fn matches_user(
        &self,
        Candidate { workload, user, .. }: Candidate<'_>,
        reach: Reach,
    ) -> Answer {
        if self.user.is_none() {
            return Answer::Yes;
        }
        if reach == Reach::Narrow && !workload.has_the_hosts_users() {
            return Answer::No;
        }
        let own = workload.has_the_hosts_users().then_some(user);
        let of_slice = workload.is_personal.then_some(workload.user.as_ref());
        Answer::any(own.into_iter().chain(of_slice).map(|user| {
            let name = user.and_then(|user| user.name.as_deref());
            fits(&self.user, [name, user.map(|user| user.uid.to_string()).as_deref()])
                .unless_missed(name.is_none().then_some(Doubt::User))
        }))
    }

    fn matches_cgroup(&self, candidate: Candidate<'_>, reach: Reach) -> Answer {
        let (workload, Some(pattern)) = (candidate.workload, &self.cgroup) else {
            return Answer::Yes;
        };
        let is_its = pattern.matches(workload.cgroup_for_rules());
        if is_its || reach == Reach::Narrow {
            return Answer::known(is_its);
        }
        if pattern.matches(&workload.cgroup) {
            return Answer::Yes;
        }
        let Some(paths) = candidate.cgroups else { return Answer::Unknown(Doubt::Cgroup) };
        let matching = paths.iter().flat_map(|path| up_to(workload, path));
        Answer::any(matching.filter(|path| pattern.matches(path)).map(|path| {
            // A pattern that fits the sub-cgroup in any workload would let each workload opt out.
            let below =
                path.strip_prefix(&workload.cgroup).filter(|_| is_within(path, &workload.cgroup));
            match below {
                Some(below) if !pattern.matches(&format!("/{ARBITRARY}{below}")) => Answer::Yes,
                _ => Answer::Unknown(Doubt::OwnCgroupName),
            }
        }))
    }

    fn matches_name(&self, all: &[Names<'_>], reach: Reach) -> Answer {
        let Some(pattern) = &self.name else { return Answer::Yes };
        Answer::any(all.iter().map(|&names| match reach {
            Reach::Wide => pattern.names(names),
            Reach::Narrow if names.are_all => Answer::known(pattern.matches(names.shown)),
            Reach::Narrow => Answer::Unknown(Doubt::Name),
        }))
    }

    pub(super) fn is_particular(&self) -> bool {
        let Self { namespace, pod, container, cgroup, unit, user, name, owner, labels } = self;
        let patterns = [namespace, pod, container, cgroup, unit, user, name, owner];
        labels.is_some() || patterns.into_iter().flatten().any(Pattern::is_particular)
    }

    pub(super) fn needs_pod_record(&self) -> bool {
        self.owner.is_some() || self.labels.is_some()
    }

    /// What is written so that it can never match.
    pub(super) fn mistake(&self) -> Option<&'static str> {
        let is_no_path = |path: &str| {
            path.starts_with("/sys/fs/cgroup") || path.starts_with(char::is_alphanumeric)
        };
        if self.cgroup.as_ref().is_some_and(|cgroup| is_no_path(cgroup.text())) {
            return Some(
                "`cgroup` is a path as in /proc/PID/cgroup, such as \"/system.slice/cron.service\": it starts with / or *, and leaves /sys/fs/cgroup out",
            );
        }
        self.name.as_ref()?.mistake_as_name()
    }
}

/// Whether any of the values matches. With no pattern, anything does.
fn fits<'a>(
    pattern: &Option<Pattern>,
    values: impl IntoIterator<Item = Option<&'a str>>,
) -> Answer {
    let Some(pattern) = pattern else { return Answer::Yes };
    Answer::known(values.into_iter().flatten().any(|value| pattern.matches(value)))
}

/// The path, and those above it that are still below the workload's own.
fn up_to<'a>(workload: &'a Workload, path: &'a str) -> impl Iterator<Item = &'a str> {
    std::iter::successors(Some(path), |path| {
        let (above, _) = path.rsplit_once('/')?;
        (above.len() > workload.cgroup.len() && is_within(above, &workload.cgroup)).then_some(above)
    })
}
