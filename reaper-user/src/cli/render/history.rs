//! Past findings and actions.

use reaper_core::report::{Downtime, Finding, History};
use reaper_core::text::{counted, printable};
use reaper_core::time::date_and_time;

use super::{Color, Page};

const MAX_SOURCES: usize = 2;
const MAX_GAPS: usize = 5;

impl Page {
    /// The latest comes last, where a terminal leaves it in view.
    pub fn history(&mut self, history: &History, target: Option<&str>) {
        let (mut findings, mut actions) =
            (history.findings.iter().rev().peekable(), history.actions.iter().rev().peekable());
        loop {
            let next_action = actions.peek().map(|action| &action.time);
            let is_earlier =
                |one: &&Finding| next_action.is_none_or(|time| one.since.as_ref() <= Some(time));
            if let Some(finding) = findings.next_if(is_earlier) {
                self.past_finding(finding, MAX_SOURCES);
            } else if let Some(action) = actions.next() {
                self.past_action(action);
            } else {
                break;
            }
            self.line("");
        }
        let of = target
            .map(|target| format!(" of {}", printable(target.as_bytes())))
            .unwrap_or_default();
        let totals = match (history.findings.len(), history.actions.len()) {
            (0, 0) => "no finding and no action.".into(),
            (findings, actions) => format!(
                "{} and {}. `reaper explain ID` tells more of one.",
                counted(findings, "finding"),
                counted(actions, "action")
            ),
        };
        self.paragraph(0, &format!("The history{of} has {totals}"));
        self.fields("not watched", history.gaps.iter().map(Downtime::to_string), MAX_GAPS);
        history.notes.iter().for_each(|note| self.paragraph(0, note));
    }

    /// As it last was. Its summary is in the present tense, so it is given as a quotation.
    pub(super) fn past_finding(&mut self, finding: &Finding, most_sources: usize) {
        let (color, state) = match (&finding.resolved, &finding.last_seen) {
            (Some(_), _) => (Color::Green, "RESOLVED"),
            (None, Some(_)) => (Color::Yellow, "PAST"),
            (None, None) => (finding.severity.into(), "OPEN"),
        };
        let headline = format!("{}, {}", finding.kind, counted(finding.count, "process"));
        self.heading(color, state, finding, &headline);
        if let Some(since) = &finding.since {
            self.field("opened", format!("{}, {}", date_and_time(since), finding.evidence));
        }
        self.field("reaper said", format!("{}: {}", finding.severity, finding.summary));
        self.sources(finding, most_sources);
        self.field("fix", &finding.fix);
        if let Some(resolution) = &finding.resolved {
            self.field(
                "resolved",
                format!("{}: {}", date_and_time(&resolution.time), resolution.summary),
            );
        }
        if let Some(time) = &finding.last_seen {
            self.field(
                "last recorded",
                format!("{}. No daemon has seen it end.", date_and_time(time)),
            );
        }
    }
}
