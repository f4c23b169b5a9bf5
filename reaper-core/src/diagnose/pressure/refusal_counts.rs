//! The kernel's count of refused forks in each cgroup, and which part of it is news.

use rustc_hash::FxHashMap;

use crate::time::Moment;

/// Past this, the cgroups that the latest snapshot did not show are forgotten.
const MAX_KEPT: usize = 4096;

#[derive(Default)]
pub(super) struct RefusalCounts {
    by_cgroup: FxHashMap<u64, Count>,
    /// What files said at the start, of cgroups that no record had told of.
    from_files: FxHashMap<u64, u64>,
    /// Every cgroup that had refusals is known, so a further one has only had them since.
    pub is_complete: bool,
}

struct Count {
    refused: u64,
    /// `None` for one from a checkpoint.
    seen_at: Option<Moment>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct News {
    /// They have happened just now.
    pub recent: u64,
    /// Nobody knows when they happened.
    pub old: u64,
    /// This daemon's counter lacks them.
    pub uncounted: u64,
}

impl RefusalCounts {
    pub fn take_in(&mut self, cgroup: u64, refused: u64, now: Moment) -> News {
        let known = self.by_cgroup.get(&cgroup);
        let rise = refused.saturating_sub(known.map_or(0, |known| known.refused));
        let is_counted = known.is_some_and(|known| known.seen_at.is_some());
        let is_recent = known.is_some() || self.is_complete;
        let highest = known.map_or(refused, |known| known.refused.max(refused));
        self.by_cgroup.insert(cgroup, Count { refused: highest, seen_at: Some(now) });
        let untold = rise.saturating_sub(self.from_files.remove(&cgroup).unwrap_or(0));
        News {
            recent: if is_recent { untold } else { 0 },
            old: if is_recent { 0 } else { untold },
            uncounted: if is_counted { rise } else { refused },
        }
    }

    /// A later record has these refusals too.
    pub fn note_from_file(&mut self, cgroup: u64, refused: u64) {
        self.from_files.insert(cgroup, refused);
    }

    pub fn has(&self, cgroup: u64) -> bool {
        self.by_cgroup.contains_key(&cgroup)
    }

    pub fn forget_those_unseen_since(&mut self, snapshot: Moment) {
        if self.by_cgroup.len() > MAX_KEPT {
            self.by_cgroup.retain(|_, count| count.seen_at >= Some(snapshot));
        }
    }

    pub fn to_stored(&self) -> Vec<(u64, u64)> {
        self.by_cgroup.iter().map(|(&cgroup, count)| (cgroup, count.refused)).collect()
    }

    pub fn restore(&mut self, stored: Vec<(u64, u64)>) {
        let counts = stored.into_iter().map(|(id, refused)| (id, Count { refused, seen_at: None }));
        self.by_cgroup.extend(counts);
        self.is_complete = true;
    }
}
