//! Under any runtime, the kubelet links to each container's log as
//! `POD_NAMESPACE_CONTAINER-ID.log`. Sandboxes have no log.

use std::path::Path;

use super::{Found, Host, Ids, Names};

/// The kubelet cuts a link's name to this length, at the cost of the id's end.
const LONGEST_LINK: usize = 255;
/// Fewer digits of an id could be another container's, or part of a name.
const SHORTEST_ID: usize = 12;

pub fn read(host: &Host, links: &Path, ids: &Ids) -> Found {
    host.entries(links).filter_map(|link| named(link.to_str()?, ids)).collect()
}

fn named(link: &str, ids: &Ids) -> Option<(String, Names)> {
    let (names, digits) = link.strip_suffix(".log")?.rsplit_once('-')?;
    let was_cut = link.len() == LONGEST_LINK && digits.len() >= SHORTEST_ID;
    let is_it = |id: &&String| *id == digits || (was_cut && id.starts_with(digits));
    let id = ids.range(digits.to_owned()..).next().filter(is_it)?;
    // None of the three may hold an underscore.
    let [pod, namespace, container] = names.split('_').collect::<Vec<_>>()[..] else {
        return None;
    };
    Some((id.clone(), super::in_pod(namespace, pod, container)?))
}
