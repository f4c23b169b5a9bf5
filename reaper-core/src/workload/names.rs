//! What a container's runtime calls it.

use serde::{Deserialize, Serialize};

/// What CRI-O, cri-dockerd and cAdvisor call a pod's sandbox. No real container has capitals.
pub const SANDBOX: &str = "POD";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Names {
    pub namespace: Option<String>,
    pub pod: Option<String>,
    pub container: Option<String>,
    pub runtime: Runtime,
    #[serde(default)]
    pub image: Option<String>,
}

/// Who started the container, which decides how advice is worded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Runtime {
    Kubernetes,
    Docker,
    Podman,
}
