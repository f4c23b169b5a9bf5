//! Which part of a cgroup path is the workload: a container, else a systemd unit, else the leaf.

use crate::lineage::WorkloadKind;

#[derive(Debug, PartialEq, Eq)]
pub struct Boundary<'a> {
    /// How many components belong to the workload's own path.
    pub length: usize,
    pub container_id: Option<&'a str>,
    pub unit: Option<&'a str>,
}

impl<'a> Boundary<'a> {
    /// Components before `first` are above `--cgroup` or our root, and are never the workload.
    pub fn find(components: &[&'a str], first: usize) -> Self {
        let innermost = || components.iter().copied().enumerate().skip(first).rev();
        let container = innermost().find_map(|(at, name)| Some((at, container_id(name)?)));
        let unit =
            innermost().find(|(_, name)| name.ends_with(".service") || name.ends_with(".scope"));
        match (container, unit) {
            (Some((at, id)), _) => Self { length: at + 1, container_id: Some(id), unit: None },
            (_, Some((at, unit))) => Self { length: at + 1, container_id: None, unit: Some(unit) },
            _ => Self { length: components.len(), container_id: None, unit: None },
        }
    }

    pub fn kind(&self) -> WorkloadKind {
        match self.unit {
            _ if self.container_id.is_some() => WorkloadKind::Container,
            Some(unit) if unit.ends_with(".service") => WorkloadKind::Service,
            _ => WorkloadKind::Other,
        }
    }
}

/// `ID`, `crio-ID`, `docker-ID.scope` or `SLICE:cri-containerd:ID`. A monitor's cgroup has its
/// container's id too, without being the container.
fn container_id(component: &str) -> Option<&str> {
    let name = component.strip_suffix(".scope").unwrap_or(component);
    let id = name.rsplit(['-', ':']).next()?;
    let is_id = id.len() == 64 && id.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    (is_id && !name.contains("conmon")).then_some(id)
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
        ] {
            let length = path.split('|').next().unwrap().split('/').count();
            let path = path.replace('|', "").replace("ID", &id);
            let components: Vec<_> = path.split('/').collect();
            let found = Boundary::find(&components, 0);
            assert_eq!((found.length, found.kind()), (length, kind), "{path}");
            assert_eq!(found.container_id, (kind == WorkloadKind::Container).then_some(&*id));
        }
    }

    #[test]
    fn nothing_above_the_scope_is_the_workload() {
        let found = Boundary::find(&["runner.service", "scope", "job"], 1);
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
            let found = Boundary::find(&components, first);
            prop_assert!(found.length == components.len() || (first + 1..components.len()).contains(&found.length));
            prop_assert!(found.container_id.is_none_or(|id| id.len() == 64));
        }
    }
}
