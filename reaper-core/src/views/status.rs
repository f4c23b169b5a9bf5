//! `reaper status`

use std::cmp::Reverse;

use anyhow::{Result, ensure};
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::{Within, reparents};
use crate::diagnose::{Coverage, Finding, Model, Tally, grace_starts_at, origin_of, orphaned_at};
use crate::duration::brief;
use crate::history::Query;
use crate::report::{self, AnsweredBy, Daemon, Evidence, Orphan, SCHEMA, Severity, Status, Tasks};
use crate::text::{counted, printable};
use crate::workload::{Workload, ambiguity};
use crate::{Core, overflow_log};

const MAX_WORKLOADS_NOTED: usize = 20;

/// Which workloads a person has asked about. Every part that is given must match.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Selection {
    pub target: Option<String>,
    pub namespace: Option<String>,
    /// The client has a target, and picks its workloads out of the answer.
    #[serde(default)]
    pub is_narrowed_later: bool,
}

impl Selection {
    /// A resolved finding can outlast its workload.
    fn selects(
        &self,
        cgroup: &str,
        label: &str,
        workload: Option<&Workload>,
        user: Option<&str>,
    ) -> bool {
        let query = Query { target: self.target.clone(), ..Query::default() };
        let namespace = match workload {
            Some(workload) => workload.namespace(),
            None => label.split_once('/').map(|(namespace, _)| namespace),
        };
        let is_users = user.is_some() && user == self.target.as_deref();
        (is_users || query.selects(cgroup, label, workload, &[]))
            && self.namespace.as_deref().is_none_or(|wanted| Some(wanted) == namespace)
    }
}

/// Fails for a target that names nothing, which must not pass for one with no leaks.
pub fn status_of(
    core: &Core,
    within: Within<'_>,
    selection: &Selection,
    with_orphans: bool,
) -> Result<Status> {
    let mut status = selected_status(core, within, selection, with_orphans);
    if let Some(target) = &selection.target {
        ensure!(
            !(status.workloads.is_empty()
                && status.findings.is_empty()
                && status.resolved.is_empty()
                && status.recent_reparents.is_empty()),
            "no running pod, owner, container, unit, slice, user or cgroup is called {}; `reaper status --all` lists the workloads, and `reaper history` has those that have ended",
            printable(target.as_bytes())
        );
        let labels = status.workloads.iter().map(|workload| workload.name.clone());
        status
            .notes
            .extend(ambiguity(target, labels).map(|choices| format!("{choices}. All are shown.")));
    }
    Ok(status)
}

pub fn status(core: &Core, within: Within<'_>, with_orphans: bool) -> Status {
    selected_status(core, within, &Selection::default(), with_orphans)
}

fn selected_status(
    core: &Core,
    within: Within<'_>,
    selection: &Selection,
    with_orphans: bool,
) -> Status {
    let model = &core.model;
    let workloads = model.workloads.iter().filter(|one| {
        within.includes(&one.cgroup)
            && selection.selects(&one.cgroup, &one.label(), Some(one), None)
    });
    let mut recent_reparents = reparents::of(core, workloads.clone());
    let has_target = selection.target.is_some() || selection.is_narrowed_later;
    recent_reparents.retain(|reparents| has_target || reparents.lasting > 0);
    let mut workloads: Vec<_> =
        workloads.filter_map(|one| Some((one, model.census.of(one.id)?))).collect();
    workloads.sort_by_key(|(workload, _)| &workload.cgroup);
    let is_shown = |finding: &&Finding| {
        let (facts, workload) = (&finding.facts, model.workloads.get(finding.workload));
        within.includes(&facts.cgroup)
            && selection.selects(&facts.cgroup, &facts.workload, workload, facts.user.as_deref())
    };
    // A victim must learn who holds the limit.
    let threatens_them = |Finding { facts, .. }: &Finding| {
        facts.shared_limit().is_some_and(|pressure| {
            let limit = pressure.limit.key();
            facts.severity == Severity::Critical
                && within.includes(&facts.cgroup)
                && workloads.iter().any(|(workload, _)| core.pressure.is_under(workload.id, &limit))
        })
    };
    let worded = |finding: &Finding| finding.facts.report();
    let mut findings: Vec<_> = core
        .tracker
        .current()
        .filter(|finding| is_shown(finding) || threatens_them(finding))
        .map(worded)
        .collect();
    findings.sort_by_key(|finding| {
        (
            Reverse((finding.severity, finding.evidence > Evidence::Guessed, finding.count)),
            finding.kind,
        )
    });
    let resolved = core.tracker.resolved().filter(is_shown).map(worded);
    let orphans =
        || workloads.iter().flat_map(|(workload, tally)| orphans(model, workload, tally)).collect();
    let unseen = limits_reached(core, model, within);
    let (unjudged, is_too_early) = unjudged(core, workloads.iter().map(|&(_, tally)| tally));
    Status {
        is_incomplete: !(unseen.is_empty() && unjudged.is_empty()),
        could_not_judge: is_too_early || !unseen.is_empty(),
        schema: SCHEMA,
        source: core.role,
        workloads: workloads.iter().map(|(workload, tally)| row(core, workload, tally)).collect(),
        findings,
        resolved: resolved.collect(),
        recent_reparents,
        orphans: with_orphans.then(orphans),
        notes: [notes(core, model), unjudged, unseen].concat(),
        daemon: daemon(core),
    }
}

/// `None` for a command that observes by itself.
pub fn daemon(core: &Core) -> Option<Daemon> {
    let enforce = &core.model.config.enforce;
    (core.role == AnsweredBy::Daemon).then(|| Daemon {
        started: core.model.calendar.rfc3339(core.model.started),
        mode: enforce.mode,
        rules: enforce.rules().count(),
        reload_error: core.reload.error.clone(),
    })
}

fn row(core: &Core, workload: &Workload, tally: &Tally) -> report::Workload {
    let counts =
        core.counters.counts(workload.id).filter(|_| core.model.coverage == Coverage::Continuous);
    let tasks = core.pressure.of(workload.id).map(|gauge| {
        let limit = gauge.notable_limit();
        Tasks {
            current: Some(limit.map_or(gauge.tasks, |limit| limit.current)),
            max: limit.map(|limit| limit.max),
            refused: Some(core.counters.counts(workload.id).map_or(0, |counts| counts.refused)),
            seconds_to_refusal: gauge.time_to_refusal.map(|time| time.as_secs_f64().round() as u64),
            limit: limit.map(|limit| limit.name.to_string()),
            limit_cgroup: limit.and_then(|limit| limit.cgroup.as_deref().map(Into::into)),
            shared: limit.is_some_and(|limit| core.pressure.is_shared(&limit.key())),
        }
    });
    report::Workload {
        cgroup: workload.cgroup.clone(),
        container_id: workload.container_id.clone(),
        namespace: workload.namespace().map(Into::into),
        pod: workload.pod().map(Into::into),
        container: workload.container().map(Into::into),
        unit: workload.unit.clone(),
        user: workload.user.as_ref().map(ToString::to_string),
        image: workload.image().map(Into::into),
        owner: workload.owner.clone(),
        name: workload.label(),
        processes: tally.live.len(),
        zombies: tally.zombie_count(),
        orphans: tally.orphans.len(),
        forks: counts.map(|counts| counts.forks),
        reparents: counts.map(|counts| counts.reparents.iter().sum()),
        reparents_per_minute: reparents::rate_of(core, workload),
        tasks: tasks.unwrap_or_default(),
    }
}

fn orphans(model: &Model, workload: &Workload, tally: &Tally) -> Vec<Orphan> {
    let describe = |tree: crate::diagnose::OrphanTree| {
        let root = model.table.get(tree.root())?;
        let was_seen = root.orphaning()?.parent_ending.is_some();
        let usage = model.usage_of([root.key])?;
        Some(Orphan {
            usage: Some(usage.state),
            use_seen: Some(usage.seen()),
            process: root.into(),
            cgroup: workload.cgroup.clone(),
            workload: workload.label(),
            origin: origin_of(model, root, tree.members.len()),
            orphaned_seconds: was_seen.then(|| (model.now - orphaned_at(root)).as_secs()),
            memory_bytes: tree.memory(&model.probed),
        })
    };
    model.trees(&tally.orphans).into_iter().filter_map(describe).collect()
}

fn notes(core: &Core, model: &Model) -> Vec<String> {
    let (age, observe) = (model.now - model.started, model.config.observe);
    let mut notes = vec![];
    if model.coverage != Coverage::Continuous {
        notes.push("With no daemon to ask, this is one look: causes, and the ages of zombies, are unknown.".into());
    } else if age < observe.zombie_grace {
        notes.push(format!(
            "reaper has watched for {}, and a zombie counts after {}.",
            brief(age),
            brief(observe.zombie_grace)
        ));
    }
    if model.coverage == Coverage::Unprivileged {
        notes.push(
            "Read from /proc, without eBPF. It cannot see subreapers, most proofs of adoption, sockets, locks, or \
             other users' pipes and memory. Run as root to see those."
                .into(),
        );
    }
    if core.totals.lost > 0 {
        notes.push(format!(
            "{} events were lost. Snapshots have repaired the table, but some causes are unknown.",
            core.totals.lost
        ));
    }
    let has_pods = || model.workloads.iter().any(|one| one.pod().is_some());
    if core.pods.count() == 0 && model.config.selects_by_pod_record() && has_pods() {
        notes.push(
            "No sidecar has told of the pods' owners and labels lately. So no rule by them acts, and every ignore entry by them spares."
                .into(),
        );
    }
    notes.extend(core.state_notes().cloned());
    notes
}

/// What may be a leak and is in no finding, for lack of time or of history. Also says whether any
/// of that is for lack of time.
fn unjudged<'a>(
    core: &Core,
    tallies: impl Iterator<Item = &'a Tally> + Clone,
) -> (Vec<String>, bool) {
    let (model, observe) = (&core.model, core.model.config.observe);
    if model.coverage == Coverage::Continuous {
        let is_early = model.now - model.started < observe.zombie_grace;
        let young: usize = tallies.map(|tally| tally.zombies.len() - tally.zombie_count()).sum();
        let note = format!("Not judged yet: {}.", counted(young, "zombie"));
        return if is_early && young > 0 { (vec![note], true) } else { (Vec::new(), false) };
    }
    let judged: FxHashSet<_> = core.tracker.current().flat_map(Finding::members).collect();
    let orphans = tallies.flat_map(|tally| tally.orphans.iter().chain(&tally.suspects));
    let orphans =
        orphans.filter(|key| !judged.contains(key)).filter_map(|&key| model.table.get(key));
    let (young, old): (Vec<_>, Vec<_>) =
        orphans.partition(|orphan| model.now - grace_starts_at(orphan) < observe.orphan_grace);
    let reasons = [
        (
            young.len(),
            format!("for being younger than --orphan-grace ({})", brief(observe.orphan_grace)),
        ),
        (old.len(), "since one look cannot tell a daemon from a leak".into()),
    ];
    let notes = reasons.into_iter().filter(|&(count, _)| count > 0);
    let notes =
        notes.map(|(count, why)| format!("Not judged, {why}: {}.", counted(count, "live orphan")));
    (notes.collect(), !young.is_empty())
}

/// What reaper could not read or keep, and of whom.
fn limits_reached(core: &Core, model: &Model, within: Within<'_>) -> Vec<String> {
    let shown = |id| model.workloads.get(id).filter(|workload| within.includes(&workload.cgroup));
    let overflows = core.overflow_log.recent().filter_map(|(id, bound)| {
        let workload = id.map_or(Some(None), |id| shown(id).map(Some))?;
        Some(overflow_log::describe(workload, bound) + ".")
    });
    let stuck = model.probed.stuck.iter().filter_map(|&id| shown(id)).map(|workload| {
        format!(
            "{} has a process whose command line does not answer, so some names there are unknown.",
            workload.label()
        )
    });
    let unreadable = core.pressure.unreadable_limits().filter(|path| within.includes(path));
    let unreadable = unreadable.map(|path| {
        format!("The PID limit of {path} cannot be read, so what was known of it stays.")
    });
    let mut notes: Vec<_> = overflows.chain(stuck).chain(unreadable).collect();
    if notes.len() > MAX_WORKLOADS_NOTED {
        let more = notes.split_off(MAX_WORKLOADS_NOTED).len();
        notes.push(format!("There are {more} more such notes."));
    }
    notes.extend(model.probed.scan_failure.iter().map(|failure| {
        format!(
            "Pipes and sockets could not be listed ({failure}). Findings that rest on them stay as they were, and new held output goes unseen."
        )
    }));
    notes
}
