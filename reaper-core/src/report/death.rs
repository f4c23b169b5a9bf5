//! How a process ended, and the signals that it had.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::ProcessRef;
use crate::labelled::labelled;
use crate::lineage::{Ended, Ending, Reception, Signalled};
use crate::signal;
use crate::time::Calendar;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Death {
    #[serde(default, rename = "exit_time", skip_serializing_if = "Option::is_none")]
    pub time: Option<String>,
    pub exit_code: Option<u32>,
    /// The signal that killed it or, beside an exit code, that had just asked it to end.
    pub signal: Option<String>,
    /// Who called kill.
    pub sender: Option<ProcessRef>,
    pub oom: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent_death: Option<ParentDeath>,
}

/// The process had asked the kernel for this signal, for when its parent ends.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ParentDeath {
    pub parent: ProcessRef,
    /// Only the thread that forked it had ended, and the parent lived on.
    pub only_thread: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signal {
    pub signal: String,
    pub reception: Reception,
    /// `None` for the kernel, and for a parent-death signal.
    pub sender: Option<Sender>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent_death: Option<ParentDeath>,
    /// Of the latest, if it came several times in a row.
    pub sent: String,
    /// It came at least so often. The kernel reports one repeat a second.
    pub times: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sender {
    #[serde(flatten)]
    pub process: ProcessRef,
    /// On the host.
    pub uid: u32,
    pub user: Option<String>,
    /// `None` outside `--cgroup`.
    pub cgroup: Option<String>,
    pub workload: Option<String>,
    /// Names by birth within its workload, its own last.
    pub lineage: Vec<String>,
    /// It comes from a probe or an exec session.
    pub entered: bool,
}

labelled!(DeathCause {
    Oom = "oom",
    ParentDeath = "parent-death",
    Signal = "signal",
});

/// A death in the history. It is the latest of `count` that were alike.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeptDeath {
    pub time: String,
    pub process: ProcessRef,
    pub started: String,
    pub cgroup: String,
    pub workload: String,
    /// Names by birth within its workload, its own last.
    pub lineage: Vec<String>,
    pub cause: DeathCause,
    #[serde(flatten)]
    pub death: Death,
    /// The oldest first.
    pub signals: Vec<Signal>,
    pub count: u64,
    pub first_time: String,
    /// Those that it counts had various lineages, and only the signal and its sender in common.
    #[serde(default)]
    pub is_mixed: bool,
}

impl ParentDeath {
    pub fn of(sent: &Signalled) -> Option<Self> {
        let only_thread = sent.parent_death? == Ended::ForkingThread;
        Some(Self { parent: sent.sender.as_ref()?.process.clone(), only_thread })
    }
}

impl From<&Ending> for Death {
    fn from(ending: &Ending) -> Self {
        Self {
            time: None,
            exit_code: ending.exit_code(),
            signal: ending.signal().map(signal::name),
            sender: ending.killer().map(|sender| sender.process.clone()),
            oom: ending.oom,
            parent_death: ending.signalled.as_deref().and_then(ParentDeath::of),
        }
    }
}

impl Death {
    /// With its time, if that was seen.
    pub fn dated(ending: &Ending, calendar: Calendar) -> Self {
        Self { time: ending.witnessed.then(|| calendar.rfc3339(ending.at)), ..ending.into() }
    }

    /// To follow a subject: `exited 1`, `was killed by SIGKILL`.
    pub fn in_a_sentence(&self) -> String {
        let was_killed = self.oom || (self.exit_code.is_none() && self.signal.is_some());
        format!("{}{self}", if was_killed { "was " } else { "" })
    }
}

/// `exited 1`, `killed by timeout (SIGKILL)`, `exited 0 after SIGTERM from npm`.
impl fmt::Display for Death {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.oom {
            return write!(f, "killed by the OOM killer");
        }
        if let Some(signal) = self.signal.as_ref().filter(|_| self.parent_death.is_some()) {
            return match self.exit_code {
                Some(code) => write!(f, "exited {code} after its parent-death signal ({signal})"),
                None => write!(f, "ended by its parent-death signal ({signal})"),
            };
        }
        match (self.exit_code, &self.signal, self.sender.as_ref().map(|sender| &sender.name)) {
            (Some(code), Some(signal), Some(name)) => {
                write!(f, "exited {code} after {signal} from {name}")
            }
            (Some(code), Some(signal), None) => write!(f, "exited {code} after {signal}"),
            (Some(code), None, _) => write!(f, "exited {code}"),
            (None, Some(signal), Some(name)) => write!(f, "killed by {name} ({signal})"),
            (None, Some(signal), None) => write!(f, "killed by {signal}"),
            (None, None, _) => write!(f, "ended unseen"),
        }
    }
}

/// `SIGTERM (handled) from pkill (PID 7) as root, in cron.service: cron > sweep.sh > pkill`
impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.signal)?;
        f.write_str(match self.reception {
            Reception::Delivered => "",
            Reception::Handled => " (handled)",
            Reception::Ignored => " (ignored)",
            Reception::Dropped => " (dropped: PID 1 has no handler)",
        })?;
        match (&self.parent_death, &self.sender) {
            (Some(ParentDeath { parent, only_thread: true }), _) => write!(
                f,
                ", its parent-death signal: the thread that forked it ended, while its parent {parent} lived on. Nobody called kill"
            ),
            (Some(ParentDeath { parent, .. }), _) => {
                write!(
                    f,
                    ", its parent-death signal: its parent {parent} ended. Nobody called kill"
                )
            }
            (None, Some(sender)) => write!(f, " from {sender}"),
            (None, None) => write!(f, " from the kernel"),
        }
    }
}

impl fmt::Display for Sender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.user {
            Some(user) => write!(f, "{} as {user}", self.process),
            None => write!(f, "{} as uid {}", self.process, self.uid),
        }?;
        match &self.workload {
            Some(workload) if self.entered => {
                write!(f, ", in an exec session or probe of {workload}")
            }
            Some(workload) => write!(f, ", in {workload}"),
            None => write!(f, ", in no workload that reaper watches"),
        }?;
        match self.lineage.len() {
            0 | 1 => Ok(()),
            _ => write!(f, ": {}", self.lineage.join(" > ")),
        }
    }
}
