//! Puts `pid-pressure` into words.

use super::wording::{Account, agree};
use super::{Facts, Outlook, PidPressure, PidUsers};
use crate::duration::brief;
use crate::text::counted;
use crate::time::time_of_day;

pub(super) fn account(facts: &Facts, pressure: &PidPressure) -> Account {
    let PidPressure { limit, outlook, tasks, burst, .. } = pressure;
    let (users, count) = users(facts, pressure);
    let place = match &limit.cgroup {
        Some(cgroup) if *cgroup == facts.cgroup => String::new(),
        Some(cgroup) => format!(", set on {cgroup}"),
        None => ", the host's".into(),
    };
    let burst = burst.map(|tasks| format!("A launch needs about {tasks:.0} tasks; "));
    let mut summary = format!(
        "{users} {} {:.0}% of {} ({}{place}). {}{} are free.",
        agree(count, "holds", "hold"),
        limit.share(*tasks) * 100.0,
        limit.name,
        limit.max,
        burst.unwrap_or_default(),
        limit.free(),
    );
    if let Outlook::Forecast { tasks_per_second: Some(per_second), .. } = outlook {
        summary += &format!(" It grows by {}.", rate(*per_second));
    }
    Account::new(headline(outlook), summary)
}

fn headline(outlook: &Outlook) -> String {
    match outlook {
        Outlook::Refused { count, since: Some(since) } => {
            format!("forks are being refused: {count} since {}", time_of_day(&since.to_string()))
        }
        Outlook::Refused { count, since: None } => {
            format!("forks have been refused: {count} so far")
        }
        Outlook::Forecast { time, .. } if time.as_secs() == 0 => {
            "forks are about to be refused".into()
        }
        Outlook::Forecast { time, .. } => {
            format!("forks will be refused in about {}", brief(*time))
        }
    }
}

/// With the number that the verb agrees with.
fn users(facts: &Facts, pressure: &PidPressure) -> (String, usize) {
    const ORPHAN: &str = "orphaned live process";
    let all = |noun| (counted(facts.count, noun), facts.count);
    match &pressure.users {
        PidUsers::Leak { leak, young, .. } => {
            let (old, count) = all(if leak.is_of_zombies() { "zombie" } else { ORPHAN });
            match young {
                0 => (old, count),
                _ => {
                    (format!("{old}, and {young} too new to count,"), count.saturating_add(*young))
                }
            }
        }
        PidUsers::Zombies => all("zombie"),
        PidUsers::Orphans => all(ORPHAN),
        PidUsers::Threads => {
            (format!("{} threads of {}", pressure.tasks, facts.who()), pressure.tasks as usize)
        }
        PidUsers::LiveProcesses => all("live process"),
    }
}

/// `2.1 tasks a second`, `40 tasks an hour`.
fn rate(per_second: f64) -> String {
    let units = [(1.0, "a second"), (60.0, "a minute"), (3600.0, "an hour"), (86_400.0, "a day")];
    let (seconds, unit) =
        units.into_iter().find(|(seconds, _)| per_second * seconds >= 1.0).unwrap_or(units[3]);
    let tasks = per_second * seconds;
    format!("{tasks:.*} tasks {unit}", usize::from(tasks < 10.0))
}
