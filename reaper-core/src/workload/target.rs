//! What a person can call a workload.

use std::collections::BTreeSet;

use super::{Workload, is_within};
use crate::text::printable;

const MAX_LISTED: usize = 10;

impl Workload {
    /// Whether a person who typed `target` can have meant this.
    pub fn answers_to(&self, target: &str) -> bool {
        let is_id = |id: &String| target.len() >= 4 && id.starts_with(target);
        self.container_id.as_ref().is_some_and(is_id)
            || self.unit.as_ref().is_some_and(|unit| is_unit(unit, target))
            || self.user.as_ref().is_some_and(|user| user.answers_to(target))
            || self.has_owner(target)
            || label_answers_to(&self.cgroup, &self.label(), target)
    }

    /// `deploy/web`, with or without the namespace before it, or on a host the name in an alert.
    fn has_owner(&self, target: &str) -> bool {
        let Some(owner) = self.alert_owner() else { return false };
        let Some(namespace) = self.namespace() else { return owner.name == target };
        let within = target.strip_prefix(namespace).and_then(|rest| rest.strip_prefix('/'));
        owner.answers_to(target) || within.is_some_and(|target| owner.answers_to(target))
    }
}

/// [`Workload::answers_to`], as far as a workload's cgroup and label tell.
pub fn label_answers_to(cgroup: &str, label: &str, target: &str) -> bool {
    if target.starts_with('/') {
        let mounts = ["/sys/fs/cgroup/unified", "/sys/fs/cgroup/pids", "/sys/fs/cgroup", ""];
        let mut paths = mounts.iter().filter_map(|mount| target.strip_prefix(mount));
        return paths.any(|path| is_within(cgroup, path));
    }
    if target.ends_with(".slice") && cgroup.split('/').any(|name| name == target) {
        return true;
    }
    let has_names = !label.starts_with('/') && !target.is_empty();
    has_names && (is_within(label, target) || label.split('/').any(|name| is_unit(name, target)))
}

fn is_unit(unit: &str, target: &str) -> bool {
    unit == target || unit.strip_suffix(".service") == Some(target)
}

/// A sentence that lists what `target` can mean, if the workloads with these labels, which all
/// answer to it, are more than one thing.
pub fn ambiguity(target: &str, labels: impl IntoIterator<Item = String>) -> Option<String> {
    if target.contains('/') || target.ends_with(".slice") {
        return None;
    }
    let is_id = target.bytes().all(|byte| byte.is_ascii_hexdigit());
    let meaning = |label: String| match label.split('/').position(|name| is_unit(name, target)) {
        Some(index) => label.split('/').take(index + 1).collect::<Vec<_>>().join("/"),
        None if is_id => label,
        // It is that user's.
        None => printable(target.as_bytes()),
    };
    let meanings: BTreeSet<_> = labels.into_iter().map(meaning).collect();
    (meanings.len() > 1)
        .then(|| format!("{} can mean {}", printable(target.as_bytes()), listed(meanings)))
}

/// `a, b or c`
pub fn listed(choices: BTreeSet<String>) -> String {
    let more = choices.len().saturating_sub(MAX_LISTED);
    let shown = choices.into_iter().take(MAX_LISTED);
    let mut all: Vec<_> = shown.chain((more > 0).then(|| format!("{more} more"))).collect();
    let last = all.pop().unwrap_or_default();
    if all.is_empty() { last } else { format!("{} or {last}", all.join(", ")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_ambiguous_only_if_it_names_several_things() {
        let of = |target, labels: &[&str]| ambiguity(target, labels.iter().map(|&one| one.into()));
        let pods = ["shop/web-1/app", "shop/web-1/proxy", "shop/web-2/app"];
        assert_eq!(of("shop", &pods), None);
        assert_eq!(of("web-1", &pods[..2]), None);
        assert_eq!(
            of("app", &[pods[0], pods[2], "app.service"]).unwrap(),
            "app can mean app.service, shop/web-1/app or shop/web-2/app"
        );
    }
}
