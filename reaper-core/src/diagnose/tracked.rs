//! One finding's life: when it is over, and why.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Coverage, Finding, Model};
use crate::finding::{Facts, How, Leak, Resolved};
use crate::ids::{Key, StoredKey, WorkloadId};
use crate::lineage::Process;
use crate::program::Names;
use crate::time::Moment;

const SHORTEST_ABSENCE: Duration = Duration::from_secs(2);
const LONGEST_ABSENCE: Duration = Duration::from_secs(600);
/// How long a finding must be milder before it is called so.
const DOWNGRADE_AFTER: Duration = Duration::from_secs(60);
/// A finding that goes this soon after an action is taken to have been cleaned.
const CLEANED_WITHIN: Duration = Duration::from_secs(60);
const REPEATS_ARE_TOLD_EVERY: Duration = Duration::from_secs(600);

pub(super) struct Tracked {
    pub finding: Finding,
    /// When it was last found, or was resolved.
    pub at: Moment,
    /// Whether the latest diagnosis found it.
    pub is_current: bool,
    /// When a diagnosis first did not. Reviews can be far apart, and one must not resolve it.
    pub missed_at: Moment,
    /// When an action last freed something of it.
    pub acted_at: Option<Moment>,
    pub is_under_action: bool,
    /// As it was when the latest action began, since it dwindles during one.
    pub before_action: Option<Box<Facts>>,
    /// The history has its opening, and so must get its end.
    pub is_in_history: bool,
    /// When it came from a checkpoint as open, if this daemon has not found it since.
    unconfirmed_since: Option<Moment>,
    /// It resolves after so long without being found. This grows each time that it comes back.
    absence: Duration,
    severity_found_at: Moment,
    announced_count: usize,
    /// Of an incident: when it or a repeat was last told of.
    told_at: Moment,
    /// The workload's oldest process, unless that is a part of the leak.
    main_process: Option<Key>,
}

#[derive(Serialize, Deserialize)]
pub struct StoredFinding {
    pub facts: Facts,
    #[serde(default)]
    subject: Option<String>,
    pub workload: WorkloadId,
    pub is_in_history: bool,
    culprit: Option<StoredKey>,
    at: Moment,
    acted_at: Option<Moment>,
    absence: Duration,
    main_process: Option<StoredKey>,
}

impl Tracked {
    /// `earlier` is the same finding, if that was resolved not long ago.
    pub fn open(model: &Model, mut finding: Finding, earlier: Option<Self>) -> Self {
        let absence = match &earlier {
            Some(earlier) if earlier.acted_at.is_none() => {
                (earlier.absence + (model.now - earlier.at)) * 2
            }
            _ => model.config.observe.zombie_grace,
        };
        finding.facts.history = earlier.map(|one| one.finding.facts.history).unwrap_or_default();
        if model.coverage == Coverage::Continuous {
            finding.facts.since = Some(model.calendar.timestamp(model.now));
        }
        Self {
            at: model.now,
            is_current: true,
            missed_at: Moment(0),
            acted_at: None,
            is_under_action: false,
            before_action: None,
            is_in_history: false,
            unconfirmed_since: None,
            absence: absence.clamp(SHORTEST_ABSENCE, LONGEST_ABSENCE),
            severity_found_at: model.now,
            announced_count: finding.facts.count,
            told_at: model.now,
            main_process: main_process(model, &finding),
            finding,
        }
    }

    /// An incident, which resolves as it opens. Says whether to tell of it, which a repeat is
    /// only now and then.
    pub fn of_incident(model: &Model, mut finding: Finding, earlier: Option<Self>) -> (Self, bool) {
        let (facts, at) = (&mut finding.facts, model.calendar.timestamp(model.now));
        facts.resolved = Some(Resolved { at, how: How::Happened, was_unseen: false });
        let mut tracked = Self { is_current: false, ..Self::open(model, finding, None) };
        let Some(earlier) = earlier else { return (tracked, true) };
        let facts = &mut tracked.finding.facts;
        facts.since = earlier.finding.facts.since;
        facts.repeats = earlier.finding.facts.repeats.saturating_add(1);
        let is_news = facts.repeats.is_power_of_two()
            || facts.severity > earlier.finding.facts.severity
            || model.now - earlier.told_at >= REPEATS_ARE_TOLD_EVERY;
        if !is_news {
            tracked.told_at = earlier.told_at;
        }
        (tracked, is_news)
    }

    /// Says whether it has changed enough to tell of it.
    pub fn renew(&mut self, model: &Model, mut finding: Finding) -> bool {
        let (new, old) = (&mut finding.facts, &mut self.finding.facts);
        new.since = old.since;
        new.history = std::mem::take(&mut old.history);
        if new.severity >= old.severity {
            self.severity_found_at = model.now;
        } else if model.now - self.severity_found_at < DOWNGRADE_AFTER {
            new.severity = old.severity;
        }
        let has_grown = new.count >= self.announced_count.saturating_mul(2).saturating_add(10);
        let has_changed = new.severity != old.severity || has_grown;
        if has_changed {
            self.announced_count = new.count;
        }
        self.main_process = main_process(model, &finding);
        self.finding = finding;
        self.at = model.now;
        self.is_current = true;
        self.unconfirmed_since = None;
        has_changed
    }

    fn was_cleaned(&self) -> bool {
        // After a crash, it may have lasted long beyond its checkpoint.
        let gone_by = self.unconfirmed_since.unwrap_or(self.at);
        self.acted_at.is_some_and(|acted_at| gone_by - acted_at < CLEANED_WITHIN)
    }

    /// Every process that was there is gone, and the first of them was not the leak itself.
    fn was_restarted(&self, model: &Model) -> bool {
        let oldest = model.census.of(self.finding.workload).and_then(|tally| tally.oldest_process);
        oldest.is_none_or(|oldest| Moment(oldest.started) > self.at)
            && match self.main_process {
                Some(former) => is_gone(model, former),
                // A refusal can be heard of only after its container has gone.
                None => matches!(self.finding.facts.leak, Leak::PidPressure(_)),
            }
    }

    /// For a finding that the latest diagnosis did not find.
    pub fn is_over(&self, model: &Model) -> bool {
        if self.is_under_action {
            return false;
        }
        if self.was_cleaned() || self.was_restarted(model) || self.is_ignored(model) {
            return true;
        }
        let properties = self.finding.facts.kind().properties();
        let has_culprit = self.finding.culprit.is_some_and(|culprit| !is_gone(model, culprit));
        // Zombies from between two daemons have their whole grace before them.
        let absent_since = match self.unconfirmed_since {
            Some(start) if has_culprit && self.finding.facts.leak.is_of_zombies() => {
                start + model.config.observe.zombie_grace
            }
            _ => self.at,
        };
        let is_unseen = properties.needs_descriptors
            && !model.probed.has_current_channels(self.finding.workload)
            && has_culprit;
        !is_unseen
            && model.now - self.missed_at >= self.absence / 3
            && model.now - absent_since >= self.absence.max(properties.shortest_absence)
    }

    fn is_ignored(&self, model: &Model) -> bool {
        let Finding { facts, workload, .. } = &self.finding;
        let Some(workload) = model.workloads.get(*workload) else { return false };
        let leaked = facts.origins.iter().map(|origin| origin.name());
        let names = leaked.chain(facts.culprit.as_ref().map(|one| &*one.name)).map(Names::only);
        let culprit = self.finding.culprit.and_then(|key| model.table.get(key));
        let mut keys = self.finding.members();
        let remaining = keys.find_map(|key| model.table.get(key).filter(|one| one.is_watched()));
        model.hides(workload, facts.kind(), remaining, names.chain(culprit.map(Process::names)))
    }

    fn how_it_ended(&self, model: &Model) -> How {
        let Finding { facts, culprit, .. } = &self.finding;
        // What an action left behind, a restart may have ended.
        let has_outlasted_action = self.acted_at.is_some_and(|acted_at| self.at > acted_at);
        if self.was_cleaned() && !(has_outlasted_action && self.was_restarted(model)) {
            return How::Cleaned;
        }
        if self.is_ignored(model) {
            return How::Ignored;
        }
        if self.was_restarted(model) && facts.kind().properties().returns_after_restart {
            return How::WorkloadEnded;
        }
        if facts.leak.is_of_zombies() && culprit.is_some_and(|culprit| is_gone(model, culprit)) {
            return How::ZombiesParentEnded;
        }
        match self.is_any_left(model) {
            true => How::NoLongerALeak,
            false => How::Stopped,
        }
    }

    /// One from a checkpoint has only the PIDs of its first processes.
    fn is_any_left(&self, model: &Model) -> bool {
        let Finding { facts, workload, .. } = &self.finding;
        let is_left = |one: &Process| {
            one.is_watched() && !one.is_missing() && (one.is_alive() || facts.leak.is_of_zombies())
        };
        if self.unconfirmed_since.is_none() {
            return self.finding.members().any(|key| model.table.get(key).is_some_and(is_left));
        }
        let tally = model.census.of(*workload).filter(|_| facts.kind().properties().fills_limit);
        let present = tally.into_iter().flat_map(|tally| tally.live.iter().chain(&tally.zombies));
        let older = present.filter(|key| Moment(key.started) < self.at);
        older
            .filter_map(|&key| model.table.get(key))
            .any(|one| is_left(one) && facts.pids.contains(&one.pid))
    }

    pub fn resolve(&mut self, model: &Model) {
        let how = self.how_it_ended(model);
        let mut facts = self.finding.facts.clone();
        if let (How::Cleaned, Some(before)) = (how, self.before_action.take()) {
            facts = Facts { history: facts.history, ..*before };
        }
        let was_unseen =
            self.unconfirmed_since.take().is_some() && !matches!(how, How::Ignored | How::Cleaned);
        facts.resolved =
            Some(Resolved { at: model.calendar.timestamp(model.now), how, was_unseen });
        self.finding = Finding::of_facts(facts, self.finding.workload, self.finding.culprit);
        self.at = model.now;
    }

    pub fn to_stored(&self) -> StoredFinding {
        StoredFinding {
            facts: self.finding.facts.clone(),
            subject: Some(self.finding.subject.clone()),
            workload: self.finding.workload,
            is_in_history: self.is_in_history,
            culprit: self.finding.culprit.map(Into::into),
            at: self.at,
            acted_at: self.acted_at,
            absence: self.absence,
            main_process: self.main_process.map(Into::into),
        }
    }

    /// It has no processes, and so nothing acts on it, until a diagnosis finds it again.
    pub fn restore(stored: StoredFinding, now: Moment) -> Self {
        let mut finding =
            Finding::of_facts(stored.facts, stored.workload, stored.culprit.map(Into::into));
        // With none, its id may be from a rank, and only its trees can claim it.
        if finding.facts.kind().tree_guards().is_some() {
            finding.subject = stored.subject.unwrap_or_else(|| format!("{}?", finding.facts.id));
        }
        Self {
            at: stored.at,
            is_current: false,
            missed_at: Moment(0),
            acted_at: stored.acted_at,
            is_under_action: false,
            before_action: None,
            is_in_history: stored.is_in_history,
            unconfirmed_since: finding.facts.resolved.is_none().then_some(now),
            absence: stored.absence.min(LONGEST_ABSENCE),
            severity_found_at: stored.at,
            announced_count: finding.facts.count,
            told_at: stored.at,
            main_process: stored.main_process.map(Into::into),
            finding,
        }
    }
}

fn is_gone(model: &Model, key: Key) -> bool {
    model.table.get(key).is_none_or(|process| process.ending.is_some())
}

fn main_process(model: &Model, finding: &Finding) -> Option<Key> {
    let oldest = model.census.of(finding.workload)?.oldest_process?;
    let is_leaked = finding.trees.iter().any(|tree| tree.members.contains(&oldest));
    (!is_leaked).then_some(oldest)
}
