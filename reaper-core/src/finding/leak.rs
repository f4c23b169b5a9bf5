//! The facts that are particular to each kind of finding.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{MisreadExit, PidPressure, StopIgnored};
use crate::ids::ProcessRef;
use crate::kind::Kind;
use crate::report::Death;
use crate::workload::names::Runtime;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Leak {
    UnreapedOrphans(UnreapedOrphans),
    UnreapedChildren(UnreapedChildren),
    Abandoned(Abandoned),
    /// Who the parent was, and how it ended, is unknown.
    MaybeAbandoned(MaybeAbandoned),
    /// No finding, but what `reaper clean PID` acts on: the tree below this root.
    Picked(ProcessRef),
    OutputHeld(OutputHeld),
    Multiplying(Multiplying),
    PidPressure(PidPressure),
    StuckExit(StuckExit),
    PilingUp(PilingUp),
    LockHeld(LockHeld),
    StopIgnored(StopIgnored),
    MisreadExit(MisreadExit),
}

impl Leak {
    pub fn kind(&self) -> Kind {
        match self {
            Self::UnreapedOrphans(_) => Kind::UnreapedOrphans,
            Self::UnreapedChildren(_) => Kind::UnreapedChildren,
            Self::Abandoned(_) | Self::MaybeAbandoned(_) | Self::Picked(_) => Kind::Abandoned,
            Self::OutputHeld(_) => Kind::OutputHeld,
            Self::Multiplying(_) => Kind::Multiplying,
            Self::PidPressure(_) => Kind::PidPressure,
            Self::StuckExit(_) => Kind::StuckExit,
            Self::PilingUp(_) => Kind::PilingUp,
            Self::LockHeld(_) => Kind::LockHeld,
            Self::StopIgnored(_) => Kind::StopIgnored,
            Self::MisreadExit(_) => Kind::MisreadExit,
        }
    }

    pub fn is_of_zombies(&self) -> bool {
        matches!(self, Self::UnreapedOrphans(_) | Self::UnreapedChildren(_))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UnreapedOrphans {
    /// The age of the oldest zombie, if every exit was seen.
    pub oldest: Option<Duration>,
    pub habit: AdopterHabit,
    pub adopter_is_subreaper: bool,
    /// Otherwise it is an init or a runtime, which is made to collect.
    pub adopter_is_application: bool,
    /// How many may be the adopter's own children.
    pub unknown_parentage: usize,
    pub runtime: Option<Runtime>,
    pub can_be_collected: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AdopterHabit {
    Stopped,
    CollectsSome,
    /// reaper has watched all of its life.
    NeverCollected,
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UnreapedChildren {
    /// The age of the oldest zombie, if every exit was seen.
    pub oldest: Option<Duration>,
    pub habit: ParentHabit,
    /// How many more of the culprit's name do the same.
    pub other_parents: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ParentHabit {
    Stopped,
    Tracer,
    InheritedByExec,
    /// It has a handler for SIGCHLD, and was started with that signal blocked.
    InheritedMask,
    DoesNotWait,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Abandoned {
    pub trees: usize,
    pub newest_root: ProcessRef,
    /// How that root's parent ended.
    pub death: Death,
    /// Since the oldest root was orphaned.
    pub age: Duration,
    /// It has a session of its own and listens.
    pub looks_like_server: bool,
    pub looks_like_session: bool,
    pub wanted: Option<Wanted>,
    /// Of trees that were asked for something: since the last request, once that is over a day.
    #[serde(default)]
    pub unasked_for: Option<Duration>,
    /// Its parent exited 0, and had spoken to it over stdin and stdout.
    #[serde(default)]
    pub has_lost_pipes: bool,
    /// Who waits for the end of its output.
    #[serde(default)]
    pub reader: Option<ProcessRef>,
    pub circumstances: Circumstances,
}

/// How a tree shows that it is meant to stay.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Wanted {
    Nohup,
    /// Something has asked it for something.
    NewClient,
    KillMode,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Circumstances {
    pub parent: Parent,
    pub group: Group,
    /// The ancestor that signalled the parent.
    pub caller: Option<ProcessRef>,
    /// It keeps starting the program again, in vain, while the tree holds the ports.
    pub failing_supervisor: Option<ProcessRef>,
    #[serde(default)]
    pub supervision: Option<Supervision>,
}

/// The tree comes from a service.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Supervision {
    /// It may be unknown for a systemd unit.
    pub supervisor: Option<String>,
    /// The process that the supervisor started has ended too.
    pub has_lost_main: bool,
}

/// What the dead parent was.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Parent {
    #[default]
    Program,
    ShellWithOneChild,
    ShellWithChildren,
    Pipeline,
    /// sshd's process for one connection.
    Connection,
    /// Such as `su` or `timeout`.
    Unchangeable,
}

/// The orphans' process group. The later ones are the harder to reach.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Group {
    /// The dead parent led it, or a dead ancestor did.
    OfParent,
    /// Its leader lives.
    Shared,
    #[default]
    Unknown,
    /// The orphan got the signal that ended its parent, and lived.
    Signalled,
    Own,
    OwnSession,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MaybeAbandoned {
    pub oldest_root: ProcessRef,
    /// Since that root started.
    pub age: Duration,
    pub sign: Sign,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Sign {
    OrphanedBrowser,
    BrowserUnderInit,
    OutputHasNoReader,
    GroupLostLeader,
    DidNotDetach,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OutputHeld {
    pub trees: usize,
    pub reader: ProcessRef,
    pub is_stdout: bool,
    pub is_socket: bool,
    /// The holder is in use, and the reader may only be keeping its log.
    #[serde(default)]
    pub may_be_log: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Multiplying {
    pub trees: usize,
    /// From the first birth to the last.
    pub span: Duration,
    pub trend: Trend,
    pub source: Source,
    #[serde(default)]
    pub excuse: Option<Excuse>,
}

/// Of a population.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Trend {
    /// None has been born for much longer than usual.
    Stopped,
    /// They are too few or too young to say.
    Unclear,
    Growing,
}

/// What leaves the orphans.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Source {
    /// The one that is at fault.
    Program,
    /// A command line with no program of its own, as in a crontab or a probe.
    Command,
    /// What a shell runs at each login.
    Profile,
    /// It restarts a program that daemonizes.
    Supervisor(String),
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PilingUp {
    /// Of the program that piles up.
    pub name: String,
    pub copies: usize,
    /// How many parents of one name have a pile.
    pub keepers: usize,
    /// From the first birth to the last.
    pub span: Duration,
    pub pile: Pile,
    pub trend: Trend,
    pub excuse: Option<Excuse>,
    #[serde(default)]
    pub members: Option<Piled>,
}

/// What the members of a pile are, where that changes the advice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Piled {
    Browsers,
    /// They were asked to stop, and wait for a silent client.
    Draining,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Pile {
    /// Of the culprit.
    Children,
    Jobs {
        scheduler: String,
    },
    /// Started inside a container from outside.
    Probes,
    Sessions,
}

/// Why a pile-up may be meant, however it grows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Excuse {
    Interactive,
    /// Too few are without a silent client of their own.
    Clients,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LockHeld {
    /// The culprit's, for the locked file.
    pub descriptor: u32,
    /// `None` if it is none of the culprit's known ancestors.
    pub taker: Option<ProcessRef>,
    /// `None` if it is beyond `--cgroup`.
    pub waiter: Option<ProcessRef>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StuckExit {
    pub first: ProcessRef,
    /// For how long that one has been exiting, if its exit was seen.
    pub length: Option<Duration>,
    pub blocker: Blocker,
}

/// Why the culprit keeps an exit from finishing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Blocker {
    InKernel,
    Stopped,
    DoesNotCollect,
}
