//! containerd's CRI plugin annotates the OCI bundle of each running container and sandbox.

use std::path::Path;

use serde::Deserialize;

use super::{Found, Host, Ids, Names, Owner, SANDBOX};

#[derive(Deserialize)]
struct Bundle {
    annotations: Annotations,
}

#[derive(Deserialize)]
struct Annotations {
    #[serde(rename = "io.kubernetes.cri.container-type")]
    kind: String,
    #[serde(rename = "io.kubernetes.cri.sandbox-namespace")]
    namespace: String,
    #[serde(rename = "io.kubernetes.cri.sandbox-name")]
    pod: String,
    #[serde(rename = "io.kubernetes.cri.container-name", default)]
    container: String,
    #[serde(rename = "io.kubernetes.cri.image-name", default)]
    image: String,
}

pub fn read(host: &Host, state: &Path, ids: &Ids) -> Found {
    let bundles = state.join("io.containerd.runtime.v2.task/k8s.io");
    let named = |id: &String| {
        let path = bundles.join(id).join("config.json");
        let about = host.json::<Bundle>(&path, Owner::Root.max_file_bytes())?.annotations;
        let container = if about.kind == "sandbox" { SANDBOX } else { &about.container };
        let names = super::in_pod(&about.namespace, &about.pod, container)?;
        Some((id.clone(), Names { image: super::tidy(&about.image), ..names }))
    };
    ids.iter().filter_map(named).collect()
}
