//! Shares out the table, so that a workload which fills it costs the others nothing.

use rustc_hash::FxHashMap;

use super::WorkloadId;

/// Counts the entries of each workload against its own bound and the table's.
pub(super) struct Quota {
    for_each: usize,
    for_all: usize,
    total: usize,
    counts: FxHashMap<Option<WorkloadId>, usize>,
}

/// What a workload gets even when others have filled the table.
const RESERVED: usize = 256;

impl Quota {
    pub fn new(for_each: usize, for_all: usize) -> Self {
        Self { for_each, for_all, total: 0, counts: FxHashMap::default() }
    }

    pub fn has_room(&self, workload: Option<WorkloadId>) -> bool {
        if self.total < self.for_each.min(self.for_all) {
            return true;
        }
        let own = self.counts.get(&workload).copied().unwrap_or(0);
        own < self.for_each && (self.total < self.for_all || own < RESERVED)
    }

    pub fn add(&mut self, workload: Option<WorkloadId>) {
        self.total += 1;
        match self.counts.get_mut(&workload) {
            Some(count) => *count += 1,
            None => _ = self.counts.insert(workload, 1),
        }
    }

    pub fn remove(&mut self, workload: Option<WorkloadId>) {
        if let Some(count) = self.counts.get_mut(&workload).filter(|count| **count > 0) {
            *count -= 1;
            self.total -= 1;
        }
    }

    pub fn total(&self) -> usize {
        self.total
    }

    pub fn shrink(&mut self) {
        self.counts.retain(|_, count| *count > 0);
        self.counts.shrink_to(self.counts.len() * 2);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_workload_stops_at_its_own_bound_and_a_full_table_still_takes_a_newcomer() {
        let mut quota = Quota::new(1000, 1500);
        let mut fill = |id| {
            let workload = Some(WorkloadId(id));
            std::iter::from_fn(|| quota.has_room(workload).then(|| quota.add(workload))).count()
        };
        assert_eq!([1, 2, 3].map(&mut fill), [1000, 500, RESERVED]);
        quota.remove(Some(WorkloadId(3)));
        assert!(quota.has_room(Some(WorkloadId(3))) && !quota.has_room(Some(WorkloadId(2))));
    }
}
