//! Findings, workloads and orphans.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Color, Page};
use reaper_core::duration::brief;
use reaper_core::lineage::Cause;
use reaper_core::report::{
    Daemon, Evidence, Finding, Origin, Orphan, Reason, RecentReparents, Severity, Status, Use,
    Workload, describe_enforcement,
};
use reaper_core::text::{counted, size};
use reaper_core::time::date_and_time;
use textwrap::core::display_width;

const MAX_ORIGINS: usize = 5;
const MAX_RESOLVED: usize = 5;

impl Page {
    pub fn status(&mut self, status: &Status) {
        let shown = if status.orphans.is_some() { usize::MAX } else { MAX_RESOLVED };
        let mut resolved: Vec<_> = status.resolved.iter().collect();
        resolved.sort_by_key(|one| !(one.is_incident() && one.severity > Severity::Info));
        resolved.truncate(shown);
        let open: Vec<_> = status.findings.iter().collect();
        self.findings(&open, &resolved);
        for reparents in status.recent_reparents.iter().take(shown) {
            self.reparents(reparents, &open);
        }
        if status.recent_reparents.len() > shown {
            let more = counted(status.recent_reparents.len() - shown, "more workload");
            self.paragraph(0, &format!("--all has the reparents of {more}."));
        }
        if let Some(orphans) = &status.orphans {
            self.workloads(&status.workloads);
            self.orphans(orphans);
        }
        self.paragraph(0, &totals(status));
        status.daemon.iter().for_each(|daemon| self.daemon(daemon));
        status.notes.iter().for_each(|note| self.paragraph(0, note));
    }

    fn daemon(&mut self, daemon: &Daemon) {
        self.paragraph(
            0,
            &format!("The daemon's {}.", describe_enforcement(daemon.mode, daemon.rules)),
        );
        if let Some(error) = &daemon.reload_error {
            let warning = self.colored(Color::Yellow, "Its last reload failed");
            self.paragraph(0, &format!("{warning}, so an older configuration applies: {error}"));
        }
    }

    pub fn reloaded(&mut self, daemon: &Daemon) {
        self.line(format!("Reloaded: {}.", describe_enforcement(daemon.mode, daemon.rules)));
    }

    /// PID pressure is told together with the finding that causes it.
    pub fn findings(&mut self, open: &[&Finding], resolved: &[&Finding]) {
        let causes =
            |cause: &Finding, effect: &Finding| effect.caused_by.as_ref() == Some(&cause.id);
        let told =
            open.iter().copied().filter(|finding| !open.iter().any(|one| causes(one, finding)));
        let likeness = |one: &Finding| {
            let user = session_user(&one.workload)?.to_owned();
            Some((user, one.kind, one.severity, one.origins.first().map(|it| it.lineage.clone())))
        };
        for alike in grouped(told, |one| likeness(one)) {
            let (finding, others) = (alike[0], &alike[1..]);
            let pressure = open.iter().copied().find(|one| alike.iter().any(|it| causes(it, one)));
            self.finding(finding, pressure);
            let others = others.iter().map(|one| {
                format!("{}: {}, {}", one.workload, counted(one.count, "process"), one.id)
            });
            self.fields("the same in", others, MAX_ORIGINS);
            self.line("");
        }
        for finding in resolved {
            self.resolved(finding);
            self.line("");
        }
    }

    /// `pressure` is the `pid-pressure` finding that this one causes, which then leads.
    pub fn finding(&mut self, finding: &Finding, pressure: Option<&Finding>) {
        if finding.resolved.is_some() || finding.last_seen.is_some() {
            self.past_finding(finding, MAX_ORIGINS);
            return self.fields("history", finding.history.iter().cloned(), usize::MAX);
        }
        let lead = pressure.unwrap_or(finding);
        self.heading(
            finding.severity.into(),
            &finding.severity.label().to_uppercase(),
            finding,
            &lead.headline,
        );
        self.paragraph(2, &lead.summary);
        if pressure.is_some() && finding.memory_bytes.is_some() {
            self.paragraph(2, &finding.summary);
        }
        for detail in finding.details.iter().chain(pressure.into_iter().flat_map(|it| &it.details))
        {
            self.field(&detail.label, &detail.text);
        }
        self.usage(finding.usage, finding.use_seen.as_deref());
        self.sources(finding, MAX_ORIGINS);
        let kinds = pressure.map_or(finding.kind.to_string(), |pressure| {
            format!("{} and {}", finding.kind, pressure.kind)
        });
        let since = finding.since.as_ref().map(|since| format!(", since {}", date_and_time(since)));
        let doubt = if finding.evidence == Evidence::Guessed { "only " } else { "" };
        self.field(
            "finding",
            format!("{kinds}, {doubt}{}{}", finding.evidence, since.unwrap_or_default()),
        );
        self.advice(finding);
        let past =
            finding.history.iter().filter(|&line| Some(line) != finding.enforcement.as_ref());
        self.fields("history", past.rev().cloned().collect::<Vec<_>>().into_iter(), 3);
        finding.enforcement.iter().for_each(|outlook| self.field("rules", outlook));
        finding.now.iter().for_each(|command| self.field("now", command));
    }

    pub(super) fn usage(&mut self, usage: Option<Use>, seen: Option<&str>) {
        if let Some((usage, seen)) = usage.zip(seen) {
            self.field("use", format!("{usage}: {seen}"));
        }
    }

    pub(super) fn sources(&mut self, finding: &Finding, most: usize) {
        let origins = finding.origins.iter().map(|one| source(finding, one));
        self.fields("source", origins, most);
    }

    pub(super) fn heading(&mut self, color: Color, rank: &str, finding: &Finding, headline: &str) {
        self.titled(color, rank, &finding.workload, headline, &finding.id);
    }

    pub(super) fn titled(
        &mut self,
        color: Color,
        rank: &str,
        workload: &str,
        headline: &str,
        id: &str,
    ) {
        let length = 10 + display_width(workload) + 3 + display_width(headline) + 4 + id.len();
        let gap =
            if self.width.is_some_and(|width| length > width) { "\n          " } else { "   " };
        let (rank, workload) =
            (self.colored(color, format!("{rank:9}")), self.colored(Color::Bold, workload));
        let id = if id.is_empty() {
            String::new()
        } else {
            format!("    {}", self.colored(Color::Dim, id))
        };
        self.line(format!("{rank} {workload}{gap}{headline}{id}"));
    }

    /// It is over, and its cause is not.
    pub(super) fn incident(&mut self, finding: &Finding) {
        self.heading(finding.severity.into(), "HAPPENED", finding, &finding.headline);
        self.paragraph(2, &finding.summary);
        finding.details.iter().for_each(|detail| self.field(&detail.label, &detail.text));
        self.sources(finding, MAX_ORIGINS);
        let time = finding.resolved.as_ref().map_or("", |resolution| &resolution.time);
        let Finding { kind, severity, evidence, .. } = finding;
        self.field(
            "finding",
            format!("{kind}, {severity}, {evidence}, at {}", date_and_time(time)),
        );
        self.advice(finding);
    }

    fn advice(&mut self, finding: &Finding) {
        let is_news =
            |user: &&String| *user != "root" && finding.workload.split('/').next() != Some(user);
        finding.user.iter().filter(is_news).for_each(|user| self.field("user", user));
        finding.owner.iter().for_each(|owner| self.field("owner", owner.to_string()));
        finding.at_fault.iter().for_each(|process| self.field("at fault", process.to_string()));
        self.field("fix", &finding.fix);
        finding.will_not_help.iter().for_each(|text| self.field("will not help", text));
    }

    fn resolved(&mut self, finding: &Finding) {
        if finding.is_incident() {
            return self.incident(finding);
        }
        let Some(resolution) = &finding.resolved else { return };
        self.heading(
            Color::Green,
            "RESOLVED",
            finding,
            &format!("{}, {}", finding.kind, counted(finding.count, "process")),
        );
        self.paragraph(
            2,
            &format!("At {}: {}", date_and_time(&resolution.time), resolution.summary),
        );
        if matches!(resolution.reason, Reason::Cleaned | Reason::Restarted) {
            self.field("fix", &finding.fix);
        }
    }

    fn workloads(&mut self, workloads: &[Workload]) {
        let width =
            workloads.iter().map(|workload| workload.tasks.to_string().len()).fold(11, usize::max);
        let heading = format!("PROCESSES  ZOMBIES  ORPHANS  {:>width$}  WORKLOAD", "TASKS");
        self.line(self.colored(Color::Bold, heading));
        for alike in grouped(workloads.iter(), |one| session_user(&one.name).map(String::from)) {
            let sum = |figure: fn(&Workload) -> usize| {
                alike.iter().map(|&one| figure(one)).sum::<usize>()
            };
            let (processes, zombies, orphans) =
                (sum(|it| it.processes), sum(|it| it.zombies), sum(|it| it.orphans));
            // Sessions share their user's limit.
            let (used, name) = (alike[0].tasks.to_string(), &alike[0].name);
            let name = match session_user(name) {
                Some(user) if alike.len() > 1 => format!("{user} ({} sessions)", alike.len()),
                _ => name.clone(),
            };
            self.line(format!("{processes:9}  {zombies:7}  {orphans:7}  {used:>width$}  {name}"));
        }
        self.line("");
    }

    fn orphans(&mut self, orphans: &[Orphan]) {
        if orphans.is_empty() {
            return;
        }
        self.line(
            self.colored(Color::Bold, "    PID  ORPHANED  TREE     MEMORY  USE      LIVE ORPHAN"),
        );
        for Orphan { process, workload, origin, orphaned_seconds, memory_bytes, usage, .. } in
            orphans
        {
            let age = orphaned_seconds
                .map_or("unknown".into(), |seconds| brief(Duration::from_secs(seconds)));
            let memory = memory_bytes.map_or("unknown".into(), size);
            let (pid, usage) = (process.pid, usage.unwrap_or(Use::Unknown));
            self.push(&format!("{pid:7}  {age:>8}  {:4}  {memory:>9}  {usage:7}  ", origin.count));
            self.flow(
                45,
                &format!("{}, {}, in {workload}", origin.lineage.join(" > "), origin.describe()),
            );
        }
        self.line("");
    }
}

/// `alice`, of `alice/session-66.scope`.
fn session_user(label: &str) -> Option<&str> {
    let (user, unit) = label.split_once('/')?;
    (!user.is_empty() && unit.starts_with("session-") && unit.ends_with(".scope")).then_some(user)
}

/// In the order of each group's first. One with no likeness stays alone.
fn grouped<T, L: Ord>(
    items: impl Iterator<Item = T>,
    likeness: impl Fn(&T) -> Option<L>,
) -> Vec<Vec<T>> {
    let (mut groups, mut places) = (Vec::<Vec<T>>::new(), BTreeMap::new());
    for item in items {
        let next = groups.len();
        match likeness(&item).map_or(next, |likeness| *places.entry(likeness).or_insert(next)) {
            place if place < next => groups[place].push(item),
            _ => groups.push(vec![item]),
        }
    }
    groups
}

pub(super) fn source(finding: &Finding, origin: &Origin) -> String {
    let lineage = origin.lineage.join(" > ");
    match origin.cause {
        _ if !finding.is_incident() => {
            format!("{lineage}   {}, {}", origin.count, origin.describe())
        }
        None | Some(Cause::Unknown) => lineage,
        Some(_) => format!("{lineage}   {}", origin.describe()),
    }
}

pub fn totals(status: &Status) -> String {
    let total = |figure: fn(&Workload) -> usize, noun| {
        counted(status.workloads.iter().map(figure).sum(), noun)
    };
    let incidents = status.resolved.iter().filter(|finding| finding.is_incident()).count();
    let verdict = match status.findings.len() {
        0 if incidents > 0 => "No open findings".into(),
        0 if status.is_incomplete
            || status.recent_reparents.iter().any(RecentReparents::has_fix) =>
        {
            "No findings".into()
        }
        0 => "No leaks".into(),
        count => counted(count, "finding"),
    };
    format!(
        "{verdict} in {}: {}, {}, {}.",
        counted(status.workloads.len(), "workload"),
        total(|workload| workload.processes, "process"),
        total(|workload| workload.zombies, "zombie"),
        total(|workload| workload.orphans, "live orphan"),
    )
}
