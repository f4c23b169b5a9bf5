//! Recent reparents.

use std::time::Duration;

use reaper_core::duration::brief;
use reaper_core::report::{Finding, RecentReparents, ReparentSource};
use reaper_core::text::counted;

use super::{Color, Page};

impl Page {
    /// What one of the `findings` says already is not said again.
    pub fn reparents(&mut self, reparents: &RecentReparents, findings: &[&Finding]) {
        let RecentReparents { workload, workloads, per_minute, lasting, sources, .. } = reparents;
        let [span, grace] = [reparents.seconds, reparents.grace_seconds]
            .map(|seconds| brief(Duration::from_secs(seconds)));
        let count = counted(reparents.count as usize, "process");
        let color = if reparents.has_fix() { Color::Yellow } else { Color::Bold };
        self.titled(color, "REPARENTS", workload, &format!("{per_minute} a minute"), "");
        let spread =
            if *workloads > 1 { format!(", in {workloads} workloads") } else { String::new() };
        let outcome = match lasting {
            0 => format!("None that matters has lasted {grace}."),
            1 => format!("1 was still there {grace} later."),
            _ => format!("{lasting} were still there {grace} later."),
        };
        self.paragraph(2, &format!("{count} lost a parent in the last {span}{spread}. {outcome}"));
        let is_told = |source: &ReparentSource| {
            let mut own = findings
                .iter()
                .filter(|finding| finding.cgroup == reparents.cgroup || *workloads > 1);
            own.any(|finding| {
                finding.origins.iter().any(|origin| origin.lineage == source.origin.lineage)
            })
        };
        let untold = sources.iter().filter(|source| !is_told(source)).map(describe);
        self.fields("source", untold.collect::<Vec<_>>().into_iter(), usize::MAX);
        let worst = sources
            .iter()
            .find_map(|source| Some((source, source.at_fault.as_ref()?, source.fix.as_ref()?)));
        if let Some((source, at_fault, fix)) = worst
            && !is_told(source)
        {
            self.field("at fault", at_fault.to_string());
            self.field("fix", fix);
        }
        self.line("");
    }
}

fn describe(ReparentSource { origin, lasting, .. }: &ReparentSource) -> String {
    let lasted = if *lasting > 0 { format!(" ({lasting} lasted)") } else { String::new() };
    format!("{}   {}{lasted}, {}", origin.lineage.join(" > "), origin.count, origin.describe())
}
