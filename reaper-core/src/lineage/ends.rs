//! When the members of each lineage ended. The table forgets the dead, so this is the other half
//! of a population. A lineage is known here by its last two names.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{Process, WorkloadId};
use crate::time::Moment;

/// Past this, a workload's lineage whose last end is longest ago is forgotten.
const MAX_LINEAGES: usize = 256;
/// Past this, every second one is dropped, so older ends are known less exactly.
const MAX_TIMES: usize = 32;
const KEPT_FOR: Duration = Duration::from_secs(7 * 86_400);

/// The name of the parent at the fork, and the process's own.
type Names = (Option<Arc<str>>, Arc<str>);

#[derive(Default)]
pub struct Ends(FxHashMap<WorkloadId, FxHashMap<Names, Record>>);

#[derive(Clone, Default, Serialize, Deserialize)]
struct Record {
    /// Of members that outlasted the grace, each with how many had ended by then.
    times: Vec<(Moment, u64)>,
    /// The longest life among the latest of those.
    #[serde(default)]
    longest_life: Duration,
    /// The last two times that a member exited non-zero by itself, the latest first.
    failures: [Moment; 2],
}

#[derive(Serialize, Deserialize)]
pub struct StoredEnds {
    pub workload: WorkloadId,
    names: Names,
    record: Record,
}

impl Ends {
    /// For a process that has just exited.
    pub fn note(&mut self, process: &Process, grace: Duration) {
        let Some((workload, ending)) = process.workload().zip(process.ending.as_ref()) else {
            return;
        };
        let has_lasted = ending.at - process.started() >= grace;
        let has_failed = ending.exit_code().is_some_and(|code| code != 0);
        if ending.teardown || !(has_lasted || has_failed) {
            return;
        }
        let (lineages, names) = (self.0.entry(workload).or_default(), names_of(process));
        if lineages.len() >= MAX_LINEAGES && !lineages.contains_key(&names) {
            // A failure costs a workload next to nothing, so it must not start a search.
            if !has_lasted {
                return;
            }
            let stalest = lineages.iter().min_by_key(|(_, record)| record.times.last().copied());
            if let Some(stalest) = stalest.map(|(names, _)| names.clone()) {
                lineages.remove(&stalest);
            }
        }
        let record = lineages.entry(names).or_default();
        if has_failed {
            record.failures = [ending.at, record.failures[0]];
        }
        if has_lasted {
            record.add_end(ending.at);
            record.longest_life =
                (ending.at - process.started()).max(record.longest_life / 16 * 15);
        }
    }

    /// How many of this process's lineage have ended after outlasting the grace. Never too few.
    pub fn count_since(&self, like: &Process, since: Moment) -> u64 {
        let Some(Record { times, .. }) = self.record_of(like) else { return 0 };
        let before = times.iter().take_while(|&&(at, _)| at < since).last();
        let total = |time: Option<&(Moment, u64)>| time.map_or(0, |&(_, total)| total);
        total(times.last()).saturating_sub(total(before))
    }

    /// Of the latest in this process's lineage that have ended.
    pub fn longest_life(&self, like: &Process) -> Duration {
        self.record_of(like).map_or(Duration::ZERO, |record| record.longest_life)
    }

    /// Whether this process's lineage has failed twice since then.
    pub fn has_failed_since(&self, like: &Process, since: Moment) -> bool {
        self.record_of(like).is_some_and(|record| record.failures[1] > since)
    }

    pub fn forget_the_past(&mut self, now: Moment, is_known: impl Fn(WorkloadId) -> bool) {
        self.0.retain(|&workload, lineages| {
            lineages.retain(|_, record| now - record.latest() < KEPT_FOR);
            is_known(workload) && !lineages.is_empty()
        });
        self.0.shrink_to(self.0.len() * 4);
    }

    pub fn to_stored(&self) -> impl Iterator<Item = StoredEnds> {
        self.0.iter().flat_map(|(&workload, lineages)| {
            let stored = move |(names, record): (&Names, &Record)| StoredEnds {
                workload,
                names: names.clone(),
                record: record.clone(),
            };
            lineages.iter().map(stored)
        })
    }

    pub fn restore(&mut self, StoredEnds { workload, names, record }: StoredEnds) {
        let lineages = self.0.entry(workload).or_default();
        if lineages.len() < MAX_LINEAGES && record.times.len() <= MAX_TIMES {
            lineages.insert(names, record);
        }
    }

    fn record_of(&self, process: &Process) -> Option<&Record> {
        self.0.get(&process.workload()?)?.get(&names_of(process))
    }
}

impl Record {
    fn latest(&self) -> Moment {
        self.times.last().map_or(self.failures[0], |&(at, _)| at.max(self.failures[0]))
    }

    fn add_end(&mut self, at: Moment) {
        let total = self.times.last().map_or(0, |&(_, total)| total).saturating_add(1);
        if self.times.len() == MAX_TIMES {
            self.times = self.times.iter().skip(1).step_by(2).copied().collect();
        }
        self.times.push((at, total));
    }
}

fn names_of(process: &Process) -> Names {
    (process.forked_by.clone(), process.program.name.clone())
}
