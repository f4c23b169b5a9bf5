//! Names for container ids, from the files that runtimes keep on the node. No socket is opened,
//! so a fleet puts no load on the API server and a hung runtime delays nothing.

mod containerd;
mod docker;
mod host;
mod kubelet;
mod sources;
mod storage;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

pub use sources::Sources;

use self::host::Host;
use crate::text::printable;

/// The longest name that Kubernetes allows. Longer ones are cut, before escaping.
const MAX_NAME_BYTES: usize = 253;
/// What CRI-O, cri-dockerd and cAdvisor call a pod's sandbox. No real container has capitals.
const SANDBOX: &str = "POD";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Names {
    pub namespace: Option<String>,
    pub pod: Option<String>,
    pub container: Option<String>,
    pub runtime: Runtime,
}

/// Who started the container, which decides how advice is worded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Runtime {
    Kubernetes,
    Docker,
    Podman,
}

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

impl Names {
    fn in_pod(namespace: &str, pod: &str, container: &str) -> Option<Self> {
        Some(Self {
            namespace: Some(tidy(namespace)?),
            pod: Some(tidy(pod)?),
            container: tidy(container),
            runtime: Runtime::Kubernetes,
        })
    }

    /// From an engine's one name for a container, into which CRI-O and cri-dockerd pack the pod's.
    fn from_engine(name: &str, runtime: Runtime, owner: Owner) -> Option<Self> {
        let parts: Vec<_> = name.splitn(7, '_').collect();
        match parts[..] {
            ["k8s", container, pod, namespace, _uid, attempt]
                if owner == Owner::Root && attempt.parse::<u32>().is_ok() =>
            {
                Self::in_pod(namespace, pod, container)
            }
            _ => Some(Self { namespace: None, pod: None, container: Some(tidy(name)?), runtime }),
        }
    }
}

fn tidy(name: &str) -> Option<String> {
    let kept = &name[..name.floor_char_boundary(MAX_NAME_BYTES)];
    (!kept.is_empty()).then(|| printable(kept.as_bytes()))
}
