//! Deaths and signals.

use reaper_core::report::{KeptDeath, Signal};
use reaper_core::time::{date_and_time, precise_time_of_day};

use super::{Color, Page};

impl Page {
    pub(super) fn death(&mut self, kept: &KeptDeath) {
        let KeptDeath { process, count, .. } = kept;
        let headline = format!("{} {}", process.name, kept.death.in_a_sentence());
        self.titled(Color::Yellow, "DIED", &kept.workload, &headline, "");
        let inside = format!(", {} inside", process.ns_pid);
        let inside = if process.pid == process.ns_pid { "" } else { &inside };
        self.field(
            "process",
            format!("{} (PID {}{inside})", kept.lineage.join(" > "), process.pid),
        );
        self.signals(&kept.signals);
        self.field("ended", date_and_time(&kept.time));
        if *count > 1 {
            let like = if kept.is_mixed {
                "deaths by that sender, of various programs,"
            } else {
                "such deaths"
            };
            self.field(
                "repeats",
                format!(
                    "this is the latest of {count} {like} since {}",
                    date_and_time(&kept.first_time)
                ),
            );
        }
    }

    pub(super) fn signals(&mut self, signals: &[Signal]) {
        let told = signals.iter().map(|signal| {
            let times = match signal.times {
                0 | 1 => String::new(),
                times => format!(" ({times} times or more)"),
            };
            format!("{} {signal}{times}", precise_time_of_day(&signal.sent))
        });
        self.fields("signals", told, usize::MAX);
    }
}
