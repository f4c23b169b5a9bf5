//! Names for container ids, from the files that runtimes keep on the node. No socket is opened,
//! so a fleet puts no load on the API server and a hung runtime delays nothing.

mod containerd;
mod docker;
mod host;
mod kubelet;
mod storage;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use reaper_core::config::NamePaths;
use reaper_core::workload::names::{Names, Runtime, SANDBOX};

use self::host::Host;
use reaper_core::text::printable;

/// The longest name that Kubernetes allows. Longer ones are cut, before escaping.
const MAX_NAME_BYTES: usize = 253;

type Found = Vec<(String, Names)>;
pub type Ids = BTreeSet<String>;
/// Finds what it can of these ids in one runtime's directory.
type Reader = fn(&Host, &Path, &Ids) -> Found;

/// One configured path, and how to read what is there.
pub struct Search {
    pub pattern: PathBuf,
    host_root: Option<PathBuf>,
    reader: Reader,
}

impl Search {
    /// The names of those of these containers that it knows, by full id. This can block for ever.
    pub fn run(&self, mut ids: Ids) -> Found {
        // Ids become parts of paths, so nothing else may pass for one.
        ids.retain(|id| is_container_id(id));
        let Some(host) = Host::open(self.host_root.as_deref()) else {
            return Found::new();
        };
        let mut found = Found::new();
        for directory in host.expand(&self.pattern) {
            if ids.is_empty() {
                break;
            }
            let named = (self.reader)(&host, &directory, &ids);
            found.extend(named.into_iter().filter(|(id, _)| ids.remove(id)));
        }
        found
    }
}

fn is_container_id(id: &str) -> bool {
    id.len() == 64 && id.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// Who can write a runtime's files. A user's may name a container, but never claim a namespace
/// or a pod, and are given less memory.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Owner {
    Root,
    User,
}

impl Owner {
    fn max_file_bytes(self) -> u64 {
        match self {
            Self::Root => 16 << 20,
            Self::User => 1 << 20,
        }
    }
}

fn tidy(name: &str) -> Option<String> {
    let kept = &name[..name.floor_char_boundary(MAX_NAME_BYTES)];
    (!kept.is_empty()).then(|| printable(kept.as_bytes()))
}

fn in_pod(namespace: &str, pod: &str, container: &str) -> Option<Names> {
    Some(Names {
        namespace: Some(tidy(namespace)?),
        pod: Some(tidy(pod)?),
        container: tidy(container),
        runtime: Runtime::Kubernetes,
        image: None,
    })
}

/// From an engine's one name for a container, into which CRI-O and cri-dockerd pack the pod's.
fn from_engine(name: &str, runtime: Runtime, owner: Owner) -> Option<Names> {
    let parts: Vec<_> = name.splitn(7, '_').collect();
    match parts[..] {
        // cri-dockerd adds a seventh part after a conflict of names.
        ["k8s", container, pod, namespace, _uid, attempt, ..]
            if owner == Owner::Root && attempt.parse::<u32>().is_ok() =>
        {
            in_pod(namespace, pod, container)
        }
        _ => Some(Names {
            namespace: None,
            pod: None,
            container: Some(tidy(name)?),
            runtime,
            image: None,
        }),
    }
}

/// The directories that exist on this host.
pub fn present(paths: &NamePaths) -> Vec<PathBuf> {
    let Some(host) = Host::open(paths.host_root.as_deref()) else { return Vec::new() };
    let expanded = searches(paths).flat_map(|search| host.expand(&search.pattern));
    expanded.filter(|directory| host.entries(directory).next().is_some()).collect()
}

/// Most trusted first, since the first to know an id names it.
pub fn searches(paths: &NamePaths) -> impl Iterator<Item = Search> {
    let sources: [(&[PathBuf], Reader); 6] = [
        (&paths.containerd, containerd::read),
        (&paths.container_storage, |host, at, ids| storage::read(host, at, ids, Owner::Root)),
        (&paths.docker, |host, at, ids| docker::read(host, at, ids, Owner::Root)),
        (&paths.kubelet_logs, kubelet::read),
        (&paths.rootless_podman, |host, at, ids| storage::read(host, at, ids, Owner::User)),
        (&paths.rootless_docker, |host, at, ids| docker::read(host, at, ids, Owner::User)),
    ];
    let search = |pattern: &PathBuf, reader| Search {
        pattern: pattern.clone(),
        host_root: paths.host_root.clone(),
        reader,
    };
    sources
        .into_iter()
        .flat_map(move |(paths, reader)| paths.iter().map(move |path| search(path, reader)))
}
