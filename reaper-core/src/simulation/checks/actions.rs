//! The signals that were really sent, and what the records say came of them.

use super::Judge;
use crate::config::Mode;
use crate::ids::Key;
use crate::output::Signal;
use crate::report::{Action, ActionKind, ActionResult};
use crate::simulation::host::UnderWay;
use crate::simulation::rules::{MAX_ACTIONS_PER_MINUTE, TERM_GRACE};
use crate::simulation::truth::{Id, Life};
use crate::time::Timestamp;

impl Judge<'_> {
    pub fn action_has_begun(&self) {
        let Some(UnderWay { record, members, .. }) = &self.machine.daemon.action else { return };
        let mut rest = &members[..];
        for tree in &record.plan.trees {
            let Some(members) = rest.split_off(..tree.members.len()) else { break };
            self.is_not_wanted(members[0], record.forced);
        }
        let Some(number) = record.by.strip_prefix("rule ") else { return };
        self.meet("a rule's action after a restart", self.kernel.restarts > 0);
        let mut members = members.iter().copied();
        for tree in &record.plan.trees {
            let members: Vec<_> = members.by_ref().take(tree.members.len()).collect();
            self.obeys(
                &self.rules[number.parse::<usize>().unwrap() - 1],
                record.plan.kind,
                &members,
            );
        }
        let millis = |record: &Action| Timestamp::parse(&record.time).unwrap().0;
        let recent = self.machine.outside.audit_log.iter().filter(|one| {
            one.result == ActionResult::Started
                && one.by != "hand (uid 0)"
                && millis(record) - millis(one) < 59_000
        });
        let is_within_rate = recent.count() < MAX_ACTIONS_PER_MINUTE;
        self.require("rules keep to their rate", 0, is_within_rate || self.kernel.restarts > 0);
    }

    /// `id` is who gets it, and `meant` who it is for.
    pub fn signal(&self, meant: Key, id: Id, signal: Signal) {
        let (kernel, daemon) = (self.kernel, &self.machine.daemon);
        self.require(
            "a signal reaches only the process that is meant",
            id,
            kernel[id].key == meant,
        );
        let Some(action) = daemon.action.as_ref().filter(|action| action.is_recorded) else {
            return self.require("no signal comes before the audit record", id, false);
        };
        let is_by_rule = action.record.by.starts_with("rule");
        let is_on = self.machine.core.model.config.enforce.mode == Mode::On;
        self.require("a rule signals only while the mode is on", id, is_on || !is_by_rule);
        self.require("no signal overtakes a reload", id, !daemon.is_reloading);
        self.meet("a signal by a rule", is_by_rule);
        self.meet("a signal by hand", !is_by_rule);
        // A signal to the dead does nothing.
        if !kernel[id].is_alive() {
            return;
        }
        self.may_be_signalled(id, &action.record.plan.cgroup, &daemon.own, self.may_be_stale());
        let is_planned = action.members.contains(&id);
        let mut kin = kernel.creators(id).chain(kernel.upwards(id));
        let is_offspring = kin.any(|one| action.members.contains(&one));
        self.require(
            "only members and their offspring are signalled",
            id,
            is_planned || is_offspring,
        );
        self.meet("a signal for a member's new child", !is_planned);
        if signal == Signal::Kill {
            let earlier = &self.machine.outside.signals[action.signals_before..];
            let warning = earlier
                .iter()
                .find(|one| one.1 == Signal::Terminate && (one.0 == id || !is_planned));
            let had_grace = warning.is_some_and(|one| kernel.now - one.2 >= TERM_GRACE);
            self.require(
                "SIGKILL comes a whole grace after SIGTERM",
                id,
                had_grace || (!is_planned && earlier.is_empty()),
            );
            self.meet("a SIGKILL", true);
        }
    }

    pub fn action_has_ended(&self, record: &Action) {
        self.meet(record.result.label(), true);
        let Some(UnderWay { members, .. }) = &self.machine.daemon.action else { return };
        let (kernel, is_collection) =
            (self.kernel, record.plan.action == Some(ActionKind::Collect));
        self.meet("a collection", is_collection && !record.freed.is_empty());
        for &id in members {
            let is_it = |one: &crate::ids::ProcessRef| one.pid == kernel.pid(id);
            let is_gone =
                kernel[id].life >= if is_collection { Life::Reaped } else { Life::Zombie };
            let is_freed = record.freed.iter().any(is_it);
            self.require("what is called freed is", id, is_gone || !is_freed);
            let is_listed =
                record.plan.spared.iter().chain(&record.survivors).any(|one| is_it(&one.process));
            let is_done = record.result == ActionResult::Done && !is_collection;
            self.require(
                "an action that is done leaves no member unlisted",
                id,
                is_gone || is_listed || !is_done,
            );
        }
    }
}
