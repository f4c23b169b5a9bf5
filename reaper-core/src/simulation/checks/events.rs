//! Reparent events against the true moves, at the end of a history.

use std::collections::BTreeMap;

use super::Judge;
use crate::engine::Reported;
use crate::lineage::Cause;
use crate::simulation::truth::{Id, Life, Move, SECOND};

/// The longest that the daemon goes without a snapshot.
const SNAPSHOT_PERIOD: u64 = 35 * SECOND;

impl Judge<'_> {
    pub fn events(&self) {
        let (kernel, listener) = (self.kernel, &self.machine.core.events.transitions);
        let mut reported: BTreeMap<Id, Vec<_>> = BTreeMap::new();
        for event in &listener.reparents {
            reported.entry(kernel.id_of(event.child)).or_default().push(event);
        }
        for id in 0..kernel.tasks.len() {
            self.events_of(id, reported.get(&id).map_or(&[], Vec::as_slice));
        }
        let forks = kernel.tasks.iter().filter(|task| task.fork_was_sent).count();
        let exits = kernel.tasks.iter().filter(|task| task.exit_was_sent).count();
        self.require(
            "each fork record is one event",
            0,
            listener.forks == forks || kernel.restarts > 0,
        );
        self.require("each exit is one event", 0, listener.exits == exits || kernel.restarts > 0);
        self.meet("a lost record", kernel.lost > 0);
        self.meet("a reused PID", kernel.pid_reuses > 0);
    }

    /// Moves that follow each other before any read can show the first are one event.
    fn events_of(&self, id: Id, events: &[&Reported]) {
        let (kernel, moves) = (self.kernel, &self.kernel[id].moves);
        let (mut next, mut covered) = (0, vec![false; moves.len()]);
        for event in events {
            kernel.narrate(format_args!("#{id} was reported: {event:?}"));
            let is_from = |one: &Move| event.from.is_none_or(|from| from == kernel[one.from].key);
            let is_to = |one: &Move| event.to.is_none_or(|to| to == kernel[one.to].key);
            let first = (next..moves.len()).find(|&at| is_from(&moves[at]));
            let last = first.and_then(|first| (first..moves.len()).rfind(|&at| is_to(&moves[at])));
            let Some((first, last)) = first.zip(last) else {
                self.require("every reparent event is a true move, once", id, false);
                continue;
            };
            covered[first..=last].fill(true);
            next = if event.to.is_some() { last + 1 } else { first + 1 };
            if self.is_lossless() {
                self.exactness(id, &moves[first], &moves[last], event);
            }
        }
        for (one, is_covered) in moves.iter().zip(covered).filter(|_| self.is_lossless()) {
            self.completeness(id, one, is_covered);
        }
    }

    fn exactness(&self, id: Id, first: &Move, last: &Move, event: &Reported) {
        let (child, parent) = (&self.kernel[id], &self.kernel[first.from]);
        let is_clear = self.was_in_plain_view(id, first);
        let is_seen_at_once = is_clear && first.at - parent.exited_at < SECOND / 2;
        // The faults are over by now, so only the CPU that was spent shows that snapshots had a cost.
        let window = match (is_seen_at_once, self.kernel.cpu > 0) {
            (true, false) => SECOND,
            (false, false) => SNAPSHOT_PERIOD,
            // Snapshots and reviews are spaced out by their cost.
            (true, true) => 7 * SECOND,
            (false, true) => SNAPSHOT_PERIOD + 30 * SECOND,
        };
        let is_prompt = last.at - first.at < window;
        let is_unreadable = first.was_dead && !first.was_announced;
        self.require(
            "only moves in quick succession are one event",
            id,
            is_prompt || is_unreadable,
        );
        self.require(
            "the old parent is named",
            id,
            event.from.is_some() || first.at < self.machine.daemon.first_snapshot_at,
        );
        // A free names the adopter only by its key, which says nothing once that has gone too.
        let is_forgotten = is_unreadable && self.kernel[last.to].life >= Life::Zombie;
        self.require("the adopter is named", id, event.to.is_some() || is_forgotten);
        self.require("a teardown is no orphaning", id, !(is_clear && parent.went_with_namespace));
        self.meet("two moves as one event", first.at != last.at);
        self.meet("adoption by a subreaper", !self.kernel[last.to].is_init());
        self.meet("adoption by the host's init", last.to == self.kernel.host_init);
        self.meet("adoption across a namespace", self.kernel[last.to].level() < child.level());
        self.meet("an entered process's orphan", parent.entered);
        self.meet("an adopted zombie", first.was_announced);
        self.meet(
            "an adoption that only the free shows",
            is_unreadable && child.life == Life::Freed,
        );

        let led_from = |id: Id| self.kernel[id].setsid_at.unwrap_or(u64::MAX);
        let is_right = match event.cause {
            // No record tells of an exec beyond `--cgroup`.
            Cause::Handover => {
                self.may_be_handover(id, first) || !self.kernel.is_watched(first.from)
            }
            _ if is_clear && first.at == last.at && self.is_surely_handover(id, first) => false,
            Cause::Unknown => !is_clear,
            Cause::ParentKilled => parent.status & 0x7f != 0,
            Cause::ParentFailed => parent.status & 0x7f == 0 && parent.status != 0,
            Cause::Detached => {
                parent.status == 0 && led_from(id).min(led_from(first.from)) < u64::MAX
            }
            Cause::ParentExited => {
                parent.status == 0 && led_from(id) > parent.exited_at + SECOND / 40
            }
        };
        self.require("the cause is right", id, is_right);
        self.meet(event.cause.label(), true);
        self.meet(
            "setsid after the orphaning",
            event.cause == Cause::Detached && led_from(id) > first.at,
        );
        if is_clear && event.cause == Cause::ParentKilled {
            let killer = parent.killer.map(|killer| self.kernel[killer].key);
            self.require("the killer is named", id, event.sender == killer);
        }
    }

    fn completeness(&self, id: Id, one: &Move, is_covered: bool) {
        let (child, parent) = (&self.kernel[id], &self.kernel[one.from]);
        let was_watched = self.kernel.is_watched(id)
            && one.at > self.machine.daemon.first_snapshot_at
            && child.migrated_at < one.at;
        // Only the record of a fork gives a PID in a namespace between reaper's and the child's own.
        let level = self.kernel[one.to].level();
        let has_known_number = child.fork_was_sent
            || [0, self.kernel[self.kernel.host_init].level(), child.level()].contains(&level);
        // An announcement names the former parent, whose child it must be known to be.
        let follows_unseen_move = child.moves.iter().any(|earlier| {
            earlier.at < one.at && earlier.was_dead && !self.kernel[earlier.from].exit_was_sent
        });
        let is_readable = !one.was_dead
            || (one.was_announced && has_known_number && !follows_unseen_move)
            || child.life < Life::Reaped
            || (child.free_named_parent
                && child.exit_was_sent
                && parent.exit_was_sent
                && one.to == child.parent);
        // A move that follows a teardown's is part of it.
        let is_teardown = child.moves.iter().any(|one| self.kernel[one.from].went_with_namespace);
        self.meet("a move in a teardown", was_watched && is_teardown);
        let is_due = was_watched && is_readable && !is_teardown;
        self.require("no orphaning is missed", id, is_covered || !is_due);
    }
}
