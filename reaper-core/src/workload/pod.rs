//! What the API server says of a pod, as the sidecar passes it on.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

/// Kubernetes' own bound on a name.
const MAX_NAME_BYTES: usize = 253;
/// As JSON. Past it, a pod's labels or images are unknown.
const MAX_TABLE_BYTES: usize = 16 << 10;

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    /// As its cgroup has it. For a static pod that is not the API server's.
    pub uid: String,
    pub owner: Option<Owner>,
    pub labels: Option<Labels>,
    /// By container.
    pub images: BTreeMap<String, String>,
    /// It has finished, or has been deleted.
    pub is_gone: bool,
}

/// What a person changes to change a pod: its Deployment, and not its ReplicaSet.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Owner {
    pub kind: String,
    pub name: String,
}

impl Pod {
    /// Without what is too large, or is no name. A tenant writes any text into an owner reference,
    /// and an alert puts the owner into a command.
    pub fn checked(mut self) -> Self {
        self.owner.take_if(|owner| !is_name(&owner.kind) || !is_name(&owner.name));
        self.labels.take_if(|labels| size_of_texts(labels) > MAX_TABLE_BYTES);
        for image in self.images.values_mut() {
            let kept = &image[..image.floor_char_boundary(MAX_NAME_BYTES)];
            *image = crate::text::printable(kept.as_bytes());
        }
        if size_of_texts(&self.images) > MAX_TABLE_BYTES {
            self.images.clear();
        }
        self
    }

    pub fn has_sound_names(&self) -> bool {
        [&self.namespace, &self.name, &self.uid].into_iter().all(|text| is_name(text))
    }

    /// A StatefulSet's pods reuse their names, so those alone do not tell.
    pub fn has_cgroup(&self, cgroup: &str) -> bool {
        // The systemd driver writes `_` for `-`.
        let own = format!("pod{}", self.uid);
        let path = cgroup.replace('_', "-");
        path.split(['/', ':']).any(|part| part.trim_end_matches(".slice").ends_with(&own))
    }
}

/// Such a word is safe in a command, a URL and a selector.
pub fn is_name(text: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-.".contains(&byte);
    text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.len() <= MAX_NAME_BYTES
        && text.bytes().all(is_plain)
}

fn size_of_texts(table: &BTreeMap<String, String>) -> usize {
    table.iter().map(|(key, value)| key.len() + value.len() + 6).sum()
}

impl Owner {
    /// `deployment/web`, or as kubectl lets one shorten that.
    pub fn answers_to(&self, target: &str) -> bool {
        let Some((kind, name)) = target.split_once('/') else { return false };
        let kind = match kind.split('.').next().unwrap_or(kind) {
            "deploy" => "deployment",
            "sts" => "statefulset",
            "ds" => "daemonset",
            "rs" => "replicaset",
            "cj" => "cronjob",
            kind => kind,
        };
        let mut forms = [Some(kind), kind.strip_suffix('s')].into_iter().flatten();
        name == self.name && forms.any(|kind| kind.eq_ignore_ascii_case(&self.kind))
    }
}

/// `deployment/web`
impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind.to_ascii_lowercase(), self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn deployment(name: &str) -> Owner {
        Owner { kind: "Deployment".into(), name: name.into() }
    }

    #[test]
    fn an_owner_answers_to_what_kubectl_takes() {
        for target in ["deploy/web", "Deployment/web", "deployments/web", "deployment.apps/web"] {
            assert!(deployment("web").answers_to(target), "{target}");
        }
        for target in ["web", "sts/web", "deploy/we", "/web"] {
            assert!(!deployment("web").answers_to(target), "{target}");
        }
    }

    #[test]
    fn only_a_pods_whole_uid_shows_its_cgroup() {
        let has = |uid: &str, cgroup| Pod { uid: uid.into(), ..Pod::default() }.has_cgroup(cgroup);
        for cgroup in [
            "/kubepods/burstable/pod1a-2b/ID",
            "/kubepods.slice/kubepods-pod1a_2b.slice/crio-ID.scope",
            "/system.slice/containerd.service/kubepods-pod1a_2b.slice:cri-containerd:ID",
        ] {
            assert_eq!(
                ["1a-2b", "1a", "2b", "kubepods"].map(|uid| has(uid, cgroup)),
                [true, false, false, false]
            );
        }
    }

    #[test]
    fn an_owner_that_is_no_name_is_dropped() {
        for (name, is_kept) in
            [("web.v2-a", true), ("x; reboot", false), ("-A", false), ("", false)]
        {
            let pod = Pod { owner: Some(deployment(name)), ..Pod::default() };
            assert_eq!(pod.checked().owner.is_some(), is_kept, "{name}");
        }
    }
}
