//! Which part of a cgroup path is the workload: a container, else a systemd unit, else the leaf.

use crate::ids::WorkloadKind;

#[derive(Debug, PartialEq, Eq)]
pub struct Boundary<'a> {
    /// How many components belong to the workload's own path.
    pub length: usize,
    /// The outermost container's. Whatever is below that, its owner can have named.
    pub container_id: Option<&'a str>,
    /// What the workload calls itself, if it is a container within that one.
    pub nested_id: Option<&'a str>,
    /// A user or a guest system can make cgroups there, and so choose the container's id.
    pub is_delegated: bool,
    pub unit: Option<&'a str>,
    /// The LXC or nspawn container that it is in. Its units stay workloads of their own.
    pub guest: Option<&'a str>,
    /// A batch job within `unit`.
    pub job: Option<&'a str>,
}

impl<'a> Boundary<'a> {
    /// Components before `first` are above `--cgroup` or our root, and are never the workload.
    /// Those before `first_foreign` hold our PID 1, as a kind node's container does, so they make
    /// nothing below them nested.
    pub fn find(components: &[&'a str], first: usize, first_foreign: usize) -> Self {
        let plain = |length| Self {
            length,
            container_id: None,
            nested_id: None,
            is_delegated: false,
            unit: None,
            guest: None,
            job: None,
        };
        let innermost = || components.iter().copied().enumerate().skip(first).rev();
        // podman names a pod's cgroup by the bare id.
        let is_pod = |at: usize| {
            at > 0 && components[at - 1] == "libpod_parent" && !components[at].contains('-')
        };
        let id_at = |at: usize| container_id(components[at]).filter(|_| !is_pod(at));
        if let Some((at, id)) = innermost().find_map(|(at, _)| Some((at, id_at(at)?))) {
            let outer = (first_foreign..at).find_map(id_at);
            return Self {
                container_id: outer.or(Some(id)),
                nested_id: outer.and(Some(id)),
                is_delegated: (first_foreign..at).any(|at| is_delegated(components[at])),
                ..plain(at + 1)
            };
        }
        let guest = guest_among(components.get(first_foreign..).unwrap_or_default());
        let Some((at, unit)) = innermost().find(|(_, name)| is_unit(name)) else {
            return Self { guest, ..plain(components.len()) };
        };
        let below = components.get(at + 1).copied();
        let job =
            below.filter(|name| unit.ends_with("slurmstepd.scope") && name.starts_with("job_"));
        Self { unit: Some(unit), guest, job, ..plain(at + 1 + usize::from(job.is_some())) }
    }

    pub fn kind(&self) -> WorkloadKind {
        match self.unit {
            _ if self.container_id.is_some() => WorkloadKind::Container,
            Some(unit) if unit.ends_with(".service") => WorkloadKind::Service,
            _ => WorkloadKind::Other,
        }
    }
}

/// The uid of the user slice among these components. One below a unit or a container is not the host's.
pub fn user_of(components: &[&str]) -> Option<u32> {
    let is_the_hosts =
        |name: &&&str| !(is_unit(name) || is_delegated(name) || container_id(name).is_some());
    let uid = |name: &&str| name.strip_prefix("user-")?.strip_suffix(".slice")?.parse().ok();
    components.iter().take_while(is_the_hosts).find_map(uid)
}

/// Only the host names a guest, so the search ends where somebody else can make cgroups.
fn guest_among<'a>(components: &[&'a str]) -> Option<&'a str> {
    let at = components.iter().position(|name| is_unit(name) || is_delegated(name))?;
    let (name, next) = (components[at], components.get(at + 1).copied());
    let between = |start, end| name.strip_prefix(start)?.strip_suffix(end);
    match (name, next) {
        ("lxc.payload", _) => next,
        (_, Some("payload")) if !name.starts_with("lxc.") => {
            between("systemd-nspawn@", ".service").or(between("machine-", ".scope"))
        }
        _ => name.strip_prefix("lxc.payload."),
    }
}

fn is_unit(component: &str) -> bool {
    component.ends_with(".service") || component.ends_with(".scope")
}

/// `ID`, `crio-ID`, `docker-ID.scope` or `SLICE:cri-containerd:ID`. A monitor's cgroup has its
/// container's id too, without being the container.
fn container_id(component: &str) -> Option<&str> {
    let name = component.strip_suffix(".scope").unwrap_or(component);
    let id = name.rsplit(['-', ':']).next()?;
    let is_id = id.len() == 64 && id.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    (is_id && !name.contains("conmon")).then_some(id)
}

fn is_delegated(component: &str) -> bool {
    let is_machine = component.starts_with("machine-") && component.ends_with(".scope");
    is_machine
        || ["user@", "lxc.payload", "systemd-nspawn@"].iter().any(|it| component.starts_with(it))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// `ID` stands for a container id, and `|` marks the end of the workload's path.
    #[test]
    fn every_runtime_and_driver_is_understood() {
        let id = "9f3c".repeat(16);
        for (path, kind) in [
            ("kubepods/burstable/pod12ab/ID|", WorkloadKind::Container),
            ("kubepods/pod12ab/crio-ID|", WorkloadKind::Container),
            (
                "kubepods.slice/kubepods-pod1_2.slice/cri-containerd-ID.scope|",
                WorkloadKind::Container,
            ),
            (
                "kubepods.slice/kubepods-pod1_2.slice/crio-ID.scope|/container",
                WorkloadKind::Container,
            ),
            (
                "system.slice/containerd.service/pod1.slice:cri-containerd:ID|",
                WorkloadKind::Container,
            ),
            ("docker/ID|/system.slice/cron.service", WorkloadKind::Container),
            ("system.slice/docker-ID.scope|", WorkloadKind::Container),
            ("libpod_parent/libpod-ID|", WorkloadKind::Container),
            (
                "user.slice/user@1000.service/user.slice/libpod-ID.scope|/container",
                WorkloadKind::Container,
            ),
            ("machine.slice/libpod-conmon-ID.scope|", WorkloadKind::Other),
            ("system.slice/nginx.service|/workers", WorkloadKind::Service),
            ("user.slice/user@1000.service/app.slice/vte-spawn-1.scope|", WorkloadKind::Other),
            ("jobs/42|", WorkloadKind::Other),
            ("libpod_parent/ID/conmon|", WorkloadKind::Other),
            ("system.slice/slurmstepd.scope/job_1|/step_0/user/task_0", WorkloadKind::Other),
            ("system.slice/slurmstepd.scope|/system", WorkloadKind::Other),
        ] {
            let length = path.split('|').next().unwrap().split('/').count();
            let path = path.replace('|', "").replace("ID", &id);
            let components: Vec<_> = path.split('/').collect();
            let found = Boundary::find(&components, 0, 0);
            assert_eq!((found.length, found.kind()), (length, kind), "{path}");
            assert_eq!(found.container_id, (kind == WorkloadKind::Container).then_some(&*id));
        }
    }

    #[test]
    fn a_container_within_another_goes_by_the_outer_id() {
        let [outer, middle, inner] = ["a", "b", "c"].map(|digit| digit.repeat(64));
        let ids = |components: &[&str], first_foreign| {
            let found = Boundary::find(components, 0, first_foreign);
            assert_eq!(found.length, components.len());
            [found.container_id, found.nested_id].map(|id| id.map(str::to_owned))
        };
        let nested = [Some(outer.clone()), Some(inner.clone())];
        assert_eq!(ids(&["pod1", &outer, "docker", &middle, &inner], 0), nested);
        // A kind node, and a podman pod.
        assert_eq!(ids(&["docker", &outer, "kubepods", &inner], 2), [Some(inner.clone()), None]);
        assert_eq!(ids(&["libpod_parent", &outer, &inner], 0), [Some(inner.clone()), None]);
        assert!(Boundary::find(&["user@1000.service", &inner], 0, 0).is_delegated);
    }

    #[test]
    fn only_the_host_names_a_guest() {
        for (path, guest) in [
            ("lxc.payload.web/system.slice/cron.service", Some("web")),
            ("lxc.payload/web/init.scope", Some("web")),
            ("lxc.payload.web/payload/lxc.payload.db", Some("web")),
            ("machine.slice/systemd-nspawn@web.service/payload/init.scope", Some("web")),
            ("machine.slice/machine-web.scope/payload", Some("web")),
            ("machine.slice/systemd-nspawn@web.service/supervisor", None),
            ("lxc.monitor.web", None),
            ("user.slice/user@1000.service/lxc.payload.web", None),
        ] {
            let components: Vec<_> = path.split('/').collect();
            assert_eq!(Boundary::find(&components, 0, 0).guest, guest, "{path}");
        }
        // reaper itself runs in that one.
        assert_eq!(Boundary::find(&["lxc.payload.web", "cron.service"], 1, 1).guest, None);
    }

    #[test]
    fn only_the_hosts_user_slices_name_a_user() {
        assert_eq!(
            user_of(&["user.slice", "user-1000.slice", "user@1000.service", "user-0.slice"]),
            Some(1000)
        );
        assert_eq!(user_of(&["lxc.payload.web", "user.slice", "user-1000.slice"]), None);
    }

    #[test]
    fn nothing_above_the_scope_is_the_workload() {
        let found = Boundary::find(&["runner.service", "scope", "job"], 1, 0);
        assert_eq!((found.length, found.unit), (3, None));
    }

    proptest! {
        #![proptest_config(crate::seeded(1000))]

        #[test]
        fn any_path_has_a_boundary_within_it(
            components in prop::collection::vec("(.{0,6}[-:])?([0-9a-f]{63,65})?(\\.scope)?", 0..5),
            first in 0..6usize,
        ) {
            let components: Vec<_> = components.iter().map(String::as_str).collect();
            let found = Boundary::find(&components, first, 0);
            prop_assert!(found.length == components.len() || (first + 1..components.len()).contains(&found.length));
            prop_assert!(found.container_id.is_none_or(|id| id.len() == 64));
        }
    }
}
