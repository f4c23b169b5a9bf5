//! Past findings, actions and deaths.

use reaper_core::report::{Action, Downtime, Finding, History, KeptDeath};
use reaper_core::text::{counted, printable};
use reaper_core::time::date_and_time;

use super::{Color, Page};

const MAX_SOURCES: usize = 2;
const MAX_GAPS: usize = 5;

enum Item<'a> {
    Finding(&'a Finding),
    Action(&'a Action),
    Death(&'a KeptDeath),
}

impl Page {
    /// The latest comes last, where a terminal leaves it in view.
    pub fn history(&mut self, history: &History, target: Option<&str>) {
        let findings =
            history.findings.iter().rev().map(|one| (one.since.as_ref(), Item::Finding(one)));
        let actions = history.actions.iter().rev().map(|one| (Some(&one.time), Item::Action(one)));
        let deaths = history.deaths.iter().rev().map(|one| (Some(&one.time), Item::Death(one)));
        let mut items: Vec<_> = findings.chain(actions).chain(deaths).collect();
        items.sort_by_key(|&(time, _)| time);
        for (_, item) in items {
            match item {
                Item::Finding(finding) => self.past_finding(finding, MAX_SOURCES),
                Item::Action(action) => self.past_action(action),
                Item::Death(death) => self.death(death),
            }
            self.line("");
        }
        let of = target
            .map(|target| format!(" of {}", printable(target.as_bytes())))
            .unwrap_or_default();
        let deaths = history.deaths.iter().fold(0, |sum, one| one.count.saturating_add(sum));
        let totals = match (history.findings.len(), history.actions.len(), deaths as usize) {
            (0, 0, 0) => "no finding and no action, and no death.".into(),
            (findings, actions, deaths) => format!(
                "{} and {}, and {}. `reaper explain` tells more of one, by its id or its name.",
                counted(findings, "finding"),
                counted(actions, "action"),
                counted(deaths, "death")
            ),
        };
        self.paragraph(0, &format!("The history{of} has {totals}"));
        self.fields("not watched", history.gaps.iter().map(Downtime::to_string), MAX_GAPS);
        history.notes.iter().for_each(|note| self.paragraph(0, note));
    }

    /// As it last was. Its summary is in the present tense, so it is given as a quotation.
    pub(super) fn past_finding(&mut self, finding: &Finding, most_sources: usize) {
        if finding.is_incident() {
            return self.incident(finding);
        }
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
