//! Which setting made a limit. The kernel does not say, so this goes by its place and its value.

use crate::finding::Setting;
use crate::ids::WorkloadKind;
use crate::workload::Workload;
use crate::workload::limits::{HostLimits, Limit, LimitKey};
use crate::workload::names::Runtime;

/// `workload` is one that is under the limit.
pub(super) fn of(limit: &Limit, host: HostLimits, workload: &Workload) -> Setting {
    match limit.key() {
        LimitKey::Cgroup(path) => of_cgroup(&path, is_systemds_default(limit.max, host), workload),
        LimitKey::User(_) if workload.kind == WorkloadKind::Service => Setting::LimitNproc,
        LimitKey::User(_) if workload.kind == WorkloadKind::Container => Setting::ContainerUlimit,
        LimitKey::User(_) => Setting::Ulimit,
        LimitKey::Namespace(_) => Setting::NamespacePidMax,
        LimitKey::Host => Setting::Sysctl,
    }
}

fn of_cgroup(path: &str, is_default: bool, workload: &Workload) -> Setting {
    // crun puts a container's limit one level below its scope.
    let path = path.strip_suffix("/container").unwrap_or(path);
    let leaf = path.rsplit('/').next().unwrap_or(path);
    let is_unit = [".service", ".scope", ".slice"].iter().any(|ending| leaf.ends_with(ending));
    let is_container = workload.container_id.as_ref().is_some_and(|id| leaf.contains(id));
    if leaf == "kubepods" || leaf.ends_with("kubepods.slice") {
        return Setting::KubeletReserved;
    }
    if is_of_a_pod(path) {
        return Setting::PodPidsLimit;
    }
    if is_unit && is_default {
        return Setting::DefaultTasksMax;
    }
    match workload.runtime().filter(|_| is_container) {
        _ if is_container && leaf.starts_with("crio-") => Setting::CrioPidsLimit,
        Some(Runtime::Docker | Runtime::Podman) => Setting::PidsLimitFlag,
        _ if is_unit => Setting::TasksMax(leaf.into()),
        Some(Runtime::Kubernetes) | None => Setting::PidsMax,
    }
}

pub(super) fn is_of_a_pod(path: &str) -> bool {
    let leaf = path.rsplit('/').next().unwrap_or(path);
    path.contains("kubepods") && (leaf.starts_with("pod") || leaf.contains("-pod"))
}

/// 15% of what the host allowed when systemd started. That was often before `pid_max` was raised.
fn is_systemds_default(max: u64, host: HostLimits) -> bool {
    let bases = [host.pid_max.min(host.threads_max), host.threads_max, 32_768];
    bases.into_iter().any(|base| (base.saturating_mul(15) / 100).abs_diff(max) <= 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_setting_follows_the_place_and_the_value_of_the_limit() {
        let id = "9f".repeat(32);
        let host = HostLimits { pid_max: 4 << 20, threads_max: 126_000, tasks: 0 };
        let pod = "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod1_2.slice";
        for (path, max, expected) in [
            ("/kubepods/burstable/pod12ab", 200, Setting::PodPidsLimit),
            (pod, 4915, Setting::PodPidsLimit),
            ("/kubepods", 30_000, Setting::KubeletReserved),
            ("/kubepods.slice", 30_000, Setting::KubeletReserved),
            (&format!("{pod}/cri-containerd-ID.scope"), 18_900, Setting::DefaultTasksMax),
            (&format!("{pod}/crio-ID.scope/container"), 1024, Setting::CrioPidsLimit),
            ("/system.slice/docker-ID.scope", 4915, Setting::DefaultTasksMax),
            ("/system.slice/docker-ID.scope", 100, Setting::PidsLimitFlag),
            ("/machine.slice/libpod-ID.scope/container", 2048, Setting::PidsLimitFlag),
            ("/docker/ID/system.slice/web.service", 50, Setting::TasksMax("web.service".into())),
            ("/user.slice/user-7.slice", 40, Setting::TasksMax("user-7.slice".into())),
            ("/jobs/42", 40, Setting::PidsMax),
        ] {
            let path = path.replace("ID", &id);
            let stored = serde_json::json!({
                "id": 1, "kind": WorkloadKind::Container, "cgroup": path, "container_id": id, "is_delegated": false,
            });
            let workload: Workload = serde_json::from_value(stored).unwrap();
            let limit = Limit::of_cgroup(path.as_str().into(), max, 0);
            assert_eq!(of(&limit, host, &workload), expected, "{path}");
        }
    }
}
