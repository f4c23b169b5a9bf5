//! Puts a finding's facts into words.

use super::{
    Abandoned, AdopterHabit, Blocker, Facts, How, Leak, MaybeAbandoned, Multiplying, OutputHeld,
    ParentHabit, Resolved, Sign, StuckExit, UnreapedChildren, UnreapedOrphans, advice,
    pressure_wording,
};
use crate::duration::brief;
use crate::report::{self, Detail, Origin, Resolution};
use crate::text::{counted, size};

/// What happened. [`advice`] says what to do about it.
pub(super) struct Account {
    pub headline: String,
    pub summary: String,
    pub details: Vec<Detail>,
}

impl Facts {
    pub fn report(&self) -> report::Finding {
        let Account { headline, summary, details } = self.account();
        let relief = advice::relief(&self.leak, &self.id, self.evidence);
        report::Finding {
            id: self.id.clone(),
            kind: self.kind(),
            severity: self.severity,
            evidence: self.evidence,
            cgroup: self.cgroup.clone(),
            workload: self.workload.clone(),
            count: self.count,
            pids: self.pids.clone(),
            culprit: self.culprit.clone(),
            origins: self.origins.clone(),
            headline,
            summary,
            details,
            fix: self.fix(),
            will_not_help: advice::will_not_help(&self.leak).map(Into::into),
            now: relief.filter(|_| self.resolved.is_none()),
            adopter: self.adopter,
            reader: self.reader().cloned(),
            memory_bytes: self.memory_bytes,
            caused_by: self.caused_by().map(Into::into),
            since: self.since.map(|since| since.to_string()),
            history: self.history.clone(),
            resolved: self.resolved.map(|resolved| self.resolution(resolved)),
            last_seen: None,
        }
    }

    pub fn summary(&self) -> String {
        self.account().summary
    }

    pub fn fix(&self) -> String {
        advice::fix(self, &self.leak)
    }

    fn account(&self) -> Account {
        match &self.leak {
            Leak::UnreapedOrphans(leak) => self.unreaped_orphans(leak),
            Leak::UnreapedChildren(leak) => self.unreaped_children(leak),
            Leak::Abandoned(leak) => self.abandoned(leak),
            Leak::MaybeAbandoned(leak) => self.maybe_abandoned(leak),
            Leak::OutputHeld(leak) => self.output_held(leak),
            Leak::Multiplying(leak) => self.multiplying(leak),
            Leak::PidPressure(leak) => pressure_wording::account(self, leak),
            Leak::StuckExit(leak) => self.stuck_exit(leak),
        }
    }

    fn resolution(&self, Resolved { at, how, was_unseen }: Resolved) -> Resolution {
        let what = match how {
            How::Cleaned => "reaper cleaned up. The cause is still there.",
            How::Ignored => "the configuration now ignores it.",
            How::WorkloadEnded => {
                "the workload ended or was restarted, which fixes nothing. Expect the leak again."
            }
            How::ZombiesParentEnded => {
                "the process that held the zombies ended, which fixes nothing. Expect the leak again."
            }
            How::HostRebooted => {
                "the host was rebooted, which fixes nothing. Expect the leak again."
            }
            How::Stopped => self.kind().properties().when_stopped,
        };
        let doubt = if was_unseen { " reaper was not running, and did not see when." } else { "" };
        Resolution { time: at.to_string(), reason: how.reason(), summary: format!("{what}{doubt}") }
    }

    /// With its PID.
    pub(super) fn who(&self) -> String {
        self.culprit.as_ref().map_or(UNKNOWN.into(), ToString::to_string)
    }

    pub(super) fn culprit_name_or<'a>(&'a self, unknown: &'a str) -> &'a str {
        self.culprit.as_ref().map_or(unknown, |culprit| &culprit.name)
    }

    pub(super) fn culprit_name(&self) -> &str {
        self.culprit_name_or(UNKNOWN)
    }

    /// The commonest name among the leaked processes.
    pub(super) fn leaked_name(&self) -> &str {
        self.origins.first().map_or("them", Origin::name)
    }

    /// `11 processes (412 MiB)`
    fn extent(&self) -> String {
        let memory = self.memory_bytes.map(|bytes| format!(" ({})", size(bytes)));
        counted(self.count, "process") + &memory.unwrap_or_default()
    }

    fn zombies(&self, oldest: Option<std::time::Duration>) -> Account {
        let count = counted(self.count, "zombie");
        let age = oldest.map(|age| format!(", the oldest for {}", brief(age))).unwrap_or_default();
        let wait = agree(self.count, "waits", "wait");
        Account {
            headline: format!("{count} {} not collected", agree(self.count, "is", "are")),
            summary: format!("{count} {wait} for {}{age}.", self.who()),
            details: Vec::new(),
        }
    }

    fn unreaped_orphans(&self, leak: &UnreapedOrphans) -> Account {
        let mut account = self.zombies(leak.oldest);
        let subreaper = if leak.adopter_is_subreaper { ", a subreaper," } else { "" };
        let habit = match leak.habit {
            AdopterHabit::Stopped => "is stopped",
            AdopterHabit::CollectsSome => "collects only some of what it adopts",
            AdopterHabit::NeverCollected => "has never collected an adopted process",
            AdopterHabit::Unknown if leak.unknown_parentage == self.count => {
                "does not collect them"
            }
            AdopterHabit::Unknown => "does not collect what it adopts",
        };
        account.detail("not reaping", format!("{}{subreaper} {habit}", self.who()));
        if let unknown @ 1.. = leak.unknown_parentage {
            let text =
                format!("unknown for {unknown}: born before reaper looked, and adopted or its own");
            account.detail("parentage", text);
        }
        if let Some(text) = advice::at_the_source(&self.origins) {
            account.detail("at the source", text);
        }
        account
    }

    fn unreaped_children(&self, leak: &UnreapedChildren) -> Account {
        let mut account = self.zombies(leak.oldest);
        let habit = match leak.habit {
            ParentHabit::Stopped => "is stopped",
            ParentHabit::Tracer => "is their tracer, and has not waited for them",
            ParentHabit::InheritedByExec => {
                "inherited them: they were forked before it was started by exec"
            }
            ParentHabit::DoesNotWait => "forked them and does not wait for them",
        };
        account.detail("not waiting", format!("{} {habit}", self.who()));
        account.summary += &format!(" It {habit}. An init will not help.");
        account
    }

    fn abandoned(&self, leak: &Abandoned) -> Account {
        let (owner, root) = (self.culprit_name(), &leak.newest_root);
        let (death, age) = (leak.death.in_a_sentence(), brief(leak.age));
        let mut summary = match leak.trees {
            1 => format!("{root} has run on for {age} since its parent {owner} {death}."),
            trees => format!(
                "{trees} trees, such as {root}, run on after their parent {owner} {death}; the oldest for {age}."
            ),
        };
        if leak.looks_like_server {
            summary += " It has a session of its own and listens, as a build server does.";
        }
        if leak.looks_like_session {
            summary += " By its name it is a login or a job, which is meant to stay.";
        }
        let outlive = agree(self.count, "outlives", "outlive");
        Account::new(format!("{} {outlive} {owner}", self.extent()), summary)
    }

    fn maybe_abandoned(&self, leak: &MaybeAbandoned) -> Account {
        let sign = match leak.sign {
            Sign::OrphanedBrowser => "a headless browser that has lost the process that started it",
            Sign::BrowserUnderInit => {
                "a headless browser directly under an init, which is unlikely to have started it"
            }
            Sign::DidNotDetach => {
                "an orphan that did not detach, redirect its output or ignore SIGHUP"
            }
        };
        let (root, age) = (&leak.oldest_root, brief(leak.age));
        let summary = format!(
            "{root}, started {age} ago, is {sign}. Who its parent was, and how that ended, is unknown."
        );
        Account::new(format!("{} may be abandoned", self.extent()), summary)
    }

    fn output_held(&self, leak: &OutputHeld) -> Account {
        let (holder, reader) = (self.who(), &leak.reader);
        let stream = if leak.is_stdout { "stdout" } else { "stderr" };
        let medium = if leak.is_socket { "socket" } else { "pipe" };
        let others = match leak.trees.saturating_sub(1) {
            0 => String::new(),
            more => format!(" So do {more} more like it."),
        };
        let mut account = Account::new(
            format!("{} keeps {} waiting for output", self.culprit_name(), reader.name),
            format!(
                "The command has exited, but the orphan {holder} still holds its {stream} {medium}, so {reader} sees no end of file.{others}"
            ),
        );
        account.detail("holder", holder);
        account.detail("reader", reader.to_string());
        account
    }

    fn multiplying(&self, leak: &Multiplying) -> Account {
        let (who, trees, span) = (self.who(), leak.trees, brief(leak.span));
        Account::new(
            format!("{} keeps leaving {} behind", self.culprit_name(), self.leaked_name()),
            format!(
                "{who} left {trees} orphans within {span}, and all still run: {}.",
                self.extent()
            ),
        )
    }

    fn stuck_exit(&self, leak: &StuckExit) -> Account {
        let (who, waiter) = (self.who(), &leak.first.name);
        let reason = match leak.blocker {
            Blocker::InKernel => {
                format!("{who} waits in the kernel, for something that is unknown")
            }
            Blocker::Stopped => {
                format!("{who} is stopped, and has not collected a zombie that {waiter} waits for")
            }
            Blocker::DoesNotCollect => {
                format!("{who} has not collected a zombie that {waiter} waits for")
            }
        };
        let length = leak.length.map(|time| format!(" for {}", brief(time))).unwrap_or_default();
        Account::new(
            format!("{waiter} cannot finish exiting"),
            format!("{} has been exiting{length}: {reason}.", leak.first),
        )
    }
}

const UNKNOWN: &str = "an unknown process";

impl Account {
    pub fn new(headline: String, summary: String) -> Self {
        Self { headline, summary, details: Vec::new() }
    }

    fn detail(&mut self, label: &str, text: String) {
        self.details.push(Detail { label: label.into(), text });
    }
}

/// The singular or the plural form of a verb.
pub(super) fn agree(count: usize, one: &'static str, many: &'static str) -> &'static str {
    if count == 1 { one } else { many }
}
