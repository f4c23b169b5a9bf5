//! Which processes `--allow` spares.
//!
//! A process can detach a helper between two looks, and nothing in `/proc` then says whose that is.
//! But it must have collected the child in between, and that shows.

use reaper_core::answer::Answer;
use reaper_core::config::Pattern;
use rustc_hash::FxHashMap;

use super::lineage::Origin;
use super::process::{Identity, Process};
use crate::host::clock;

#[derive(Default)]
pub struct Allowed {
    patterns: Vec<Pattern>,
    /// The allowed processes, and what their children had come to when last read.
    members: FxHashMap<Identity, u64>,
    /// From the start of the oldest that has lost a child, until that was last noticed. In ticks.
    may_have_detached: Option<(u64, u64)>,
}

impl Allowed {
    pub fn new(patterns: Vec<Pattern>) -> Self {
        Self { patterns, ..Self::default() }
    }

    pub fn names(&self, process: &Process, origin: &Origin) -> Answer {
        let names = origin.program.names(&process.comm);
        Answer::any(self.patterns.iter().map(|pattern| pattern.names(names)))
    }

    pub fn note_member(&mut self, identity: Identity) {
        self.members.entry(identity).or_default();
    }

    /// Whether a later look may find that an allowed process has left this orphan.
    pub fn may_leave(&self, orphan: Identity) -> bool {
        !self.members.is_empty() || self.may_have_left(orphan)
    }

    /// Call after the orphans were listed, and before [`Self::may_have_left`] is asked of them.
    pub fn look_for_lost_children(&mut self) {
        let mut oldest = self.may_have_detached.map(|(from, _)| from);
        let mut has_news = false;
        self.members.retain(|&member, faults_before| {
            // In this order, since it can collect a child in between.
            let has_zombie = member.find().is_some_and(|process| {
                let mut children = process.listed_children().into_iter().map(Process::open);
                children.any(|child| child.is_none_or(|child| !child.is_alive()))
            });
            let process = member.find().filter(Process::is_alive);
            let faults = process.as_ref().and_then(|process| process.faults_of_children);
            if has_zombie || faults != Some(*faults_before) {
                has_news = true;
                oldest =
                    Some(oldest.map_or(member.start_ticks, |from| from.min(member.start_ticks)));
            }
            *faults_before = faults.unwrap_or(0);
            process.is_some()
        });
        if has_news {
            self.may_have_detached = oldest.zip(Some(clock::calendar().ticks(clock::now())));
        }
    }

    /// Of an orphan whose parent was never seen.
    pub fn may_have_left(&self, orphan: Identity) -> bool {
        self.may_have_detached.is_some_and(|(from, to)| (from..=to).contains(&orphan.start_ticks))
    }
}
