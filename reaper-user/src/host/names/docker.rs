//! Docker keeps one file for each container. Its labels are not used: an image can set them.

use std::path::Path;

use serde::Deserialize;

use super::{Found, Host, Ids, Owner, Runtime};

#[derive(Deserialize)]
struct Container {
    #[serde(rename = "Name")]
    name: String,
}

pub fn read(host: &Host, data_root: &Path, ids: &Ids, owner: Owner) -> Found {
    let named = |id: &String| {
        let path = data_root.join("containers").join(id).join("config.v2.json");
        let name = host.json::<Container>(&path, owner.max_file_bytes())?.name;
        let names = super::from_engine(name.trim_start_matches('/'), Runtime::Docker, owner)?;
        Some((id.clone(), names))
    };
    ids.iter().filter_map(named).collect()
}
