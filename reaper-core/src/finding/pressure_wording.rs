//! Puts `pid-pressure` into words.

use super::account::{Account, agree};
use super::{Facts, Leak, Outlook, PidPressure, PidUsers, advice};
use crate::duration::brief;
use crate::report::Holder;
use crate::text::counted;
use crate::time::time_of_day;
use crate::workload::limits::LimitKey;

pub(super) fn account(facts: &Facts, pressure: &PidPressure) -> Account {
    let PidPressure { limit, outlook, tasks, is_past, .. } = pressure;
    let place = match limit.key() {
        LimitKey::Cgroup(cgroup) if *cgroup == facts.cgroup => String::new(),
        LimitKey::Cgroup(cgroup) => format!(", set on {cgroup}"),
        LimitKey::User(uid) => format!(", for all tasks of uid {uid}"),
        LimitKey::Namespace(_) => ", usable in its PID namespace".into(),
        LimitKey::Host => ", the host's".into(),
    };
    let of_limit = format!("{} ({}{place})", limit.name, limit.max);
    let mut summary = match users(facts, pressure) {
        Some((users, count)) => {
            let hold = if *is_past { "held" } else { agree(count, "holds", "hold") };
            format!("{users} {hold} {} of {of_limit}", percent(limit.share(*tasks)))
        }
        None => {
            let verb = if *is_past { "was" } else { "is" };
            format!("{} of {of_limit} {verb} in use", percent(limit.used()))
        }
    };
    summary += match (outlook, &pressure.users) {
        (Outlook::RefusedEarlier { .. }, _) => {
            ". When it was full, and what filled it, is unknown."
        }
        (_, PidUsers::Unknown) => ". No one program that reaper watches has much of it.",
        _ if *is_past => " when forks were refused. That peak has passed.",
        _ => ".",
    };
    if pressure.users == PidUsers::LiveProcesses {
        summary += &format!(" That is {} and what it started.", facts.who());
    }
    if !is_past && !matches!(outlook, Outlook::RefusedEarlier { .. }) {
        summary += &room(pressure);
    }
    match outlook {
        Outlook::Forecast { tasks_per_second: Some(per_second), .. } => {
            summary += &format!(" Its use grows by {}.", rate(*per_second));
        }
        Outlook::Full => {
            summary += " The kernel keeps no count of the forks that this limit refuses."
        }
        _ => {}
    }
    let mut account = Account::new(headline(pressure), summary);
    account.detail("limit set by", advice::name_of_setting(pressure));
    if let Some(first) = pressure.holders.first() {
        let each = |holder: &Holder| {
            format!("{} ({})", holder.workload, counted(holder.tasks as usize, "task"))
        };
        let holders: Vec<_> = pressure.holders.iter().map(each).collect();
        let lead = if first.has_grown { "filled by" } else { "the largest are" };
        account.detail("shared limit", format!("{lead} {}", holders.join(", ")));
    }
    account
}

fn percent(share: f64) -> String {
    if share < 0.01 { "under 1%".into() } else { format!("{:.0}%", share * 100.0) }
}

fn room(PidPressure { limit, burst, .. }: &PidPressure) -> String {
    let free = match limit.free() {
        0 => "none is free".into(),
        1 => "1 is free".into(),
        free => format!("{free} are free"),
    };
    match burst {
        Some(tasks) => format!(" A launch needs about {tasks:.0} tasks; {free}."),
        None if limit.free() == 0 => " None is free.".into(),
        None => format!(" {free}."),
    }
}

fn headline(pressure: &PidPressure) -> String {
    match &pressure.outlook {
        Outlook::Refused { count, since: Some(since) } => {
            let verb = if pressure.is_past { "were" } else { "are being" };
            format!("forks {verb} refused: {count} since {}", time_of_day(&since.to_string()))
        }
        Outlook::Refused { count, since: None } | Outlook::RefusedEarlier { count } => {
            format!("forks have been refused: {count} so far")
        }
        Outlook::Full => format!("{} is used up", pressure.limit.name),
        Outlook::Forecast { time, .. } if time.as_secs() == 0 => {
            "forks are about to be refused".into()
        }
        Outlook::Forecast { time, .. } => {
            format!("forks will be refused in about {}", brief(*time))
        }
    }
}

/// With the number that the verb agrees with.
fn users(facts: &Facts, pressure: &PidPressure) -> Option<(String, usize)> {
    const ORPHAN: &str = "orphaned live process";
    let (count, who) = (facts.count, facts.who());
    let spread = match pressure.workloads {
        0 | 1 => String::new(),
        workloads => format!(" in {workloads} workloads"),
    };
    let text = match &pressure.users {
        PidUsers::Leak { leak, young, .. } => {
            let noun = match **leak {
                Leak::PilingUp(_) => "piled-up process",
                _ if leak.is_of_zombies() => "zombie",
                _ => ORPHAN,
            };
            if *young > 0 {
                return Some((
                    format!("{}, and {young} too new to count,", counted(count, noun)),
                    2,
                ));
            }
            counted(count, noun)
        }
        PidUsers::Zombies | PidUsers::AdoptedZombies => {
            format!("{} of {who}", counted(count, "zombie"))
        }
        PidUsers::Orphans => format!("{}{spread}", counted(count, ORPHAN)),
        PidUsers::Threads if count > 1 => {
            format!("{} threads in {count} copies of {}", pressure.tasks, facts.culprit_name())
        }
        PidUsers::Threads => return Some((format!("{} threads of {who}", pressure.tasks), 2)),
        PidUsers::LiveProcesses => counted(count, "live process"),
        PidUsers::Jobs => {
            format!(
                "{} from runs of {}{spread}",
                counted(count, "live process"),
                facts.culprit_name()
            )
        }
        PidUsers::Unknown => return None,
    };
    Some((text, count))
}

/// `2.1 tasks a second`, `40 tasks an hour`.
fn rate(per_second: f64) -> String {
    let units = [(1.0, "a second"), (60.0, "a minute"), (3600.0, "an hour"), (86_400.0, "a day")];
    let (seconds, unit) =
        units.into_iter().find(|(seconds, _)| per_second * seconds >= 1.0).unwrap_or(units[3]);
    let tasks = per_second * seconds;
    format!("{tasks:.*} tasks {unit}", usize::from(tasks < 10.0))
}
