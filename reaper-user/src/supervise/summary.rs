//! The few lines on stderr after a run that was not clean.

use super::report::{Ending, Leftover, Outcome, Report, ReportFile};
use super::{Job, fail, say};
use reaper_core::duration::brief;
use reaper_core::text::counted;

const MAX_ROWS: usize = 10;
const MAX_PIDS_PER_ROW: usize = 3;

impl Report {
    /// Writes the file and the summary, and gives the status to exit with.
    pub fn deliver(&self, job: &Job, file: Option<ReportFile>) -> u8 {
        let exit_code = self.exit_code(job);
        let written = file.map_or(Ok(()), |file| file.write(&self.to_json(exit_code)));
        if let Some(text) = of(self, job) {
            say(&text);
        }
        written.map_or_else(fail, |()| exit_code)
    }
}

/// `None` for a clean run.
fn of(report: &Report, job: &Job) -> Option<String> {
    let leftovers = &report.leftovers;
    let holders = leftovers.allowed.iter().filter(|it| it.held_output == Some(true));
    let mut shown: Vec<_> = leftovers.leaked.iter().chain(holders).collect();
    if report.ending == Ending::Exited && shown.is_empty() && leftovers.all_ended {
        return None;
    }
    // What still runs matters most, so it must not be cut off.
    shown.sort_by_key(|leftover| !is_running(leftover));
    let rows = group_alike(&shown);
    let mut lines = vec![headline(report, job, shown.len() + leftovers.unlisted)];
    lines.extend(rows.iter().take(MAX_ROWS).map(|alike| row(alike)));
    let omitted = rows.iter().skip(MAX_ROWS).map(Vec::len).sum::<usize>() + leftovers.unlisted;
    if omitted > 0 {
        lines.push(format!("and {omitted} more"));
    }
    if !leftovers.all_ended && !leftovers.leaked.iter().any(is_running) {
        lines.push("part of the job could not be ended, and may still be running".into());
    }
    Some(lines.join("\n  "))
}

fn headline(report: &Report, job: &Job, count: usize) -> String {
    let command = &report.command;
    let event = match report.ending {
        Ending::Exited => "ended".into(),
        Ending::TimedOut => format!("timed out after {}", brief(job.timeout.unwrap_or_default())),
        Ending::Overdue { signal } => {
            let signal = match signal {
                libc::SIGINT => "SIGINT",
                libc::SIGHUP => "SIGHUP",
                _ => "SIGTERM",
            };
            format!("was still running {} after {signal}", brief(job.term_grace))
        }
        Ending::FrontKilled => "was cut short because reaper run was killed".into(),
        Ending::ParentEnded => "was cut short because the caller of reaper run ended".into(),
        Ending::KeeperKilled => "was cut short because run-keeper was killed".into(),
    };
    match count {
        0 => format!("{command} {event}"),
        _ => format!("{command} {event}, leaving {}", counted(count, "process")),
    }
}

fn group_alike<'a>(leftovers: &[&'a Leftover]) -> Vec<Vec<&'a Leftover>> {
    let key = |it: &'a Leftover| {
        let origin = &it.origin;
        (origin.name(), &origin.ancestors, origin.is_complete, it.held_output, it.outcome)
    };
    let mut groups: Vec<Vec<&Leftover>> = Vec::new();
    for &leftover in leftovers {
        match groups.iter_mut().find(|group| key(group[0]) == key(leftover)) {
            Some(group) => group.push(leftover),
            None => groups.push(vec![leftover]),
        }
    }
    groups
}

fn row(alike: &[&Leftover]) -> String {
    let first = alike[0];
    let pids: Vec<_> = alike.iter().take(MAX_PIDS_PER_ROW).map(|it| it.pid.to_string()).collect();
    let pids = match alike.len() {
        1 => format!("PID {}", pids[0]),
        2..=MAX_PIDS_PER_ROW => format!("PIDs {}", pids.join(", ")),
        count => format!("PIDs {} and {} more", pids.join(", "), count - MAX_PIDS_PER_ROW),
    };
    let started = if first.origin.is_complete { "started by" } else { "started under" };
    let output = match first.held_output {
        Some(true) if is_running(first) => ", still holds the output",
        Some(true) => ", held the output",
        None if is_running(first) => ", may still hold the output",
        _ => "",
    };
    let outcome = match first.outcome {
        Outcome::Terminated => "ended by SIGTERM",
        Outcome::Killed => "ended by SIGKILL",
        Outcome::Exited => "ended by itself",
        Outcome::Survived => "still running after SIGKILL",
        Outcome::Refused => "still running, not permitted to signal it",
        Outcome::Allowed => "allowed, left running",
    };
    let (name, ancestors) = (first.origin.name(), first.origin.ancestors.join(" > "));
    format!("{name} ({pids}), {started} {ancestors}{output}: {outcome}")
}

fn is_running(leftover: &Leftover) -> bool {
    matches!(leftover.outcome, Outcome::Survived | Outcome::Refused | Outcome::Allowed)
}
