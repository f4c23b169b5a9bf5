//! Chooses the events that the log has, and sums up the rest.

use std::collections::BTreeMap;
use std::time::Duration;

use log::Level;
use reaper_core::duration::brief;
use reaper_core::lineage::Cause;
use reaper_core::report::{Event, EventKind, FindingChange, GapPlace, Severity};
use reaper_core::time::Moment;

const PERIOD: Duration = Duration::from_secs(10);
/// Reparents and gaps in a period. Findings and actions are always logged.
const MAX_LOGGED: u64 = 20;
const SUM_EVERY: Duration = Duration::from_secs(60);
/// The reparents of further lineages are not summed.
const MAX_LINEAGES: usize = 256;

type Line = (Level, String);

#[derive(Default)]
pub struct EventLog {
    since: Moment,
    asked: u64,
    /// By workload, lineage and cause: how many more since when.
    repeats: BTreeMap<(String, String, Cause), (u64, Moment)>,
}

impl EventLog {
    pub fn take(&mut self, event: &Event, now: Moment) -> Option<Line> {
        let level = match &event.kind {
            EventKind::Finding { change: FindingChange::Resolved, .. } => Level::Info,
            EventKind::Finding { finding, .. } if finding.severity == Severity::Info => Level::Info,
            EventKind::Finding { .. } | EventKind::Action { .. } => Level::Warn,
            // The core made no events of these.
            EventKind::Gap { lost, at: GapPlace::Client } => {
                self.asked = self.asked.saturating_add(*lost);
                return None;
            }
            EventKind::Gap { .. } => self.has_room().then_some(Level::Warn)?,
            EventKind::Reparent { process, from, cause, .. } => {
                let parent = from.as_ref().map_or("unknown", |from| &from.name);
                let lineage = format!("{parent} > {}", process.name);
                let key = (event.workload.clone().unwrap_or_default(), lineage, *cause);
                if let Some((count, _)) = self.repeats.get_mut(&key) {
                    *count += 1;
                    return None;
                }
                self.has_room().then_some(())?;
                if self.repeats.len() < MAX_LINEAGES {
                    self.repeats.insert(key, (0, now));
                }
                Level::Info
            }
            _ => return None,
        };
        Some((level, event.to_string()))
    }

    /// What was left out, once a period is over.
    pub fn flush(&mut self, now: Moment) -> Vec<Line> {
        let mut lines = Vec::new();
        if now - self.since < PERIOD {
            return lines;
        }
        self.repeats.retain(|(workload, lineage, cause), (count, since)| {
            let time = now - *since;
            if time < SUM_EVERY {
                return true;
            }
            if *count > 0 {
                let (cause, time) = (cause.label(), brief(time));
                let line = format!(
                    "{workload}: {count} more of {lineage} lost their parent ({cause}) in {time}"
                );
                lines.push((Level::Info, line));
            }
            *since = now;
            std::mem::take(count) > 0
        });
        if let Some(left_out @ 1..) = self.asked.checked_sub(MAX_LOGGED) {
            let line =
                format!("{left_out} more events were not logged; `reaper watch` shows them all");
            lines.push((Level::Info, line));
        }
        (self.since, self.asked) = (now, 0);
        lines
    }

    fn has_room(&mut self) -> bool {
        self.asked = self.asked.saturating_add(1);
        self.asked <= MAX_LOGGED
    }
}

#[cfg(test)]
mod tests {
    use reaper_core::report::ProcessRef;

    use super::*;

    fn reparent(name: &str) -> Event {
        let process = |name: &str| ProcessRef { pid: 7, ns_pid: 7, name: name.into() };
        let kind = EventKind::Reparent {
            process: process(name),
            from: Some(process("sh")),
            to: None,
            adopter: None,
            cause: Cause::ParentKilled,
            confirmed: false,
            death: <_>::default(),
        };
        Event::new(String::new(), Some(("/a".into(), "web".into())), kind)
    }

    fn at(seconds: u64) -> Moment {
        Moment(0) + Duration::from_secs(seconds)
    }

    #[test]
    fn a_lineage_is_logged_once_and_then_summed_until_it_stops() {
        let mut log = EventLog::default();
        assert_eq!((0..50).filter_map(|_| log.take(&reparent("curl"), at(1))).count(), 1);
        assert!(log.take(&reparent("wget"), at(2)).is_some());
        assert_eq!(log.flush(at(30)), []);
        let sum = "web: 49 more of sh > curl lost their parent (parent-killed) in 1m";
        assert_eq!(log.flush(at(61)), [(Level::Info, sum.into())]);
        assert_eq!(log.take(&reparent("curl"), at(62)), None);
        assert_eq!(log.flush(at(121)).len(), 1);
        assert_eq!(log.flush(at(181)), []);
        assert!(log.take(&reparent("curl"), at(182)).is_some());
    }

    #[test]
    fn many_lineages_are_cut_short() {
        let mut log = EventLog::default();
        let logged = (0..50).filter_map(|name| log.take(&reparent(&name.to_string()), at(1)));
        assert_eq!(logged.count(), 20);
        assert!(log.flush(at(10))[0].1.starts_with("30 more events were not logged"));
    }
}
