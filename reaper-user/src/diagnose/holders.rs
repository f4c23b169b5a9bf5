//! What holds a workload's PIDs: a leak, one process's threads, or plain live processes.

use std::collections::BTreeMap;

use super::finding::{Subject, agree};
use super::{Case, Finding, OrphanTree, Sight, leaks, origins};
use crate::lineage::Process;
use crate::report::{Evidence, Kind, Origin, ProcessRef};
use crate::text::counted;
use crate::workload::limits::Limit;
use crate::workload::names::Runtime;

/// One stray zombie is not why a thousand threads do not fit.
pub(super) fn explains(leak: &Finding, all_tasks: u64, is_growing: bool) -> bool {
    leak.leaks.tasks() * 5 >= all_tasks.max(1) || (is_growing && leak.leaks.all().count() >= 3)
}

/// A `pid-pressure` finding, yet without its severity and headline. `None` if it is ignored.
pub(super) fn finding(case: Case<'_>, limit: &Limit, leak: Option<&Finding>) -> Option<Finding> {
    let evidence =
        if case.scene.sight == Sight::History { Evidence::Witnessed } else { Evidence::Proven };
    let mut finding = Finding::new(case, Kind::PidPressure, Subject::Workload, evidence);
    let (holders, tasks, count) = match leak {
        Some(leak) => of_leak(&mut finding, leak),
        None => of_live_processes(case, &mut finding, limit),
    };
    let place = match &limit.cgroup {
        Some(cgroup) if *cgroup == case.workload.cgroup => String::new(),
        Some(cgroup) => format!(", set on {cgroup}"),
        None => ", the host's".into(),
    };
    finding.report.summary = format!(
        "{holders} {} {:.0}% of {} ({}{place}).",
        agree(count, "holds", "hold"),
        limit.share(tasks) * 100.0,
        limit.name,
        limit.max
    );
    let culprit = finding.report.culprit.as_ref().map_or("", |culprit| &culprit.name);
    (!case.ignores_pressure_from(culprit)).then_some(finding)
}

fn of_leak(finding: &mut Finding, leak: &Finding) -> (String, u64, usize) {
    let (report, cause) = (&mut finding.report, &leak.report);
    (report.count, report.pids) = (cause.count, cause.pids.clone());
    (report.culprit, report.origins) = (cause.culprit.clone(), cause.origins.clone());
    (report.fix, report.now) = (cause.fix.clone(), cause.now.clone());
    report.caused_by = Some(cause.id.clone());
    report.will_not_help = Some("a higher limit, which only buys time".into());
    let noun = if leak.zombies.is_empty() { "orphaned live process" } else { "zombie" };
    let young = leak.leaks.young.len();
    let holders = match young {
        0 => counted(cause.count, noun),
        _ => format!("{}, and {young} too new to count,", counted(cause.count, noun)),
    };
    (holders, leak.leaks.tasks(), cause.count + young)
}

fn of_live_processes(case: Case<'_>, finding: &mut Finding, limit: &Limit) -> (String, u64, usize) {
    let table = case.scene.table;
    let mut live: Vec<_> = case.processes(&case.tally.live).collect();
    live.sort_unstable_by_key(|process| process.key);
    let raise = match case.workload.runtime() {
        _ if limit.cgroup.is_none() => format!("kernel.{}", limit.name),
        Some(Runtime::Kubernetes) => "the kubelet's podPidsLimit".into(),
        Some(Runtime::Docker | Runtime::Podman) => "--pids-limit".into(),
        None if case.workload.unit.is_some() => "TasksMax=".into(),
        None => "pids.max".into(),
    };
    let (threads, zombies) = (case.tally.threads, case.tally.zombies.len());
    if zombies as u64 > threads {
        finding.set_processes(case.processes(&case.tally.zombies));
        let parent =
            case.processes(&case.tally.zombies).last().and_then(|zombie| table.parent_of(zombie));
        finding.report.culprit = parent.map(Into::into);
        finding.report.fix = "have their parent or adopter collect them sooner".into();
        return (counted(zombies, "zombie"), zombies as u64, zombies);
    }
    let trees = case.scene.trees(&case.tally.orphans);
    let orphaned =
        trees.iter().filter_map(|tree| leaks::of_tree(case, tree)).map(|(_, tasks)| tasks).sum();
    // One tree is more likely a daemon that is the workload.
    if trees.len() >= leaks::ENOUGH_STRAYS && orphaned * 2 >= threads {
        return of_orphans(case, finding, &trees, orphaned);
    }
    finding.report.will_not_help = Some("an init or a clean-up: these are not zombies".into());
    let busiest = live.iter().copied().max_by_key(|process| process.threads());
    if let Some(busiest) = busiest
        .filter(|busiest| busiest.threads() > 1 && u64::from(busiest.threads()) * 2 >= threads)
    {
        finding.set_processes([busiest].into_iter());
        finding.report.culprit = Some(busiest.into());
        finding.report.origins = origins::group(case, [(busiest, 1)].into_iter());
        finding.report.fix =
            format!("bound the threads of {}, or raise {raise} if it needs them", busiest.name());
        let holders = format!("{} threads of {}", busiest.threads(), ProcessRef::from(busiest));
        return (holders, busiest.threads().into(), busiest.threads() as usize);
    }
    let mut children: BTreeMap<_, usize> = BTreeMap::new();
    for process in &live {
        *children.entry(process.parent).or_default() += 1;
    }
    let parent =
        children.into_iter().max_by_key(|&(_, count)| count).and_then(|(key, _)| table.get(key));
    finding.set_processes(live.iter().copied());
    finding.report.culprit = parent.map(Into::into);
    finding.report.origins = origins::group(case, live.iter().map(|&process| (process, 1)));
    let name = parent.map_or("the workload", Process::name);
    finding.report.fix =
        format!("bound how many processes {name} runs at once, or raise {raise} if it needs them");
    (counted(live.len(), "live process"), threads, live.len())
}

/// Their adopter is their parent now, but it is not who starts them.
fn of_orphans(
    case: Case<'_>,
    finding: &mut Finding,
    trees: &[OrphanTree],
    tasks: u64,
) -> (String, u64, usize) {
    finding.set_processes(trees.iter().flat_map(|tree| case.processes(&tree.members)));
    let roots = trees
        .iter()
        .filter_map(|tree| Some((case.scene.table.get(tree.root)?, tree.members.len())));
    let report = &mut finding.report;
    report.origins = origins::group(case, roots);
    let name = report.origins.first().map_or("them", Origin::name);
    report.fix = format!("have whatever starts {name} end it, or give it an idle timeout");
    report.will_not_help = Some("an init (it collects only the dead), a higher limit".into());
    (counted(report.count, "orphaned live process"), tasks, report.count)
}

/// `2.1 tasks a second`, `40 tasks an hour`.
pub(super) fn rate(per_second: f64) -> String {
    let units = [(1.0, "a second"), (60.0, "a minute"), (3600.0, "an hour"), (86_400.0, "a day")];
    let (seconds, unit) =
        units.into_iter().find(|(seconds, _)| per_second * seconds >= 1.0).unwrap_or(units[3]);
    let tasks = per_second * seconds;
    format!("{tasks:.*} tasks {unit}", usize::from(tasks < 10.0))
}
