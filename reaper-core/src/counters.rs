//! The counters of each workload, and which workloads have metric series.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::lineage::{Cause, Transition, WorkloadId};
use crate::report::{ActionKind, ActionResult};
use crate::time::Moment;

/// Workloads past this share one overflow series.
const MAX_WITH_OWN_SERIES: usize = 2000;
/// A container can make any number of containers within itself, and must not take all the room.
const MAX_WITH_NESTED: usize = MAX_WITH_OWN_SERIES / 2;

#[derive(Default)]
pub struct Counters {
    accounts: FxHashMap<WorkloadId, Account>,
    with_own_series: usize,
    /// What its former members added to the overflow series, whose counters must not fall.
    closed_overflow: Option<Counts>,
    /// Rises with each refusal, and each orphan of a parent that was killed or failed.
    pub alarms: u64,
    /// Exits less reaps.
    pub unreaped: i64,
}

#[derive(Default)]
struct Account {
    counts: Counts,
    series: Option<Series>,
    opened: Option<Moment>,
    is_active: bool,
    is_nested: bool,
    has_had_trouble: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Series {
    Own,
    Overflow,
}

#[derive(Clone, Debug, Default)]
pub struct Counts {
    pub forks: u64,
    pub exits: u64,
    /// In the order of [`Cause::OF_ORPHANS`].
    pub reparents: [u64; Cause::OF_ORPHANS.len()],
    /// In that order too: those that no ignore entry covers, and the others.
    pub lasting: [[u64; Cause::OF_ORPHANS.len()]; 2],
    pub reparents_to_init: u64,
    pub refused: u64,
    pub actions: BTreeMap<(ActionKind, ActionResult), u64>,
}

impl Counts {
    pub fn add(&mut self, other: &Self) {
        self.forks += other.forks;
        self.exits += other.exits;
        let own = self.reparents.iter_mut().chain(self.lasting.as_flattened_mut());
        for (sum, count) in own.zip(other.reparents.iter().chain(other.lasting.as_flattened())) {
            *sum += count;
        }
        self.reparents_to_init += other.reparents_to_init;
        self.refused += other.refused;
        for (&what, count) in &other.actions {
            *self.actions.entry(what).or_default() += count;
        }
    }
}

impl Counters {
    pub fn count(&mut self, workload: WorkloadId, transition: &Transition<'_>) {
        // A look-up costs half as much as an entry.
        let account = match self.accounts.get_mut(&workload) {
            Some(account) => account,
            None => self.accounts.entry(workload).or_default(),
        };
        account.is_active = true;
        match transition {
            Transition::Fork => account.counts.forks += 1,
            Transition::Exit => {
                account.counts.exits += 1;
                self.unreaped += 1;
            }
            Transition::Reap => self.unreaped -= 1,
            Transition::Reparent(reparent) => {
                let Some(cause) = place_of(reparent.adoption.cause) else { return };
                account.counts.reparents[cause] += 1;
                self.alarms += u64::from(matches!(
                    reparent.adoption.cause,
                    Cause::ParentKilled | Cause::ParentFailed
                ));
                account.has_had_trouble |= reparent.adoption.cause != Cause::Detached;
                account.counts.reparents_to_init +=
                    u64::from(reparent.to.is_some_and(|adopter| adopter.is_init()));
                self.export(workload);
            }
            Transition::Exec(_) | Transition::Signal { .. } => {}
        }
    }

    pub fn count_lasting(&mut self, workload: WorkloadId, cause: Cause, is_ignored: bool) {
        if let Some((account, cause)) = self.accounts.get_mut(&workload).zip(place_of(cause)) {
            account.counts.lasting[usize::from(is_ignored)][cause] += 1;
        }
    }

    pub fn count_action(&mut self, workload: WorkloadId, action: ActionKind, result: ActionResult) {
        if let Some(account) = self.accounts.get_mut(&workload) {
            *account.counts.actions.entry((action, result)).or_default() += 1;
        }
    }

    /// However short its life, a workload that was refused gets series.
    pub fn count_refusals(&mut self, workload: WorkloadId, refused: u64) {
        if refused > 0 {
            let counts = &mut self.accounts.entry(workload).or_default().counts;
            counts.refused = counts.refused.saturating_add(refused);
            self.alarms += 1;
            self.note_trouble(workload);
            self.export(workload);
        }
    }

    /// Whether it has had a transition since the last call.
    pub fn take_activity(&mut self, workload: WorkloadId) -> bool {
        self.accounts
            .get_mut(&workload)
            .is_some_and(|account| std::mem::take(&mut account.is_active))
    }

    /// When this was first asked of the workload.
    pub fn opened(&mut self, workload: WorkloadId, now: Moment) -> Moment {
        *self.accounts.entry(workload).or_default().opened.get_or_insert(now)
    }

    pub fn note_trouble(&mut self, workload: WorkloadId) {
        self.accounts.entry(workload).or_default().has_had_trouble = true;
    }

    /// A zombie, a refusal, a finding, or an orphan that did not detach.
    pub fn has_had_trouble(&self, workload: WorkloadId) -> bool {
        self.accounts.get(&workload).is_some_and(|account| account.has_had_trouble)
    }

    pub fn note_nested(&mut self, workload: WorkloadId) {
        self.accounts.entry(workload).or_default().is_nested = true;
    }

    /// One that had to share the overflow series gets its own once there is room.
    pub fn export(&mut self, workload: WorkloadId) {
        let account = self.accounts.entry(workload).or_default();
        let most = if account.is_nested { MAX_WITH_NESTED } else { MAX_WITH_OWN_SERIES };
        let has_room = self.with_own_series < most;
        if account.series == Some(Series::Overflow) && has_room {
            self.closed_overflow.get_or_insert_default().add(&account.counts);
            account.series = None;
        }
        if account.series.is_none() {
            account.series = Some(if has_room { Series::Own } else { Series::Overflow });
            self.with_own_series += usize::from(has_room);
        }
    }

    pub fn has_own_series(&self, workload: WorkloadId) -> bool {
        self.series(workload) == Some(Series::Own)
    }

    pub fn series(&self, workload: WorkloadId) -> Option<Series> {
        self.accounts.get(&workload)?.series
    }

    pub fn counts(&self, workload: WorkloadId) -> Option<&Counts> {
        self.accounts.get(&workload).map(|account| &account.counts)
    }

    pub fn closed_overflow(&self) -> Option<&Counts> {
        self.closed_overflow.as_ref()
    }

    pub fn close(&mut self, workload: WorkloadId) {
        let Some(account) = self.accounts.remove(&workload) else { return };
        match account.series {
            Some(Series::Own) => self.with_own_series -= 1,
            Some(Series::Overflow) => {
                self.closed_overflow.get_or_insert_default().add(&account.counts)
            }
            None => {}
        }
        self.accounts.shrink_to(self.accounts.len() * 4);
    }
}

fn place_of(cause: Cause) -> Option<usize> {
    Cause::OF_ORPHANS.iter().position(|&own| own == cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn workloads_past_the_cap_share_a_series_that_keeps_their_counts() {
        let mut counters = Counters::default();
        let last = WorkloadId(MAX_WITH_OWN_SERIES as u64);
        (0..=last.0).for_each(|id| counters.export(WorkloadId(id)));
        counters.count(last, &Transition::Fork);
        assert!(
            counters.has_own_series(WorkloadId(last.0 - 1))
                && counters.series(last) == Some(Series::Overflow)
        );

        counters.close(last);
        assert_eq!(counters.closed_overflow().unwrap().forks, 1);
        counters.close(WorkloadId(0));
        counters.export(WorkloadId(last.0 + 1));
        assert!(counters.has_own_series(WorkloadId(last.0 + 1)));
    }

    #[test]
    fn nested_containers_leave_room_for_others() {
        let mut counters = Counters::default();
        for id in (0..5000).map(WorkloadId) {
            counters.note_nested(id);
            counters.export(id);
        }
        counters.export(WorkloadId(5000));
        assert!(
            !counters.has_own_series(WorkloadId(4999)) && counters.has_own_series(WorkloadId(5000))
        );
    }

    #[test]
    fn a_workload_leaves_the_shared_series_when_there_is_room() {
        let mut counters = Counters::default();
        let last = WorkloadId(MAX_WITH_OWN_SERIES as u64);
        (0..=last.0).for_each(|id| counters.export(WorkloadId(id)));
        counters.count(last, &Transition::Fork);
        counters.close(WorkloadId(0));
        counters.export(last);
        assert!(counters.has_own_series(last));
        assert_eq!(counters.closed_overflow().unwrap().forks, 1);
    }
}
