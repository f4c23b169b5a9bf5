//! Follows the pods of one node.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use futures_util::StreamExt;
use kube::runtime::watcher::{self, DefaultBackoff, Event};
use kube::{Api, Client};
use reaper_core::protocol::{MAX_PODS, MAX_REQUEST_BYTES};
use reaper_core::workload::Pod;
use tokio::time::{Instant, sleep};

use super::Trouble;
use crate::pod::ApiPod;

/// What happens as a pod stops is found after it has gone.
const KEEP_DELETED_FOR: Duration = Duration::from_secs(120);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct NodePods {
    /// By the API server's uid, with when each was found to be deleted.
    all: BTreeMap<String, (Pod, Option<Instant>)>,
    /// False while the watch is down, and labels may have changed unseen.
    is_current: bool,
    has_changed: bool,
}

pub async fn watch(client: Client, node: &str, pods: &RefCell<NodePods>) -> Infallible {
    // Finished pods can pile up without end. To this watch, one that finishes is deleted.
    let fields = format!("spec.nodeName={node},status.phase!=Succeeded,status.phase!=Failed");
    // As the kubelet does it: the API server answers from its cache, which has an index by node.
    let config = watcher::Config::default().fields(&fields).any_semantic();
    let (mut trouble, mut pauses) = (Trouble(Some(String::new())), DefaultBackoff::default());
    loop {
        // A watcher that mends itself would not say when. A new one ends its first list with an event.
        let mut events = watcher::watcher(Api::all(client.clone()), config.clone()).boxed();
        while let Some(event) = events.next().await {
            match event {
                Ok(event) => pods.borrow_mut().apply(event),
                Err(error) => {
                    trouble
                        .note(&anyhow::Error::new(error).context("cannot watch this node's pods"));
                    break;
                }
            }
            if pods.borrow().is_current {
                trouble.end(&format!("watching the pods of {node}"));
            }
        }
        pods.borrow_mut().is_current = false;
        sleep(pauses.next().unwrap_or(LONGEST_PAUSE)).await;
    }
}

impl NodePods {
    fn apply(&mut self, event: Event<ApiPod>) {
        let now = Instant::now();
        match event {
            Event::Init => {
                self.is_current = false;
                self.all.values_mut().for_each(|(_, deleted)| _ = deleted.get_or_insert(now));
            }
            Event::InitApply(pod) | Event::Apply(pod) => self.put(pod, None),
            Event::Delete(pod) => self.put(pod, Some(now)),
            Event::InitDone => (self.is_current, self.has_changed) = (true, true),
        }
    }

    fn put(&mut self, ApiPod { metadata, record, .. }: ApiPod, deleted: Option<Instant>) {
        let uid = metadata.uid.unwrap_or_default();
        if self.all.len() >= MAX_PODS && !self.all.contains_key(&uid) {
            self.all.retain(|_, (_, deleted)| deleted.is_none());
            if self.all.len() >= MAX_PODS {
                return log::warn!(
                    "this node has over {MAX_PODS} pods, so {} is left out",
                    record.name
                );
            }
        }
        let entry = (record, deleted);
        self.has_changed |= self.all.get(&uid) != Some(&entry);
        self.all.insert(uid, entry);
    }

    /// All of them, if they are known and have changed or are due anyway.
    pub fn take_news(&mut self, is_due: bool) -> Option<Vec<Pod>> {
        if !self.is_current || !(std::mem::take(&mut self.has_changed) || is_due) {
            return None;
        }
        self.all.retain(|_, (_, deleted)| deleted.is_none_or(|at| at.elapsed() < KEEP_DELETED_FOR));
        let told = |(pod, deleted): &(Pod, Option<Instant>)| Pod {
            is_gone: pod.is_gone || deleted.is_some(),
            ..pod.clone()
        };
        Some(as_many_as_fit(self.all.values().map(told)))
    }
}

/// In one request. Those that have gone give way first, and then the largest.
fn as_many_as_fit(pods: impl Iterator<Item = Pod>) -> Vec<Pod> {
    let size = |pod: &Pod| serde_json::to_vec(pod).map_or(0, |json| json.len() as u64 + 1);
    let mut sized: Vec<_> = pods.map(|pod| (pod.is_gone, size(&pod), pod)).collect();
    sized.sort_by_key(|&(is_gone, size, _)| (is_gone, size));
    let mut used = 1024;
    let fitting = sized.into_iter().take_while(|(_, size, _)| {
        used += size;
        used < MAX_REQUEST_BYTES
    });
    fitting.map(|(_, _, pod)| pod).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn listed(pods: &mut NodePods, uids: &[&str]) {
        pods.apply(Event::Init);
        for uid in uids {
            let pod = serde_json::from_value(json!({"metadata": {"uid": uid}})).unwrap();
            pods.apply(Event::InitApply(pod));
            assert_eq!(pods.take_news(true), None, "half a list must not be told");
        }
        pods.apply(Event::InitDone);
    }

    #[test]
    fn large_pods_give_way_to_the_others() {
        let large =
            Pod { labels: Some([("a".into(), "b".repeat(16_000))].into()), ..Pod::default() };
        let told = as_many_as_fit(std::iter::repeat_n(large, 400).chain([Pod::default()]));
        assert_eq!(told[0], Pod::default());
        assert!((serde_json::to_vec(&told).unwrap().len() as u64) < MAX_REQUEST_BYTES);
    }

    #[test]
    fn a_pod_that_a_new_list_lacks_is_gone() {
        let mut pods = NodePods::default();
        listed(&mut pods, &["a", "b"]);
        listed(&mut pods, &["b"]);
        let told = pods.take_news(false).unwrap();
        assert_eq!(told.iter().map(|pod| pod.is_gone).collect::<Vec<_>>(), [false, true]);
        assert_eq!(pods.take_news(false), None);
    }
}
