//! The cgroups that the kernel has announced, and their paths.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use reaper_common::record::{Cgroup, MAX_CGROUP_DEPTH};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{CgroupDirectory, Viewpoint};
use crate::bounds::{Bound, Overflows};
use crate::text::{printable, raw, until_nul};

/// Past this, new cgroups have no path until a snapshot has swept the old ones away.
const MAX_CGROUPS: usize = 262_144;

pub struct Cgroups {
    nodes: FxHashMap<(usize, u64), Node>,
    /// For each hierarchy, the ids from its real root down to the one that we see as `/`.
    roots: [Vec<u64>; 2],
    /// The cgroups that hold our PID 1, by hierarchy and id.
    around_init: FxHashSet<(usize, u64)>,
    directories: Vec<CgroupDirectory>,
    pub overflows: Overflows,
    generation: u64,
    left_by_sweep: usize,
}

struct Node {
    parent: u64,
    name: Box<str>,
    generation: u64,
}

/// A cgroup and its ancestors, from the real root down.
pub struct Chain<'a> {
    hierarchy: usize,
    pub ids: Vec<u64>,
    pub names: Vec<&'a str>,
    /// How many of them are our root or above it.
    pub hidden: usize,
    /// How many of them hold our PID 1, or are hidden.
    pub around_init: usize,
    cgroups: &'a Cgroups,
}

impl Cgroups {
    pub fn new(viewpoint: &Viewpoint) -> Self {
        let directories = viewpoint.directories.clone();
        let mut cgroups = Self {
            nodes: <_>::default(),
            roots: <_>::default(),
            around_init: viewpoint.cgroups.iter().map(key_of).collect(),
            directories,
            overflows: <_>::default(),
            generation: 0,
            left_by_sweep: 0,
        };
        viewpoint.cgroups.iter().for_each(|cgroup| cgroups.learn(cgroup));
        cgroups.roots = std::array::from_fn(|hierarchy| {
            let root = viewpoint.cgroup_roots[hierarchy];
            cgroups.chain(hierarchy, root).map_or(vec![root], |chain| chain.ids)
        });
        cgroups
    }

    pub fn learn(&mut self, cgroup: &Cgroup) {
        let (key, generation) = (key_of(cgroup), self.generation);
        if let Some(known) = self.nodes.get_mut(&key) {
            known.generation = generation;
        } else if self.nodes.len() < MAX_CGROUPS {
            let name = printable(until_nul(&cgroup.name)).into();
            self.nodes.insert(key, Node { parent: cgroup.parent, name, generation });
        } else {
            self.overflows.count(None, Bound::Cgroups);
        }
    }

    /// Call before a snapshot, which announces every cgroup that is in use.
    pub fn mark(&mut self) {
        self.generation += 1;
    }

    /// Forgets what has not been announced since [`Self::mark`].
    pub fn sweep(&mut self) {
        self.nodes.retain(|_, node| node.generation == self.generation);
        self.nodes.shrink_to(self.nodes.len() * 2);
        self.left_by_sweep = self.nodes.len();
    }

    /// Whether so many have come since the last sweep that the next should not wait.
    pub fn has_doubled(&self) -> bool {
        self.nodes.len() > self.left_by_sweep * 2 + 2000
    }

    pub fn contains(&self, hierarchy: usize, id: u64) -> bool {
        self.nodes.contains_key(&(hierarchy, id))
    }

    /// `None` while a link of it is unknown.
    pub fn chain(&self, hierarchy: usize, mut id: u64) -> Option<Chain<'_>> {
        let (mut ids, mut names) = (Vec::new(), Vec::new());
        while id != 0 && ids.len() < MAX_CGROUP_DEPTH {
            let node = self.nodes.get(&(hierarchy, id))?;
            ids.push(id);
            names.push(&*node.name);
            id = node.parent;
        }
        ids.reverse();
        names.reverse();
        let root = self.roots.get(hierarchy)?;
        let hidden = ids.iter().zip(root).take_while(|(ours, theirs)| ours == theirs).count();
        let is_around_init = |&&id: &&u64| self.around_init.contains(&(hierarchy, id));
        let around_init = ids.iter().take_while(is_around_init).count().max(hidden);
        let chain = Chain { hierarchy, ids, names, hidden, around_init, cgroups: self };
        (!chain.ids.is_empty()).then_some(chain)
    }
}

fn key_of(cgroup: &Cgroup) -> (usize, u64) {
    (cgroup.header.value as usize, cgroup.id)
}

impl Chain<'_> {
    /// The path of the first `length` links, as `/proc/PID/cgroup` spells it.
    pub fn path(&self, length: usize) -> String {
        let shared = self.hidden.min(length);
        let mut path = "/..".repeat(self.cgroups.roots[self.hierarchy].len() - shared);
        for name in &self.names[shared..length] {
            path.extend(["/", name]);
        }
        if path.is_empty() { "/".into() } else { path }
    }

    /// The directory of the first `length` links, if some mount reaches it.
    pub fn directory(&self, length: usize) -> Option<PathBuf> {
        self.cgroups.directories.iter().find_map(|mount| {
            let at = self.ids[..length].iter().position(|&link| link == mount.id)?;
            let below = self.names[at + 1..length].iter().map(|name| OsString::from_vec(raw(name)));
            let join = |path: PathBuf, name| path.join(name);
            (mount.hierarchy == self.hierarchy).then(|| below.fold(mount.path.clone(), join))
        })
    }

    /// The directory of the first link, unless that is the real root.
    pub fn limited_root(&self) -> Option<PathBuf> {
        let mut mounts = self.cgroups.directories.iter();
        let root = mounts.find(|one| (one.hierarchy, one.id) == (self.hierarchy, self.ids[0]))?;
        root.can_have_limit.then(|| root.path.clone())
    }
}

/// Whether `path` is `ancestor` or below it.
pub fn is_within(path: &str, ancestor: &str) -> bool {
    let below = path.strip_prefix(ancestor.trim_end_matches('/'));
    below.is_some_and(|below| below.is_empty() || below.starts_with('/'))
}
