//! A one-layer image archive that is both an OCI layout and what `docker save` writes, so that
//! containerd, Docker, podman and skopeo all take it.

use std::fs;
use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use super::{Arch, sha256, tar};
use crate::shell::Run;

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

pub struct Image<'a> {
    /// With its registry and tag.
    pub name: &'a str,
    pub arch: Arch,
    pub entrypoint: &'a [&'a str],
    pub command: &'a [&'a str],
}

impl Image<'_> {
    pub fn write(&self, root: &Path, archive: &Path) -> Result<()> {
        let stage = tempfile::tempdir()?;
        let (layer_file, layout) = (stage.path().join("layer"), stage.path().join("layout"));
        fs::create_dir_all(layout.join("blobs/sha256"))?;
        let add = |media_type: &str, bytes: &[u8]| -> Result<(Value, String)> {
            let digest = sha256(bytes);
            let path = format!("blobs/sha256/{digest}");
            fs::write(layout.join(&path), bytes)?;
            let digest = format!("sha256:{digest}");
            Ok((json!({"mediaType": media_type, "digest": digest, "size": bytes.len()}), path))
        };

        tar(root, &layer_file).arg(".").run()?;
        let (layer, layer_path) =
            add("application/vnd.oci.image.layer.v1.tar", &fs::read(layer_file)?)?;
        let config = json!({
            "architecture": self.arch.to_string(),
            "os": "linux",
            "config": {"Env": ["PATH=/usr/bin"], "Entrypoint": self.entrypoint, "Cmd": self.command},
            "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
            "history": [{"created_by": "cargo xtask"}],
        });
        let (config, config_path) =
            add("application/vnd.oci.image.config.v1+json", config.to_string().as_bytes())?;
        let manifest =
            json!({"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": [layer]});
        let (mut manifest, _) = add(MANIFEST, manifest.to_string().as_bytes())?;
        manifest["annotations"] = json!({
            "io.containerd.image.name": self.name,
            "org.opencontainers.image.ref.name": self.name,
        });

        let for_docker =
            json!([{"Config": config_path, "RepoTags": [self.name], "Layers": [layer_path]}]);
        let files = [
            ("oci-layout", json!({"imageLayoutVersion": "1.0.0"})),
            ("index.json", json!({"schemaVersion": 2, "manifests": [manifest]})),
            ("manifest.json", for_docker),
        ];
        for (name, content) in &files {
            fs::write(layout.join(name), content.to_string())?;
        }
        tar(&layout, archive).args(files.map(|(name, _)| name)).arg("blobs").run()
    }
}
