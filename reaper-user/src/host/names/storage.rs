//! CRI-O and podman share the containers/storage library, which lists all containers in a file.

use std::path::Path;

use serde::Deserialize;

use super::{Found, Host, Ids, Names, Owner, Runtime};

/// The second has CRI-O's containers, and those of `podman run --rm`, in newer releases.
const LISTS: [&str; 2] = ["containers.json", "volatile-containers.json"];
/// Each storage driver that was ever used has a directory, such as `overlay-containers`.
const MAX_DRIVERS: usize = 8;

#[derive(Deserialize)]
struct Container {
    id: String,
    /// CRI-O gives a sandbox its pod's name as a second one.
    #[serde(default)]
    names: Vec<String>,
    /// A [`Metadata`], as JSON.
    #[serde(default)]
    metadata: String,
}

#[derive(Deserialize)]
struct Metadata {
    #[serde(rename = "image-name")]
    image: String,
}

pub fn read(host: &Host, storage: &Path, ids: &Ids, owner: Owner) -> Found {
    let named = |Container { id, names, metadata }| {
        let names = super::from_engine(names.first()?, Runtime::Podman, owner)?;
        let metadata = serde_json::from_str::<Metadata>(&metadata).ok();
        Some((id, Names { image: metadata.and_then(|one| super::tidy(&one.image)), ..names }))
    };
    host.entries(storage)
        .filter(|name| name.as_encoded_bytes().ends_with(b"-containers"))
        .take(MAX_DRIVERS)
        .flat_map(|driver| LISTS.map(|list| storage.join(&driver).join(list)))
        .filter_map(|list| host.json::<Vec<Container>>(&list, owner.max_file_bytes()))
        .flatten()
        .filter(|container| ids.contains(&container.id))
        .filter_map(named)
        .take(ids.len())
        .collect()
}
