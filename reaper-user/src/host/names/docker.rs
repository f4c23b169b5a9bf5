//! Docker keeps one file for each container. Its labels are not used: an image can set them.

use std::path::Path;

use serde::Deserialize;

use super::{Found, Host, Ids, Names, Owner, Runtime};

#[derive(Deserialize)]
struct Container {
    #[serde(rename = "Name")]
    name: String,
    #[serde(rename = "Config")]
    settings: Option<Settings>,
}

#[derive(Deserialize)]
struct Settings {
    #[serde(rename = "Image", default)]
    image: String,
}

pub fn read(host: &Host, data_root: &Path, ids: &Ids, owner: Owner) -> Found {
    let named = |id: &String| {
        let path = data_root.join("containers").join(id).join("config.v2.json");
        let Container { name, settings } = host.json(&path, owner.max_file_bytes())?;
        let names = super::from_engine(name.trim_start_matches('/'), Runtime::Docker, owner)?;
        let image = settings.and_then(|settings| super::tidy(&settings.image));
        Some((id.clone(), Names { image, ..names }))
    };
    ids.iter().filter_map(named).collect()
}
