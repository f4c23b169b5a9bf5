//! Posts the daemon's notices as Events on their pods.

use std::cell::RefCell;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use reaper_core::views::Notice;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::pace::Pace;
use super::{ROUND, Trouble};

const POST_TIMEOUT: Duration = Duration::from_secs(15);
/// An Event's name has at most 253.
const MAX_POD_BYTES_IN_NAME: usize = 200;

pub async fn keep_posting(
    client: Client,
    node: &str,
    notices: &RefCell<Vec<Notice>>,
) -> Infallible {
    let (mut pace, mut trouble) = (Pace::default(), Trouble::default());
    loop {
        let next = pace.next(&notices.borrow(), Instant::now());
        let Some((notice, count)) = next else {
            sleep(ROUND).await;
            continue;
        };
        match post(client.clone(), node, &notice, count).await {
            Ok(()) => {
                pace.note_posted(&notice);
                trouble.end("Events are posted again");
            }
            Err(error) => trouble.note(&error.context("cannot post an Event")),
        }
    }
}

/// The name follows from the notice, so a repeat updates the Event, also after a restart.
async fn post(client: Client, node: &str, notice: &Notice, count: i32) -> Result<()> {
    let Notice { key, namespace, pod, pod_uid, container, reason, message, .. } = notice;
    let stem = pod[..pod.floor_char_boundary(MAX_POD_BYTES_IN_NAME)].trim_end_matches(['-', '.']);
    let (name, now) = (format!("{stem}.reaper-{key}"), Time(Timestamp::now()));
    let events = Api::<Event>::namespaced(client, namespace);
    let mut event = json!({
        "apiVersion": "v1", "kind": "Event", "metadata": {"name": name},
        "involvedObject": {
            "apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": pod, "uid": pod_uid,
            "fieldPath": container.as_ref().map(|name| format!("spec.containers{{{name}}}")),
        },
        "type": "Warning", "reason": reason, "message": message,
        "source": {"component": "reaper", "host": node},
        "count": count, "lastTimestamp": now,
    });
    // What a manager leaves out is removed. Under another manager, the first time stays.
    let manager = if count == 1 { "reaper" } else { "reaper-update" };
    if count == 1 {
        event["firstTimestamp"] = json!(now);
    }
    let (parameters, patch) = (PatchParams::apply(manager).force(), Patch::Apply(event));
    let posted = timeout(POST_TIMEOUT, events.patch(&name, &parameters, &patch)).await;
    Ok(posted.context("the API server does not answer")?.map(drop)?)
}
