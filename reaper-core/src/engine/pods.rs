//! Gives each workload what the sidecar has told of its pod.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::Core;
use crate::time::Moment;
use crate::workload::names::{Names, Runtime, SANDBOX};
use crate::workload::{Pod, Workload};

/// The sidecar repeats itself more often than this. A rule must not act on a label that is long gone.
const TRUSTED_FOR: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Pods {
    by_name: FxHashMap<String, Vec<Arc<Pod>>>,
    told_at: Moment,
}

impl Pods {
    pub fn count(&self) -> usize {
        self.by_name.values().map(Vec::len).sum()
    }

    fn names_by_cgroup(&self, workload: &Workload) -> Option<Names> {
        let is_the_kubelets = workload.runtime() == Some(Runtime::Kubernetes)
            && workload.nested_id.is_none()
            && !workload.is_delegated;
        let mut all = self.by_name.values().flatten().take_while(|_| is_the_kubelets);
        let pod = all.find(|pod| pod.has_cgroup(&workload.cgroup))?;
        let (namespace, pod) = (Some(pod.namespace.clone()), Some(pod.name.clone()));
        Some(Names { namespace, pod, container: None, runtime: Runtime::Kubernetes, image: None })
    }

    fn of(&self, workload: &Workload) -> Option<&Arc<Pod>> {
        self.by_name.get(workload.pod()?)?.iter().find(|pod| {
            Some(&*pod.namespace) == workload.namespace() && pod.has_cgroup(&workload.cgroup)
        })
    }
}

impl Core {
    pub(super) fn on_pods(&mut self, pods: Vec<Pod>) {
        let mut by_name: FxHashMap<_, Vec<_>> = FxHashMap::default();
        for pod in pods.into_iter().filter(Pod::has_sound_names) {
            by_name.entry(pod.name.clone()).or_default().push(Arc::new(pod.checked()));
        }
        let has_changed = by_name != self.pods.by_name;
        self.pods = Pods { by_name, told_at: self.model.now };
        if has_changed {
            self.note_news();
            // A new label can make an ignore entry cover what is about to be signalled.
            if self.is_acting() {
                self.assign_pods();
            }
        }
    }

    /// Just before a diagnosis, so that no Event is about a finding that labels would hide.
    pub(super) fn assign_pods(&mut self) {
        if self.model.now - self.pods.told_at > TRUSTED_FOR {
            self.pods = Pods::default();
        }
        for workload in self.model.workloads.iter_mut() {
            // One that crashed at once can have gone from its runtime's files before they were read.
            let is_over = self.model.census.of(workload.id).is_none();
            if is_over && workload.names.is_none() {
                workload.names = self.pods.names_by_cgroup(workload);
            }
            let was_unknown = workload.pod_record.is_none();
            workload.pod_record = self.pods.of(workload).cloned();
            let Some((pod, names)) = workload.pod_record.as_ref().zip(workload.names.as_mut())
            else {
                continue;
            };
            workload.owner.clone_from(&pod.owner);
            // A runtime can give any name of the image, or its id. The spec may change later.
            if (names.image.is_none() || (was_unknown && !is_over))
                && let Some(image) = names.container.as_ref().and_then(|name| pod.images.get(name))
            {
                names.image = Some(image.clone());
            }
        }
    }

    /// With no sidecar, the end of a pod's sandbox tells, since that outlasts a crash loop.
    pub(super) fn note_pods_gone(&mut self) {
        let pod_of = |one: &Workload| Some((one.namespace()?.to_owned(), one.pod()?.to_owned()));
        let mut has_ended: FxHashMap<_, bool> = FxHashMap::default();
        if self.model.workloads.iter().any(|one| one.ended.is_some() && !one.is_pod_gone) {
            let sandboxes =
                self.model.workloads.iter().filter(|one| one.container() == Some(SANDBOX));
            for (pod, sandbox) in sandboxes.filter_map(|one| Some((pod_of(one)?, one))) {
                *has_ended.entry(pod).or_insert(true) &= sandbox.ended.is_some();
            }
        }
        for workload in self.model.workloads.iter_mut() {
            let is_gone = || match &workload.pod_record {
                Some(pod) => pod.is_gone,
                None => pod_of(workload).is_some_and(|pod| has_ended.get(&pod) == Some(&true)),
            };
            workload.is_pod_gone = workload.ended.is_some() && (workload.is_pod_gone || is_gone());
        }
    }
}
