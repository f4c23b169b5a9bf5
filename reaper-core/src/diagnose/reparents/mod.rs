//! Which orphans last, and each workload's reparents of the last ten minutes. This needs no finding.

mod advice;
mod window;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;
use std::time::Duration;

use advice::Advice;
use rustc_hash::FxHashMap;
pub use window::RECENT;
use window::Window;

use super::{Census, Model, origins};
use crate::counters::Counters;
use crate::lineage::{Adoption, Cause, Key, Process, Table, WorkloadId};
use crate::program::known::KEEPER;
use crate::report::{Origin, ReparentSource};
use crate::time::Moment;

/// Of one workload. Further ones count only towards its total.
const MAX_SOURCES: usize = 16;
/// Working out a fix costs as much as a finding does.
const ADVICE_KEEPS_FOR: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Reparents {
    /// Orphans within their zombie grace, by when they were orphaned.
    young: BinaryHeap<Reverse<(Moment, Key)>>,
    recent: FxHashMap<WorkloadId, Recent>,
}

pub struct Recent {
    /// When its workload began, as far as is known.
    pub since: Moment,
    all: Window,
    sources: Vec<Source>,
}

struct Source {
    lineage: Vec<Arc<str>>,
    origin: Origin,
    window: Window,
    advice: Option<(Advice, Moment)>,
}

impl Reparents {
    /// Before the table has this adoption.
    pub fn note(&mut self, table: &Table, census: &Census, orphan: &Process, adoption: &Adoption) {
        let Some(recent) = self.recent_of(census, orphan, adoption.at) else { return };
        recent.all.at(adoption.at).all += 1;
        if let Some(source) = recent.source_of(table, census, orphan, adoption) {
            source.window.at(adoption.at).all += 1;
        }
        if orphan.adoption.is_none() {
            self.young.push(Reverse((adoption.at, orphan.key)));
        }
        // Most are soon gone, and a storm must not outgrow the table.
        if self.young.len() > 2 * table.size() + 1024 {
            self.young.retain(|Reverse((_, key))| table.get(*key).is_some_and(Process::is_watched));
        }
    }

    /// Counts those whose grace was over by `now`. The table must have had no later reap.
    #[inline]
    pub fn settle(&mut self, model: &Model, counters: &mut Counters, now: Moment) {
        let grace = model.config.observe.zombie_grace;
        while let Some(&Reverse((at, key))) = self.young.peek()
            && at + grace <= now
        {
            self.young.pop();
            // After a loss, the table can have processes that are long gone.
            if let Some(orphan) = model.table.get(key)
                && (orphan.is_watched() && !orphan.is_missing() && !model.table.is_in_gap())
            {
                self.count_as_lasting(model, counters, orphan, at + grace);
            }
        }
    }

    #[inline(never)]
    fn count_as_lasting(
        &mut self,
        model: &Model,
        counters: &mut Counters,
        orphan: &Process,
        at: Moment,
    ) {
        let Model { table, census, .. } = model;
        let Some((adoption, workload)) = orphan.orphaning().zip(orphan.workload()) else { return };
        let is_keeper = |process: &Process| {
            process.ending.as_ref().is_none_or(|ending| ending.at > at) && process.has_comm(KEEPER)
        };
        if is_keeper(orphan) || table.parent_of(orphan).is_some_and(is_keeper) {
            return;
        }
        let is_ignored = advice::is_ignored(model, orphan);
        counters.count_lasting(workload, adoption.cause, is_ignored);
        if is_ignored || adoption.cause == Cause::Detached {
            return;
        }
        let Some(recent) = self.recent_of(census, orphan, adoption.at) else { return };
        recent.all.at(adoption.at).lasting += 1;
        let Some(source) = recent.source_of(table, census, orphan, adoption) else { return };
        source.window.at(adoption.at).lasting += 1;
        if source.advice.as_ref().is_none_or(|&(_, given)| at - given >= ADVICE_KEEPS_FOR)
            && let Some(advice) = Advice::about(model, orphan, at)
        {
            source.origin = origins::describe(table, census, orphan, Some(adoption), 0);
            source.advice = Some((advice, at));
        }
    }

    fn recent_of(&mut self, census: &Census, orphan: &Process, at: Moment) -> Option<&mut Recent> {
        Some(self.recent.entry(orphan.workload()?).or_insert_with(|| Recent {
            since: census.oldest_beside(orphan).map_or(at, |oldest| Moment(oldest.started)),
            all: Window::default(),
            sources: Vec::new(),
        }))
    }

    pub fn of(&self, workload: WorkloadId) -> Option<&Recent> {
        self.recent.get(&workload)
    }

    pub fn forget_the_past(&mut self, model: &Model) {
        self.recent.retain(|&workload, recent| {
            recent.sources.retain_mut(|source| source.window.trim(model.now));
            recent.all.trim(model.now) && model.workloads.get(workload).is_some()
        });
        self.recent.shrink_to(self.recent.len() * 4);
        self.young.shrink_to(self.young.len() * 2);
    }
}

impl Recent {
    pub fn count(&self) -> u64 {
        self.all.total().all
    }

    /// Without those that detached or are ignored.
    pub fn lasting(&self) -> u64 {
        self.all.total().lasting
    }

    pub fn sources(&self) -> impl Iterator<Item = ReparentSource> {
        self.sources.iter().map(|source| {
            let (total, advice) = (source.window.total(), source.advice.clone());
            let (at_fault, fix) = advice.map(|(advice, _)| (advice.at_fault, advice.fix)).unzip();
            // One that has called exec since its orphaning lasts under another name.
            let count = total.all.max(total.lasting) as usize;
            let origin = Origin { count, ..source.origin.clone() };
            ReparentSource { origin, lasting: total.lasting, at_fault, fix }
        })
    }

    fn source_of(
        &mut self,
        table: &Table,
        census: &Census,
        orphan: &Process,
        adoption: &Adoption,
    ) -> Option<&mut Source> {
        let lineage = table.lineage_in_workload(orphan);
        let is_it = |source: &Source| {
            source.origin.cause == Some(adoption.cause) && source.lineage == lineage
        };
        if let Some(place) = self.sources.iter().position(is_it) {
            return self.sources.get_mut(place);
        }
        if self.sources.len() == MAX_SOURCES {
            // What lasts must find room among what does not.
            let totals = self.sources.iter().map(|source| source.window.total()).enumerate();
            let (place, least) = totals.min_by_key(|(_, total)| (total.lasting, total.all))?;
            let has_lasted = orphan.adoption.is_some();
            if least.lasting > u64::from(has_lasted) {
                return None;
            }
            self.sources.swap_remove(place);
        }
        let origin = origins::describe(table, census, orphan, Some(adoption), 0);
        Some(self.sources.push_mut(Source {
            lineage,
            origin,
            window: <_>::default(),
            advice: None,
        }))
    }
}
