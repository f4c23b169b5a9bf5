//! Holds what the daemon said of a set-up against the truth.

use std::collections::BTreeSet;

use super::setup::{Leak, Setup};
use super::sightings::{Claim, Severity, Sightings};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grade {
    Silent,
    Info,
    /// A warning, an alert or a would-be signal, on a healthy set-up.
    Wrong,
    Found,
    Missed,
    Broken,
}

pub struct Verdict<'a> {
    pub setup: &'a Setup,
    pub grade: Grade,
    pub has_alert: bool,
    /// The same from run to run: no PID, count or time.
    pub words: String,
}

impl<'a> Verdict<'a> {
    pub fn new(setup: &'a Setup, seen: &Sightings, why_broken: Option<String>) -> Self {
        let (grade, words) = match (why_broken, &setup.leak) {
            (Some(why), _) => (Grade::Broken, format!("BROKEN: {why}")),
            (None, Some(leak)) => of_leak(leak, seen),
            (None, None) => of_healthy(seen),
        };
        Self { setup, grade, has_alert: !seen.alerts.is_empty(), words }
    }
}

fn of_healthy(seen: &Sightings) -> (Grade, String) {
    let worst = seen.claims().map(|claim| claim.severity).max();
    let claims = seen.claims().filter(|claim| Some(claim.severity) == worst);
    let said = listed(claims.map(|claim| format!("{} {}", claim.severity.label(), claim.kind)));
    match (worst, seen.signalled_by()) {
        _ if !seen.alerts.is_empty() => {
            (Grade::Wrong, format!("WRONG: {said}; {} fired", listed(seen.alerts.iter().cloned())))
        }
        (None, None) => (Grade::Silent, "silent".into()),
        (Some(Severity::Info), None) => (Grade::Info, said),
        (_, None) => (Grade::Wrong, format!("WRONG: {said}")),
        (_, Some(rule)) => (Grade::Wrong, format!("WRONG: {said}; {rule} would signal it")),
    }
}

fn of_leak(leak: &Leak, seen: &Sightings) -> (Grade, String) {
    let fits = |claim: &Claim| {
        claim.kind == leak.kind
            && claim.severity >= leak.severity
            && leak.at_fault.contains(&claim.at_fault)
    };
    let missed = |why: String| (Grade::Missed, format!("MISSED: {why}"));
    if !seen.claims().any(fits) {
        let tell = |it: &Claim| format!("{} {} on {}", it.severity.label(), it.kind, it.at_fault);
        return missed(format!("got {}", listed(seen.claims().map(tell))));
    }
    match (leak.ended, seen.signalled_by()) {
        (Some(true), None) => missed("no rule would end it".into()),
        (Some(false), Some(rule)) => missed(format!("{rule} would signal what must be spared")),
        (Some(true), _) => (Grade::Found, format!("found: {}, and ended", leak.kind)),
        (Some(false), _) => (Grade::Found, format!("found: {}, and spared", leak.kind)),
        (None, _) => (Grade::Found, format!("found: {}", leak.kind)),
    }
}

fn listed(items: impl Iterator<Item = String>) -> String {
    let items = Vec::from_iter(BTreeSet::from_iter(items));
    if items.is_empty() { "no finding".into() } else { items.join(", ") }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn seen(findings: &[(&str, &str, &str)], rules: &[&str]) -> Sightings {
        let mut seen = Sightings::default();
        for (severity, kind, name) in findings {
            let finding = json!({"severity": severity, "kind": kind, "at_fault": {"name": name}});
            seen.note_finding(&finding).unwrap();
        }
        rules.iter().for_each(|rule| seen.note_action(json!({"by": rule})));
        seen
    }

    #[test]
    fn the_worst_that_was_ever_said_counts() {
        let (info, warning) = (("info", "abandoned", "a"), ("warning", "abandoned", "a"));
        assert_eq!(of_healthy(&seen(&[], &[])).0, Grade::Silent);
        assert_eq!(of_healthy(&seen(&[info], &[])).0, Grade::Info);
        let mut alerted = seen(&[], &[]);
        alerted.alerts.insert("ReaperReparentRateHigh".into());
        assert_eq!(of_healthy(&alerted).0, Grade::Wrong);
        assert_eq!(of_healthy(&seen(&[warning, info], &[])).1, "WRONG: warning abandoned");
        assert_eq!(
            of_healthy(&seen(&[info], &["rule 7"])).1,
            "WRONG: info abandoned; a naming rule would signal it"
        );
    }

    #[test]
    fn a_leak_needs_its_kind_severity_fault_and_fate() {
        let grade = |ended, finding, rules: &[&str]| {
            let (kind, at_fault) = ("abandoned".into(), vec!["a".into()]);
            let leak = Leak { kind, severity: Severity::Warning, at_fault, ended };
            of_leak(&leak, &seen(&[finding], rules)).0
        };
        let right = ("critical", "abandoned", "a");
        assert_eq!(grade(None, right, &[]), Grade::Found);
        assert_eq!(grade(Some(true), right, &["rule 2"]), Grade::Found);
        assert_eq!(grade(Some(true), right, &[]), Grade::Missed);
        assert_eq!(grade(Some(false), right, &["rule 1"]), Grade::Missed);
        assert_eq!(grade(None, ("info", "abandoned", "a"), &[]), Grade::Missed);
        assert_eq!(grade(None, ("warning", "multiplying", "a"), &[]), Grade::Missed);
        assert_eq!(grade(None, ("warning", "abandoned", "b"), &[]), Grade::Missed);
    }
}
