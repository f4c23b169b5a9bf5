//! What the sidecar is to tell each pod's owner, as Events.
//!
//! A notice has only its own finding's words, and those name no other workload.

use std::cmp::Reverse;
use std::time::Duration;

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use crate::Core;
use crate::diagnose::Finding;
use crate::engine::RecentAction;
use crate::finding::Facts;
use crate::ids::WorkloadId;
use crate::report::{ActionKind, ActionResult, Severity};

/// Kubernetes' bound on an Event's note.
const MAX_MESSAGE_BYTES: usize = 1024;
/// The worst come first. No pod takes the others' room.
const MAX_NOTICES: usize = 512;
const MAX_OF_A_WORKLOAD: usize = 8;
const ACTIONS_ARE_TOLD_FOR: Duration = Duration::from_secs(900);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notice {
    /// Notices with the same key are one Event.
    pub key: String,
    /// It rises when there is more to tell.
    pub rank: u64,
    /// It is about something that lasts, so its Event must not expire.
    pub is_open: bool,
    pub namespace: String,
    pub pod: String,
    pub pod_uid: String,
    pub container: Option<String>,
    pub reason: String,
    pub message: String,
}

pub fn notices(core: &Core) -> Vec<Notice> {
    let now = core.model.now;
    let incidents = core.tracker.in_metrics(now).filter(|one| one.facts.is_incident());
    let mut findings: Vec<_> = core.tracker.current().chain(incidents).collect();
    findings.retain(|finding| finding.facts.severity > Severity::Info);
    findings.sort_by_key(|finding| Reverse((finding.facts.severity, finding.facts.count)));

    let mut told = FxHashSet::default();
    let recent = core.recent_actions.iter().rev();
    let actions = recent
        .take_while(|action| now - action.at < ACTIONS_ARE_TOLD_FOR)
        .filter(|action| told.insert((&action.finding, action.result)));

    let mut counts = rustc_hash::FxHashMap::default();
    let mut has_room = |workload: WorkloadId| {
        let count = counts.entry(workload).or_insert(0);
        *count += 1;
        *count <= MAX_OF_A_WORKLOAD
    };
    let actions = actions.filter(|action| has_room(action.workload));
    let mut all: Vec<_> = actions.filter_map(|action| of_action(core, action)).collect();
    let findings = findings.into_iter().filter(|finding| has_room(finding.workload));
    let room = MAX_NOTICES.saturating_sub(all.len());
    all.splice(..0, findings.filter_map(|finding| of_finding(core, finding)).take(room));
    all
}

fn of_finding(core: &Core, Finding { facts, workload, .. }: &Finding) -> Option<Notice> {
    let address = address_of(core, *workload)?;
    let doublings = (facts.count as u64 + u64::from(facts.repeats)).max(1).ilog2();
    Some(Notice {
        key: facts.id.clone(),
        rank: (facts.severity as u64) << 8 | u64::from(doublings),
        is_open: !facts.is_incident(),
        reason: facts.kind().label().split('-').map(capitalized).collect(),
        message: message(&facts.summary(), Some(facts), &facts.id),
        ..address
    })
}

fn of_action(core: &Core, action: &RecentAction) -> Option<Notice> {
    let address = address_of(core, action.workload)?;
    let RecentAction { finding: id, result, by, outcome, .. } = action;
    let reason = match (result, action.kind) {
        (ActionResult::DryRun, _) => "WouldTerminate",
        (ActionResult::Done, ActionKind::Terminate) => "Terminated",
        (ActionResult::Done, ActionKind::Collect) => "Collected",
        _ => "CleanUpFailed",
    };
    let mut findings = core.tracker.open().chain(core.tracker.resolved());
    let facts = findings.find(|one| one.facts.id == *id).map(|one| &one.facts);
    let cause =
        facts.map(|facts| format!(" It had found: {}", facts.summary())).unwrap_or_default();
    Some(Notice {
        key: format!("{id}-{result}"),
        rank: action.at.0,
        reason: reason.into(),
        message: message(&format!("reaper, by {by}: {outcome}.{cause}"), facts, id),
        ..address
    })
}

fn address_of(core: &Core, workload: WorkloadId) -> Option<Notice> {
    let workload = core.model.workloads.get(workload)?;
    let pod = workload.pod_record.as_ref()?;
    Some(Notice {
        namespace: pod.namespace.clone(),
        pod: pod.name.clone(),
        pod_uid: pod.uid.clone(),
        container: workload
            .container()
            .filter(|name| pod.images.contains_key(*name))
            .map(Into::into),
        ..Notice::default()
    })
}

/// If it is too long, the account gives way before the fix does.
fn message(account: &str, facts: Option<&Facts>, id: &str) -> String {
    let at_fault = facts.and_then(|facts| facts.at_fault.as_ref());
    let at_fault = at_fault.map(|one| format!(" At fault: {}.", one.name)).unwrap_or_default();
    let fix = facts.map(|facts| format!(" Fix: {}.", facts.fix())).unwrap_or_default();
    let ending = format!("{} ({id})", cut(&(at_fault + &fix), MAX_MESSAGE_BYTES * 2 / 3));
    cut(account, MAX_MESSAGE_BYTES - ending.len()) + &ending
}

fn cut(text: &str, most: usize) -> String {
    if text.len() <= most {
        return text.into();
    }
    format!("{}...", &text[..text.floor_char_boundary(most - 3)])
}

fn capitalized(word: &str) -> String {
    word[..1].to_ascii_uppercase() + &word[1..]
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_long_account_is_cut_to_fit_an_event() {
        let message = super::message(&"é".repeat(2000), None, "f-0123456789");
        assert!(message.len() <= 1024 && message.ends_with("é... (f-0123456789)"));
    }
}
