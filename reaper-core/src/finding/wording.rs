//! Puts a finding's facts into words. Live processes, limits and incidents have files of their own.

use super::account::{Account, agree};
use super::{
    AdopterHabit, Blocker, Facts, How, Leak, ParentHabit, Resolved, StuckExit, UnreapedChildren,
    UnreapedOrphans, advice, pressure_wording,
};
use crate::duration::brief;
use crate::report::{self, Origin, Resolution};
use crate::text::{counted, size};

impl Facts {
    pub fn report(&self) -> report::Finding {
        let Account { headline, summary, details } = self.account().with_common_details(self);
        let relief = self.offer.map(|offer| offer.command(self.caused_by().unwrap_or(&self.id)));
        report::Finding {
            id: self.id.clone(),
            kind: self.kind(),
            severity: self.severity,
            evidence: self.evidence,
            cgroup: self.cgroup.clone(),
            workload: self.workload.clone(),
            image: self.image.clone(),
            owner: self.owner.clone(),
            user: self.user.clone(),
            count: self.count,
            pids: self.pids.clone(),
            culprit: self.culprit.clone(),
            at_fault: self.at_fault.clone(),
            origins: self.origins.clone(),
            ports: self.ports.clone(),
            headline,
            summary,
            details,
            fix: self.fix(),
            will_not_help: advice::will_not_help(&self.leak).map(Into::into),
            now: relief.filter(|_| self.resolved.is_none()),
            enforcement: self.enforcement.clone().filter(|_| self.resolved.is_none()),
            adopter: self.adopter,
            reader: self.reader().cloned(),
            waiter: match &self.leak {
                Leak::LockHeld(lock) => lock.waiter.clone(),
                _ => None,
            },
            memory_bytes: self.memory_bytes,
            usage: self.usage.map(|usage| usage.state),
            use_seen: self.usage.map(|usage| usage.seen()),
            caused_by: self.caused_by().map(Into::into),
            holders: self
                .shared_limit()
                .map(|pressure| pressure.holders.clone())
                .unwrap_or_default(),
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
            Leak::Picked(root) => Account::new(
                format!("{} is an orphan", root.name),
                format!("{root} is a live orphan, which was picked by its PID."),
            ),
            Leak::OutputHeld(leak) => self.output_held(leak),
            Leak::Multiplying(leak) => self.multiplying(leak),
            Leak::PidPressure(leak) => pressure_wording::account(self, leak),
            Leak::StuckExit(leak) => self.stuck_exit(leak),
            Leak::PilingUp(leak) => self.piling_up(leak),
            Leak::LockHeld(leak) => self.lock_held(leak),
            Leak::StopIgnored(leak) => self.stop_ignored(leak),
            Leak::MisreadExit(leak) => self.misread_exit(leak),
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
            How::NoLongerALeak => {
                "it no longer looks like this kind of leak, although some of its processes are still there."
            }
            How::Stopped | How::Happened => self.kind().properties().when_stopped,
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

    pub(super) fn at_fault_name(&self) -> &str {
        self.at_fault.as_ref().map_or(self.culprit_name(), |process| &process.name)
    }

    /// `port 80`, `ports 80, 443`
    pub(super) fn listed_ports(&self) -> Option<String> {
        let ports: Vec<_> = self.ports.iter().map(u16::to_string).collect();
        (!ports.is_empty())
            .then(|| format!("{} {}", agree(ports.len(), "port", "ports"), ports.join(", ")))
    }

    /// The commonest name among the leaked processes.
    pub(super) fn leaked_name(&self) -> &str {
        self.origins.first().map_or("them", Origin::name)
    }

    /// `11 processes (412 MiB)`
    pub(super) fn extent(&self) -> String {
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
                agree(self.count, "does not collect it", "does not collect them")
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
        let them = agree(self.count, "it", "them");
        let habit = match leak.habit {
            ParentHabit::Stopped => "is stopped".into(),
            ParentHabit::Tracer => format!(
                "is {} tracer, and has not waited for {them}",
                agree(self.count, "its", "their")
            ),
            ParentHabit::InheritedByExec => {
                format!(
                    "inherited {} from the program that it replaced by exec",
                    agree(self.count, "this child", "them")
                )
            }
            ParentHabit::InheritedMask => {
                "was started with SIGCHLD blocked, so its handler for that never runs".into()
            }
            ParentHabit::DoesNotWait => format!(
                "forked {} and does not wait for {them}",
                agree(self.count, "this child", "them")
            ),
        };
        if let others @ 1.. = leak.other_parents {
            let (count, who) = (counted(self.count, "zombie"), self.who());
            account.summary = format!("{count} wait for {who} and {others} more of that name.");
            account.detail(
                "not waiting",
                format!("{} workers called {}", others.saturating_add(1), self.culprit_name()),
            );
            account.summary += &format!(" Each {habit}. An init will not help.");
            return account;
        }
        account.detail("not waiting", format!("{} {habit}", self.who()));
        account.summary += &format!(" It {habit}. An init will not help.");
        account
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
