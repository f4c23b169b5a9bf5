//! Maps the cgroups of a process to its workload.

use std::collections::BTreeMap;

use reaper_common::record::{PIDS_V1, UNIFIED};
use rustc_hash::FxHashMap;

use super::Viewpoint;
use super::boundary::{Boundary, user_of};
use super::cgroups::{Cgroups, Chain, is_within};
use super::limits::{PidsCgroup, PidsCgroups};
use super::{User, Workload};
use crate::ids::{Place, WorkloadId};

/// A workload's path is in each of its series and answers, and a workload can make it any length.
const MAX_PATH_BYTES: usize = 2048;

/// The limits of a workload's further cgroups go unread.
const MAX_BELOW: usize = 64;

/// No path is below this, since each starts with a slash.
pub const NO_CGROUP: &str = "unknown";

pub struct Workloads {
    pub cgroups: Cgroups,
    scope: Option<(usize, u64)>,
    scope_path_by_mounts: Option<String>,
    by_id: BTreeMap<WorkloadId, Workload>,
    /// A unit that restarts keeps its path, and so stays the same workload.
    by_path: FxHashMap<String, WorkloadId>,
    places: FxHashMap<[u64; 2], Place>,
    last_id: u64,
    /// The host's users, by uid.
    pub user_names: FxHashMap<u32, String>,
}

/// A process's workload according to one hierarchy.
struct Candidate<'a> {
    chain: Chain<'a>,
    boundary: Boundary<'a>,
    path: String,
    uid: Option<u32>,
}

impl Workloads {
    pub fn new(viewpoint: &Viewpoint) -> Self {
        Self {
            cgroups: Cgroups::new(viewpoint),
            scope: viewpoint.scope,
            scope_path_by_mounts: viewpoint.scope_path.clone(),
            by_id: BTreeMap::new(),
            by_path: <_>::default(),
            places: <_>::default(),
            last_id: 0,
            user_names: <_>::default(),
        }
    }

    pub fn get(&self, id: WorkloadId) -> Option<&Workload> {
        self.by_id.get(&id)
    }

    /// How many there have been.
    pub fn made(&self) -> u64 {
        self.last_id
    }

    pub fn user(&self, uid: u32) -> User {
        User { uid, name: self.user_names.get(&uid).cloned() }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Workload> + Clone {
        self.by_id.values()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Workload> {
        self.by_id.values_mut()
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&Workload) -> bool) {
        self.by_id.retain(|_, workload| keep(workload));
        self.by_path.retain(|_, id| self.by_id.contains_key(id));
        self.places.retain(|ids, place| {
            let is_in_use =
                |hierarchy| ids[hierarchy] == 0 || self.cgroups.contains(hierarchy, ids[hierarchy]);
            self.by_id.contains_key(&place.workload) && is_in_use(UNIFIED) && is_in_use(PIDS_V1)
        });
        self.by_path.shrink_to(self.by_path.len() * 2);
        self.places.shrink_to(self.places.len() * 2);
    }

    /// The path of a cgroup that has processes in it or below it, if all of it is watched.
    pub fn watched_path(&self, hierarchy: usize, id: u64) -> Option<String> {
        let chain = self.cgroups.chain(hierarchy, id)?;
        let is_watched =
            self.scope.is_none_or(|(own, id)| own == hierarchy && chain.ids.contains(&id));
        is_watched.then(|| chain.path(chain.ids.len()))
    }

    /// As `/proc/PID/cgroup` gives them. `None` if one is unknown.
    pub fn paths_of(&self, ids: [u64; 2]) -> Option<Vec<String>> {
        let hierarchies = [UNIFIED, PIDS_V1].into_iter().filter(|&hierarchy| ids[hierarchy] != 0);
        let path = |hierarchy: usize| {
            let chain = self.cgroups.chain(hierarchy, ids[hierarchy])?;
            Some(chain.path(chain.ids.len()))
        };
        hierarchies.map(path).collect()
    }

    /// The cgroups below the workload's own that hold processes in these, each once.
    pub fn pids_cgroups_below(&self, workload: &Workload, all: &[[u64; 2]]) -> Vec<PidsCgroup> {
        let (mut below, own) = (Vec::<PidsCgroup>::new(), workload.pids.upwards.first());
        for &ids in
            all.iter().filter(|ids| own.is_some_and(|own| own.id != ids[pids_hierarchy(**ids)]))
        {
            let Some(chain) = self.pids_chain(ids) else { continue };
            let depth = chain.ids.iter().position(|&id| Some(id) == own.map(|own| own.id));
            for length in depth.map_or(usize::MAX, |depth| depth + 2)..=chain.ids.len() {
                if below.len() < MAX_BELOW
                    && below.iter().all(|one| one.id != chain.ids[length - 1])
                {
                    below.extend(pids_cgroup(&chain, length));
                }
            }
        }
        below
    }

    /// The path of the cgroup with this id, if a process in `ids` is at or below it.
    pub fn pids_path(&self, ids: [u64; 2], id: u64) -> Option<String> {
        let chain = self.pids_chain(ids)?;
        Some(chain.path(chain.ids.iter().position(|&link| link == id)? + 1))
    }

    pub fn is_under_pids_cgroup(&self, ids: [u64; 2], path: &str) -> bool {
        self.pids_chain(ids).is_some_and(|chain| is_within(&chain.path(chain.ids.len()), path))
    }

    fn pids_chain(&self, ids: [u64; 2]) -> Option<Chain<'_>> {
        self.cgroups.chain(pids_hierarchy(ids), ids[pids_hierarchy(ids)])
    }

    /// Whatever is not at or below this path is outside `--cgroup`. If the path is unknown, all is.
    pub fn scope_filter(&self) -> Option<String> {
        let path = self.scope_path().or_else(|| self.scope_path_by_mounts.clone());
        self.scope.map(|_| path.unwrap_or_else(|| NO_CGROUP.into()))
    }

    fn scope_path(&self) -> Option<String> {
        self.scope.and_then(|(hierarchy, id)| self.watched_path(hierarchy, id))
    }

    /// From a checkpoint, before any process is placed.
    pub fn restore(&mut self, workload: Workload) {
        if !self.by_id.contains_key(&workload.id) && !self.by_path.contains_key(&workload.cgroup) {
            self.by_path.insert(workload.cgroup.clone(), workload.id);
            self.by_id.insert(workload.id, workload);
        }
    }

    /// No new workload gets this id, which a checkpoint has.
    pub fn reserve(&mut self, id: WorkloadId) {
        self.last_id = self.last_id.max(id.0);
    }

    pub fn is_scope(&self, hierarchy: usize, id: u64) -> bool {
        self.scope == Some((hierarchy, id))
    }

    /// `None` while a path is unknown because its records were lost.
    pub fn place(&mut self, ids: [u64; 2]) -> Option<Place> {
        if let Some(&place) = self.places.get(&ids) {
            return Some(place);
        }
        let found = self.identify(ids)?;
        let id = *self.by_path.entry(found.cgroup.clone()).or_insert(found.id);
        let place = self.by_id.get(&id).unwrap_or(&found).place();
        match self.by_id.get_mut(&id) {
            // On a hybrid host a process moves in one hierarchy at a time, and may be half-way.
            Some(known) if found.pids.is_own || !known.pids.is_own => known.pids = found.pids,
            Some(_) => {}
            None => {
                self.last_id = id.0;
                self.by_id.insert(id, found);
            }
        }
        self.places.insert(ids, place);
        Some(place)
    }

    fn identify(&self, ids: [u64; 2]) -> Option<Workload> {
        let scope_path = self.scope_path();
        let mut candidates = [None, None];
        for hierarchy in [UNIFIED, PIDS_V1].into_iter().filter(|&hierarchy| ids[hierarchy] != 0) {
            let chain = self.cgroups.chain(hierarchy, ids[hierarchy])?;
            let scope_at =
                (1..=chain.ids.len()).position(|length| Some(chain.path(length)) == scope_path);
            let first = chain.hidden.max(scope_at.unwrap_or(0));
            let mut boundary = Boundary::find(&chain.names, first, chain.around_init);
            let mut bytes = 0;
            let fits = |name: &&&str| {
                bytes += name.len() + 1;
                bytes <= MAX_PATH_BYTES
            };
            let longest = first + chain.names.iter().skip(first).take_while(fits).count();
            boundary.length = boundary.length.min(longest);
            let uid = user_of(chain.names.get(first..).unwrap_or_default());
            candidates[hierarchy] =
                Some(Candidate { path: chain.path(boundary.length), chain, boundary, uid });
        }
        let eligible = candidates.iter().flatten().filter(|candidate| {
            scope_path.as_ref().is_none_or(|scope| is_within(&candidate.path, scope))
        });
        // The last of equals wins, and that is the path which the PID limit is on.
        let chosen = eligible.max_by_key(|Candidate { boundary, chain, .. }| {
            (boundary.container_id.is_some(), boundary.length.saturating_sub(chain.hidden))
        })?;
        let pids = candidates[PIDS_V1].as_ref().unwrap_or(chosen);
        Some(Workload {
            id: WorkloadId(self.last_id + 1),
            kind: chosen.boundary.kind(),
            cgroup: chosen.path.clone(),
            container_id: chosen.boundary.container_id.map(Into::into),
            nested_id: chosen.boundary.nested_id.map(Into::into),
            is_delegated: chosen.boundary.is_delegated,
            unit: chosen.boundary.unit.filter(|_| chosen.boundary.guest.is_none()).map(Into::into),
            guest: chosen.boundary.guest.map(|name| name.replace("\\x2d", "-")),
            job: chosen.boundary.job.map(Into::into),
            user: chosen.uid.map(|uid| self.user(uid)),
            is_personal: chosen.uid.is_some(),
            names: None,
            owner: None,
            pod_record: None,
            is_pod_gone: false,
            pids: pids.limits(pids.path == chosen.path),
            ended: None,
        })
    }
}

impl Candidate<'_> {
    fn limits(&self, is_own: bool) -> PidsCgroups {
        // The real root has no limit.
        let lengths = (2..=self.boundary.length).rev();
        let upwards = lengths.map_while(|length| pids_cgroup(&self.chain, length));
        // Without privilege the root that we see may not be the real one.
        let root = (self.chain.hidden == 1).then(|| self.chain.limited_root()).flatten();
        let root = root.map(|directory| PidsCgroup {
            id: self.chain.ids[0],
            path: "/".into(),
            directory: directory.into(),
        });
        PidsCgroups { upwards: upwards.chain(root).collect(), is_own }
    }
}

fn pids_cgroup(chain: &Chain<'_>, length: usize) -> Option<PidsCgroup> {
    let (id, directory) = (chain.ids[length - 1], chain.directory(length)?.into());
    Some(PidsCgroup { id, path: chain.path(length).into(), directory })
}

/// The hierarchy that has the pids controller, for a process in these cgroups.
fn pids_hierarchy(ids: [u64; 2]) -> usize {
    if ids[PIDS_V1] != 0 { PIDS_V1 } else { UNIFIED }
}
