//! The metrics. `docs/metrics.md` is their reference.

mod row;
mod shared;

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, prometheus_text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use row::{INFO_LABELS, Row};

use reaper_core::Core;
use reaper_core::config::Mode;
use reaper_core::lineage::{Cause, Parentage};
use reaper_core::report::{ActionKind, ActionResult, DeathCause};

/// Takes a sample's further labels and its value.
type Sample<'a> = &'a mut dyn FnMut(&[(&str, &str)], u64);
type Family = (&'static str, MetricType, &'static str, fn(&Row, Sample<'_>));

/// The encoder adds `_total` to a counter's name.
const OF_WORKLOADS: [Family; 22] = [
    ("reaper_workload_info", Gauge, "Always 1: whose the workload is.", |row, sample| {
        if let Some(values) = &row.info {
            let values = values.iter().map(String::as_str);
            sample(&INFO_LABELS.into_iter().zip(values).collect::<Vec<_>>(), 1);
        }
    }),
    ("reaper_workload_ended", Gauge, "Always 1: it has no process left.", |row, sample| {
        if row.has_ended {
            sample(&[], 1);
        }
    }),
    ("reaper_pod_gone", Gauge, "Always 1: its pod has finished or was deleted.", |row, sample| {
        if row.is_pod_gone {
            sample(&[], 1);
        }
    }),
    ("reaper_forks", Counter, "Processes started, without threads.", |row, sample| {
        sample(&[], row.counts.forks)
    }),
    ("reaper_exits", Counter, "Processes ended, without threads.", |row, sample| {
        sample(&[], row.counts.exits)
    }),
    ("reaper_reparents", Counter, "Processes that lost their parent, by cause.", |row, sample| {
        for (cause, count) in Cause::OF_ORPHANS.iter().zip(row.counts.reparents) {
            sample(&[("cause", cause.label())], count);
        }
    }),
    (
        "reaper_lasting_reparents",
        Counter,
        "Orphans that outlasted the zombie grace.",
        |row, sample| {
            let [shown, ignored] = row.counts.lasting;
            for ((cause, shown), ignored) in Cause::OF_ORPHANS.iter().zip(shown).zip(ignored) {
                sample(&[("cause", cause.label())], shown);
                if ignored > 0 {
                    sample(&[("cause", cause.label()), ("ignored", "true")], ignored);
                }
            }
        },
    ),
    (
        "reaper_top_source_reparents",
        Gauge,
        "The most lasting ones of one lineage in 10 minutes.",
        |row, sample| {
            if let Some(source) = &row.source {
                let at_fault = source.at_fault.as_ref().map_or("", |process| &process.name);
                let origin = source.origin.lineage.join(" > ");
                sample(&[("origin", &origin), ("at_fault", at_fault)], source.lasting);
            }
        },
    ),
    ("reaper_reparents_to_init", Counter, "Orphans that a PID 1 adopted.", |row, sample| {
        sample(&[], row.counts.reparents_to_init)
    }),
    (
        "reaper_zombies",
        Gauge,
        "Zombies older than the grace, by whose child they are.",
        |row, sample| {
            for (parentage, count) in Parentage::ALL.iter().zip(row.zombies) {
                sample(&[("parentage", parentage.label())], count);
            }
        },
    ),
    ("reaper_zombies_excused", Gauge, "Counted zombies that are in no warning.", |row, sample| {
        let excused = row.zombies.iter().sum::<u64>().saturating_sub(row.zombies_at_fault);
        if excused > 0 {
            sample(&[], excused);
        }
    }),
    (
        "reaper_oldest_zombie_age_seconds",
        Gauge,
        "Age of the oldest counted zombie, or 0.",
        |row, sample| {
            sample(&[], row.oldest_zombie.as_secs_f64().round() as u64);
        },
    ),
    ("reaper_orphans", Gauge, "Live processes that lost their parent.", |row, sample| {
        sample(&[], row.orphans)
    }),
    ("reaper_forks_refused", Counter, "Forks and threads refused by a pids.max.", |row, sample| {
        sample(&[], row.counts.refused)
    }),
    (
        "reaper_refusals_excused",
        Gauge,
        "Always 1: why its refused forks fire no alert.",
        |row, sample| {
            row.excuse.inspect(|excuse| sample(&[("reason", excuse.label())], 1));
        },
    ),
    ("reaper_orphan_memory_bytes", Gauge, "PSS of live orphan trees, by cause.", |row, sample| {
        row.memory.iter().for_each(|(cause, &bytes)| sample(&[("cause", cause.label())], bytes));
    }),
    (
        "reaper_pids_current",
        Gauge,
        "Tasks that count against the tightest limit.",
        |row, sample| {
            row.limit
                .iter()
                .for_each(|limit| sample(&[("limit_cgroup", &limit.cgroup)], limit.current));
        },
    ),
    ("reaper_pids_max", Gauge, "The tightest limit on tasks.", |row, sample| {
        row.limit.iter().for_each(|limit| sample(&[("limit_cgroup", &limit.cgroup)], limit.max));
    }),
    (
        "reaper_fork_refusal_eta_seconds",
        Gauge,
        "Forecast time to the first refused fork.",
        |row, sample| {
            if let Some((limit, time)) = row.limit.as_ref().zip(row.time_to_refusal) {
                sample(&[("limit_cgroup", &limit.cgroup)], time.as_secs_f64().round() as u64);
            }
        },
    ),
    (
        "reaper_finding_processes",
        Gauge,
        "Processes in open findings and recent incidents.",
        |row, sample| {
            for ((kind, severity), &count) in &row.findings {
                sample(&[("kind", kind.label()), ("severity", severity.label())], count);
            }
        },
    ),
    (
        "reaper_finding_info",
        Gauge,
        "Always 1: who is to blame for each kind of finding.",
        |row, sample| {
            for (kind, blame) in &row.blame {
                sample(
                    &[
                        ("kind", kind.label()),
                        ("culprit", &blame.culprit),
                        ("origin", &blame.origin),
                        ("id", &blame.id),
                        ("at_fault", &blame.at_fault),
                    ],
                    1,
                );
            }
        },
    ),
    ("reaper_actions", Counter, "Actions, by how they ended.", |row, sample| {
        for ((action, result), &count) in &row.counts.actions {
            sample(&[("action", action.label()), ("result", result.label())], count);
        }
    }),
];

/// How a command reaches this daemon. Alerts print theirs by it.
#[derive(Clone, Debug, Default)]
pub struct Placement {
    /// Its own namespace and name.
    pub pod: Option<(String, String)>,
    pub has_sidecar: bool,
}

#[derive(Debug)]
struct Scrape {
    rows: Vec<Row>,
    shared: shared::SharedLimits,
    placement: Placement,
    own: [(&'static str, MetricType, &'static str, u64); 9],
    deaths: [u64; DeathCause::ALL.len()],
    mode: Mode,
}

pub fn render(core: &Core, placement: Placement) -> Result<String, fmt::Error> {
    let mut rows = row::all(core);
    // These exist at 0, so that `increase()` sees the first action.
    let of_rules: &[_] = match core.model.config.enforce.mode {
        Mode::Off => &[ActionResult::Done],
        Mode::DryRun => &[ActionResult::Done, ActionResult::DryRun],
        Mode::On => &[ActionResult::Done, ActionResult::Incomplete, ActionResult::Failed],
    };
    for row in &mut rows {
        let expected = of_rules.iter().map(|&result| (ActionKind::Terminate, result));
        for action in expected.chain([(ActionKind::Collect, ActionResult::Done)]) {
            row.counts.actions.entry(action).or_default();
        }
    }
    let own = [
        ("reaper_events", Counter, "Records received from the kernel.", core.totals.events),
        (
            "reaper_events_lost",
            Counter,
            "Records that the kernel could not deliver.",
            core.totals.lost,
        ),
        ("reaper_resyncs", Counter, "Snapshots taken to repair a loss.", core.totals.resyncs),
        (
            "reaper_overflows",
            Counter,
            "Times that a full table turned something away.",
            core.totals.overflows,
        ),
        (
            "reaper_stops_ignored",
            Counter,
            "Containers that were killed after they ignored their stop signal.",
            core.totals.stops_ignored,
        ),
        (
            "reaper_misread_exits",
            Counter,
            "Failures of adopted processes that an application took for its own children's.",
            core.totals.misread_exits,
        ),
        (
            "reaper_tracked_processes",
            Gauge,
            "Processes in the table, dead ancestors included.",
            core.model.table.size() as u64,
        ),
        (
            "reaper_known_pods",
            Gauge,
            "Pods that the sidecar has told of.",
            core.pods.count() as u64,
        ),
        (
            "reaper_config_last_reload_successful",
            Gauge,
            "0 if the last reload failed, so that an older configuration still applies.",
            core.reload.error.is_none().into(),
        ),
    ];
    let (mut registry, mut text) = (Registry::default(), String::new());
    registry.register_collector(Box::new(Scrape {
        rows,
        shared: shared::all(core),
        placement,
        own,
        deaths: core.deaths.kept.totals,
        mode: core.model.config.enforce.mode,
    }));
    prometheus_text::encode(&mut text, &registry)?;
    Ok(text)
}

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for (name, kind, help, samples) in OF_WORKLOADS {
            let (mut family, mut outcome) =
                (encoder.encode_descriptor(name, help, None, kind)?, Ok(()));
            for row in &self.rows {
                let [cgroup, namespace, pod, container] = row.labels.each_ref().map(String::as_str);
                let labels = [
                    ("cgroup", cgroup),
                    ("namespace", namespace),
                    ("pod", pod),
                    ("container", container),
                ];
                samples(row, &mut |further, value| {
                    let all = [&labels, further].concat();
                    outcome = outcome.and_then(|()| put(family.encode_family(&all)?, kind, value));
                });
            }
            outcome?;
        }
        self.encode_shared_limits(&mut encoder)?;
        for (name, kind, help, value) in self.own {
            put(encoder.encode_descriptor(name, help, None, kind)?, kind, value)?;
        }
        let help = "Deaths that the history keeps, by cause.";
        let mut deaths = encoder.encode_descriptor("reaper_deaths", help, None, Counter)?;
        for (cause, count) in DeathCause::ALL.into_iter().zip(self.deaths) {
            put(deaths.encode_family(&[("cause", cause.label())])?, Counter, count)?;
        }
        let help = "1 for the mode that the daemon's rules are in, and 0 for the others.";
        let mut modes = encoder.encode_descriptor("reaper_enforcement_mode", help, None, Gauge)?;
        for mode in [Mode::Off, Mode::DryRun, Mode::On] {
            put(
                modes.encode_family(&[("mode", mode.label())])?,
                Gauge,
                (mode == self.mode).into(),
            )?;
        }
        let help = "Always 1: the pod that the daemon runs in, and whether it has a sidecar.";
        let mut place = encoder.encode_descriptor("reaper_daemon_info", help, None, Gauge)?;
        let (namespace, pod) = self.placement.pod.clone().unwrap_or_default();
        let sidecar = self.placement.has_sidecar.to_string();
        let labels = [("daemon_namespace", namespace), ("daemon_pod", pod), ("sidecar", sidecar)];
        put(place.encode_family(&labels)?, Gauge, 1)?;
        let mut info = encoder.encode_descriptor(
            "reaper_build_info",
            "Always 1: reaper's version.",
            None,
            Gauge,
        )?;
        put(info.encode_family(&[("version", env!("CARGO_PKG_VERSION"))])?, Gauge, 1)
    }
}

impl Scrape {
    fn encode_shared_limits(&self, encoder: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let help =
            "Time to the first refusal by a limit that tenants share, or 0 while it refuses.";
        let mut times =
            encoder.encode_descriptor("reaper_shared_limit_eta_seconds", help, None, Gauge)?;
        for ([name, cgroup], limit) in &self.shared {
            let labels = [("limit", &**name), ("limit_cgroup", cgroup)];
            put(times.encode_family(&labels)?, Gauge, limit.seconds_to_refusal)?;
        }
        let help = "The tasks of those who have filled it.";
        let mut tasks =
            encoder.encode_descriptor("reaper_shared_limit_holder_tasks", help, None, Gauge)?;
        for ([name, cgroup], limit) in &self.shared {
            for (place, holder) in limit.holders.iter().enumerate() {
                let at_fault = if place == 0 { &*limit.at_fault } else { "" };
                let labels = [
                    ("limit", &**name),
                    ("limit_cgroup", cgroup),
                    ("cgroup", &holder.cgroup),
                    ("holder", &holder.workload),
                    ("at_fault", at_fault),
                ];
                put(tasks.encode_family(&labels)?, Gauge, holder.tasks)?;
            }
        }
        Ok(())
    }
}

fn put(
    encoder: prometheus_client::encoding::MetricEncoder<'_>,
    kind: MetricType,
    value: u64,
) -> fmt::Result {
    match kind {
        Counter => ConstCounter::new(value).encode(encoder),
        _ => ConstGauge::new(i64::try_from(value).unwrap_or(i64::MAX)).encode(encoder),
    }
}
