//! The few fields of a pod that reaper needs. The rest is skipped as it is parsed.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference, Time};
use reaper_core::workload::{Labels, Owner, Pod};
use serde::Deserialize;

/// A CronJob's Job is named after its scheduled minute, which is at most this long ago.
const LATEST_START_MINUTES: i64 = 366 * 24 * 60;

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Fields")]
pub struct ApiPod {
    /// Only what a watch needs.
    pub metadata: ObjectMeta,
    pub record: Pod,
    /// `None` until it is scheduled.
    pub node: Option<String>,
    pub is_running: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    name: String,
    uid: String,
    resource_version: Option<String>,
    creation_timestamp: Option<Time>,
    deletion_timestamp: Option<Time>,
    labels: Labels,
    annotations: Annotations,
    owner_references: Vec<OwnerReference>,
}

#[derive(Default, Deserialize)]
struct Annotations {
    /// A static pod's own uid. Its cgroup has that, and so must its Events.
    #[serde(rename = "kubernetes.io/config.mirror")]
    mirror_of: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: Option<String>,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    ephemeral_containers: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Container {
    name: String,
    image: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
}

impl From<Fields> for ApiPod {
    fn from(Fields { metadata, spec, status }: Fields) -> Self {
        let containers = [spec.containers, spec.init_containers, spec.ephemeral_containers];
        // Anybody can write the annotation. A hash can never pass for the uid of an ordinary pod.
        let is_hash =
            |text: &String| text.len() == 32 && text.bytes().all(|it| it.is_ascii_hexdigit());
        let static_uid = metadata.annotations.mirror_of.clone().filter(is_hash);
        let record = Pod {
            owner: metadata.owner(),
            is_gone: metadata.deletion_timestamp.is_some()
                || matches!(&*status.phase, "Succeeded" | "Failed"),
            namespace: metadata.namespace,
            name: metadata.name,
            uid: static_uid.unwrap_or_else(|| metadata.uid.clone()),
            labels: Some(metadata.labels),
            images: containers.into_iter().flatten().map(|one| (one.name, one.image)).collect(),
        };
        Self {
            metadata: ObjectMeta {
                uid: Some(metadata.uid),
                resource_version: metadata.resource_version,
                ..<_>::default()
            },
            record: record.checked(),
            node: spec.node_name,
            is_running: status.phase == "Running",
        }
    }
}

impl Metadata {
    /// By the rules that controllers name things by, which needs no further call.
    fn owner(&self) -> Option<Owner> {
        let controller = self.owner_references.iter().find(|one| one.controller == Some(true))?;
        let (stem, ending) = controller.name.rsplit_once('-').unwrap_or_default();
        let ends_with_label = |key| self.labels.get(key).is_some_and(|hash| hash == ending);
        let created = self.creation_timestamp.as_ref().map_or(0, |time| time.0.as_second() / 60);
        let is_scheduled = ending.parse::<u32>().is_ok_and(|minute| {
            (-1..=LATEST_START_MINUTES).contains(&(created - i64::from(minute)))
        });
        let (kind, name) = match &*controller.kind {
            "Node" => return None,
            "ReplicaSet" if ends_with_label("pod-template-hash") => ("Deployment", stem),
            "ReplicaSet" if ends_with_label("rollouts-pod-template-hash") => ("Rollout", stem),
            "Job" if is_scheduled => ("CronJob", stem),
            kind => (kind, &*controller.name),
        };
        Some(Owner { kind: kind.into(), name: name.into() })
    }
}

impl k8s_openapi::Resource for ApiPod {
    const API_VERSION: &str = "v1";
    const GROUP: &str = "";
    const KIND: &str = "Pod";
    const VERSION: &str = "v1";
    const URL_PATH_SEGMENT: &str = "pods";
    type Scope = k8s_openapi::NamespaceResourceScope;
}

impl k8s_openapi::Metadata for ApiPod {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

impl kube::api::Portforward for ApiPod {}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn controlled_by(kind: &str, name: &str) -> Pod {
        let reference =
            json!({"apiVersion": "v1", "kind": kind, "name": name, "uid": "o", "controller": true});
        let metadata = json!({
            "uid": "mirror", "creationTimestamp": "2026-12-26T12:00:05Z", "ownerReferences": [reference],
            "labels": {"pod-template-hash": "7d9c"}, "annotations": {"kubernetes.io/config.mirror": "7".repeat(32)},
        });
        serde_json::from_value::<ApiPod>(json!({"metadata": metadata})).unwrap().record
    }

    #[test]
    fn the_owner_is_what_a_person_would_change() {
        for (kind, name, owner) in [
            ("ReplicaSet", "web-api-7d9c", Some("deployment/web-api")),
            ("ReplicaSet", "web-api", Some("replicaset/web-api")),
            ("Job", "backup-29971440", Some("cronjob/backup")),
            ("Job", "migrate-20261226", Some("job/migrate-20261226")),
            ("StatefulSet", "db", Some("statefulset/db")),
            ("Node", "node1", None),
            ("Job", "$(reboot)", None),
        ] {
            let found = controlled_by(kind, name).owner.map(|owner| owner.to_string());
            assert_eq!(found.as_deref(), owner);
        }
    }

    #[test]
    fn a_static_pod_goes_by_its_own_uid() {
        assert_eq!(controlled_by("Node", "node1").uid, "7".repeat(32));
    }
}
