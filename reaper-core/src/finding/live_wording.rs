//! Puts the findings about live processes into words.

use super::account::{Account, agree};
use super::{
    Abandoned, Excuse, Facts, LockHeld, MaybeAbandoned, Multiplying, OutputHeld, Parent, Pile,
    Piled, PilingUp, Sign, Source, Trend, Wanted,
};
use crate::duration::brief;
use crate::report::Severity;

impl Facts {
    pub(super) fn abandoned(&self, leak: &Abandoned) -> Account {
        let (owner, root) = (self.culprit_name(), &leak.newest_root);
        let (death, age) = (leak.death.in_a_sentence(), brief(leak.age));
        let mut summary = match leak.trees {
            1 => format!("{root} has run on for {age} since its parent {owner} {death}."),
            trees => format!(
                "{trees} trees, such as {root}, run on after their parent {owner} {death}; the oldest for {age}."
            ),
        };
        if leak.circumstances.parent == Parent::Connection {
            summary += " That was the end of its ssh connection.";
        }
        if let Some((supervisor, ports)) =
            leak.circumstances.failing_supervisor.as_ref().zip(self.listed_ports())
        {
            summary += &format!(
                " It holds {ports} with no supervisor, and {} has since failed to start {owner} again.",
                supervisor.name
            );
        }
        if leak.has_lost_pipes {
            summary += " Its stdin and stdout were pipes, and nobody has their other ends now.";
        }
        if let Some(reader) = &leak.reader {
            summary += &format!(" It keeps {reader} waiting for the end of its output.");
        }
        if let Some(time) = leak.unasked_for {
            let one = if leak.trees == 1 { "it" } else { "one of them" };
            summary += &format!(" The last request to {one} was noticed {} ago.", brief(time));
        }
        summary += match leak.wanted {
            _ if leak.unasked_for.is_some() => "",
            Some(Wanted::Nohup) => {
                " It was started with nohup and its output is redirected, so it may be meant to stay."
            }
            Some(Wanted::NewClient) => {
                " It has been asked for something since then, so it may be meant to stay."
            }
            Some(Wanted::KillMode) => " Its unit has KillMode=process, so it may be meant to stay.",
            None => "",
        };
        if leak.looks_like_server && leak.wanted.is_none() {
            summary += " It has a session of its own and listens, as a build server does.";
        }
        if leak.looks_like_session {
            summary += " By its name it is a login or a job, which is meant to stay.";
        }
        let outlive = agree(self.count, "outlives", "outlive");
        Account::new(format!("{} {outlive} {owner}", self.extent()), summary)
    }

    pub(super) fn maybe_abandoned(&self, leak: &MaybeAbandoned) -> Account {
        let sign = match leak.sign {
            Sign::OrphanedBrowser => "a headless browser that has lost the process that started it",
            Sign::BrowserUnderInit => {
                "a headless browser directly under an init, which is unlikely to have started it"
            }
            Sign::OutputHasNoReader => "under an adopter, and its output has no reader in sight",
            Sign::GroupLostLeader => "in a process group whose leader is gone",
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

    pub(super) fn output_held(&self, leak: &OutputHeld) -> Account {
        let (holder, reader) = (self.who(), &leak.reader);
        let stream = if leak.is_stdout { "stdout" } else { "stderr" };
        let medium = if leak.is_socket { "socket" } else { "pipe" };
        let others = match leak.trees.saturating_sub(1) {
            0 => String::new(),
            1 => " So does one more like it.".into(),
            more => format!(" So do {more} more like it."),
        };
        let doubt = if leak.may_be_log {
            " It has had requests, so that may be meant as its log."
        } else {
            ""
        };
        let mut account = Account::new(
            format!("{} keeps {} waiting for output", self.culprit_name(), reader.name),
            format!(
                "The command has exited, but the orphan {holder} still holds its {stream} {medium}, so {reader} sees no end of file.{others}{doubt}"
            ),
        );
        account.detail("holder", holder);
        account.detail("reader", reader.to_string());
        account
    }

    pub(super) fn multiplying(&self, leak: &Multiplying) -> Account {
        let (who, name, trees) = (self.who(), self.leaked_name(), leak.trees);
        let (span, extent, at_fault) = (brief(leak.span), self.extent(), self.at_fault_name());
        let (headline, opening) = match &leak.source {
            Source::Supervisor(supervisor) => (
                format!("{supervisor} has started {at_fault} {trees} times over"),
                format!(
                    "{at_fault} puts itself in the background, so {supervisor} takes it for dead and starts it again."
                ),
            ),
            Source::Program if leak.trend == Trend::Stopped => (
                format!("{at_fault} has left {name} behind"),
                format!("{at_fault} did not end what it started."),
            ),
            Source::Program => (
                format!("{at_fault} keeps leaving {name} behind"),
                format!("{at_fault} does not end what it starts."),
            ),
            Source::Command => (
                format!("{trees} copies of {name} were left behind"),
                format!("A command from {who} starts {name} and does not end it."),
            ),
            Source::Profile => (
                format!("each login leaves {name} behind"),
                format!(
                    "The profile of {at_fault} starts {name} at each login, and nothing ends it."
                ),
            ),
            Source::Unknown => (
                format!("{trees} copies of {name} may have been left behind"),
                "Who started them is unknown.".into(),
            ),
        };
        let trend = match leak.source {
            Source::Supervisor(_) => "",
            _ => self.remark(leak.trend, leak.excuse),
        };
        Account::new(
            headline,
            format!(
                "{opening} {trees} orphans, started over {span}, are running: {extent}.{trend}"
            ),
        )
    }

    pub(super) fn piling_up(&self, leak: &PilingUp) -> Account {
        let (name, copies, span) = (&leak.name, leak.copies, brief(leak.span));
        let (noun, starter) = match &leak.pile {
            Pile::Children if leak.keepers > 1 => {
                ("copies", format!("by {} and {} more of that name", self.who(), leak.keepers - 1))
            }
            Pile::Children => ("copies", format!("by {}", self.who())),
            Pile::Jobs { scheduler } => ("runs", format!("by {scheduler}")),
            Pile::Probes => ("runs", "as probes or exec commands".into()),
            Pile::Sessions => ("sessions", "from outside".into()),
        };
        let mut remark = self.remark(leak.trend, leak.excuse).to_owned();
        if leak.members == Some(Piled::Draining) {
            remark += " They were asked to stop, and each still has a silent client.";
        }
        Account::new(
            format!("{copies} {noun} of {name} have piled up"),
            format!(
                "{copies} {noun} of {name}, started {starter} over {span}, are still running: {}.{remark}",
                self.extent()
            ),
        )
    }

    pub(super) fn lock_held(&self, leak: &LockHeld) -> Account {
        let waiter = leak.waiter.as_ref();
        let name = waiter.map_or("another process", |waiter| &waiter.name);
        let waiter = waiter.map_or("a process outside --cgroup".into(), ToString::to_string);
        let taker = leak.taker.as_ref().map_or("The process that", |taker| &taker.name);
        let opening = match leak.taker {
            Some(_) => format!("{taker} took a file lock and has ended"),
            None => format!("{taker} took a file lock has ended"),
        };
        let mut account = Account::new(
            format!("{} keeps {name} waiting for a lock", self.culprit_name()),
            format!(
                "{opening}, but the orphan {} inherited it. So {waiter} cannot get it.",
                self.who()
            ),
        );
        account.detail("holder", self.who());
        account.detail("waiter", waiter);
        if let Some(holder) = &self.culprit {
            account.detail("locked file", format!("/proc/{}/fd/{}", holder.pid, leak.descriptor));
        }
        account
    }

    /// With a space before it.
    fn remark(&self, trend: Trend, excuse: Option<Excuse>) -> &'static str {
        match trend {
            _ if excuse == Some(Excuse::Clients) => {
                " Most have a silent client of their own, so they may be meant."
            }
            _ if excuse == Some(Excuse::Interactive) => {
                " A person has started this, so they may be meant."
            }
            Trend::Growing => " Their number keeps growing.",
            // A forecast has raised it, and tells of the growth.
            Trend::Unclear if self.severity > Severity::Info => "",
            Trend::Unclear => " It is too early to tell whether they keep growing.",
            Trend::Stopped => " No new one has come lately.",
        }
    }
}
