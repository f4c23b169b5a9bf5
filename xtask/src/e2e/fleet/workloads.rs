//! The Deployments of the story.

use anyhow::Result;
use serde_json::{Value, json};

use super::Stage;
use crate::cluster::wait_for;
use crate::e2e::kubernetes::specs::{self, IDLE};

/// Zombies under a PID 1 that never waits, with a replica on each node.
pub const WEB: &str = "shop/deployment/web";
/// Each of these has an abandoned tree, of a user who is not root. Only the first has the label.
pub const OPTED_IN: &str = "shop/deployment/api";
pub const NOT_OPTED_IN: &str = "lab/deployment/api";
pub const LABEL: &str = "example.com/clean-up";
pub const LEAVE_ZOMBIES: &str =
    "for _ in $(seq 30); do sh -c '/bin/sleep 0.1 &'; /bin/sleep 0.5; done; exec /bin/sleep 86400";
const ABANDON: &str = "sh -c '/bin/sleep 86400 & /bin/sleep 1; kill -KILL $$'";
/// The shell exits at the first fork that is refused.
const CRASH_AT_THE_LIMIT: &str = "while :; do /bin/sleep 600 & done";

pub fn start(stage: &Stage<'_>) -> Result<()> {
    let mut web = specs::pod(&[specs::shell("app", &format!("({LEAVE_ZOMBIES}) & {IDLE}"))]);
    web["topologySpreadConstraints"] = json!([{
        "maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"app": "web"}},
    }]);
    let mut api = specs::pod(&[specs::under_tini("app", &format!("{ABANDON}; {IDLE}"))]);
    api["securityContext"] = json!({"runAsUser": 1000});
    let crashing = specs::pod(&[specs::shell("app", CRASH_AT_THE_LIMIT)]);
    let namespace =
        |name| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
    let items = [
        namespace("shop"),
        namespace("lab"),
        deployment("shop", "web", 2, "false", web),
        deployment("shop", "api", 1, "true", api.clone()),
        deployment("lab", "api", 1, "false", api),
        deployment("lab", "crashing", 1, "false", crashing),
    ];
    let objects = json!({"apiVersion": "v1", "kind": "List", "items": items});
    let file = stage.cluster.node.write("deployments.json", objects.to_string())?;
    wait_for("the sidecars", || stage.prometheus.one("count(reaper_known_pods > 0) == 2"))?;
    stage.cluster.kubectl(&["apply", "--filename", &file]).map(drop)
}

fn deployment(namespace: &str, name: &str, replicas: u32, opts_in: &str, pod: Value) -> Value {
    let template = json!({"metadata": {"labels": {"app": name, LABEL: opts_in}}, "spec": pod});
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": namespace, "name": name},
        "spec": {
            "replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template,
            // A rollout stays at its first new pod, beside the old ones.
            "minReadySeconds": 3000, "progressDeadlineSeconds": 3600,
            "strategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
        },
    })
}
