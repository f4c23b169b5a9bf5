//! Cgroup records with hostile names, cycles, missing links and great depth.

use std::path::Component;

use proptest::prelude::*;
use proptest::sample::select;
use reaper_common::record::{Cgroup, Header, MAX_CGROUP_DEPTH, kind};

use super::{CgroupDirectory, Viewpoint, Workloads, is_within};

const IDS: u64 = 48;
const MOUNT: &str = "/nonexistent/cgroup";

/// Anything that a directory can be called.
fn name() -> impl Strategy<Value = Vec<u8>> {
    let odd =
        ["...", "a b", "\x1b[2J", "a\nb", "\u{202e}x", "\\x2e\\x2e", "\\x2f", "*", "a.service"];
    let name = prop_oneof![
        select(odd.to_vec()).prop_map(|name| name.as_bytes().to_vec()),
        select(vec!["", "docker-", "é:"])
            .prop_map(|start| (start.to_owned() + &"9f".repeat(32)).into()),
        prop::collection::vec(1..=255u8, 1..6),
        (1..=255u8).prop_map(|byte| vec![byte; 256]),
    ];
    name.prop_map(|name: Vec<u8>| match &name[..] {
        b"." | b".." => b"dots".to_vec(),
        _ => name.into_iter().map(|byte| if byte == b'/' { b'_' } else { byte }).collect(),
    })
}

/// Cgroup N is below N - 1, which makes one deep line, unless it is given any other parent.
fn records() -> impl Strategy<Value = Vec<Cgroup>> {
    let parent = prop::option::weighted(0.06, 0..IDS + 2);
    prop::collection::vec((parent, name()), 2 * IDS as usize).prop_map(|links| {
        let record = |(at, (parent, text)): (u64, (Option<u64>, Vec<u8>))| {
            let (mut name, id) = ([0; 256], at / 2 + 1);
            name[..text.len()].copy_from_slice(&text);
            let header = Header { kind: kind::CGROUP, value: at as u32 % 2, time: 0 };
            Cgroup { header, id, parent: parent.unwrap_or(id - 1), name }
        };
        (0..).zip(links).map(record).collect()
    })
}

proptest! {
    #![proptest_config(crate::seeded(100))]

    #[test]
    fn any_cgroups_give_bounded_printable_paths_below_their_mount(
        cgroups in records(),
        cgroup_roots in [1..4u64, 1..4u64],
        scope in prop::option::of((0..2usize, 1..6u64)),
        asked in prop::collection::vec([0..IDS + 2, 0..IDS + 2], 6),
    ) {
        let mount = |hierarchy: usize| {
            let id = cgroup_roots[hierarchy];
            CgroupDirectory { hierarchy, id, path: MOUNT.into(), can_have_limit: true }
        };
        let directories = vec![mount(0), mount(1)];
        let viewpoint = Viewpoint { cgroup_roots, cgroups, directories, scope, scope_path: None };
        let mut workloads = Workloads::new(&viewpoint);
        let scope = scope.and_then(|(hierarchy, id)| workloads.watched_path(hierarchy, id));
        for ids in asked {
            let Some(place) = workloads.place(ids) else { continue };
            prop_assert_eq!(workloads.place(ids), Some(place));
            let workload = workloads.get(place.workload).unwrap();
            let path = &workload.cgroup;
            prop_assert!(path.starts_with('/') && path.matches('/').count() <= 2 * MAX_CGROUP_DEPTH);
            prop_assert!(scope.as_ref().is_none_or(|scope| is_within(path, scope)));
            let is_unsafe = |one: char| one.is_control() || one == '\u{202e}';
            prop_assert!(!path.contains(is_unsafe) && !workload.label().contains(is_unsafe));
            for limit in workload.pids.upwards.iter() {
                let below = limit.directory.strip_prefix(MOUNT).map(|below| {
                    below.components().all(|part| matches!(part, Component::Normal(_)))
                });
                prop_assert_eq!(below, Ok(true), "{:?}", limit.directory);
            }
        }
    }
}
