//! `reaper status --json`

use serde::{Deserialize, Serialize};

use super::{Finding, Origin, Owner, ProcessRef, Use};
use crate::labelled::labelled;

labelled!(
    /// Whether the rules act.
    Mode {
        Off = "off",
        DryRun = "dry-run",
        On = "on",
    }
);

labelled!(AnsweredBy {
    Daemon = "daemon",
    Snapshot = "snapshot",
});

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub schema: u32,
    pub source: AnsweredBy,
    pub workloads: Vec<Workload>,
    /// The worst first.
    pub findings: Vec<Finding>,
    /// The latest first.
    pub resolved: Vec<Finding>,
    /// Those with the most lasting ones first. Without a target, only where some have lasted.
    #[serde(default)]
    pub recent_reparents: Vec<RecentReparents>,
    /// Every live orphan, with `--all`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub orphans: Option<Vec<Orphan>>,
    /// What this look could not see.
    pub notes: Vec<String>,
    /// Something could not be judged, so no findings does not mean no leaks. The notes say what.
    #[serde(default)]
    pub is_incomplete: bool,
    /// Some of that is for want of a fact, of time or of the daemon's answer, so `--check` fails.
    #[serde(default)]
    pub could_not_judge: bool,
    /// `None` with no daemon.
    #[serde(default)]
    pub daemon: Option<Daemon>,
}

/// The running daemon, whatever its file says by now.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Daemon {
    pub started: String,
    pub mode: Mode,
    pub rules: usize,
    /// Why its last reload failed. It then runs on the configuration from before.
    pub reload_error: Option<String>,
}

/// `enforcement is a dry run, with 2 rules`
pub fn describe_enforcement(mode: Mode, rules: usize) -> String {
    let words = match mode {
        Mode::Off if rules == 0 => return "enforcement is off".into(),
        Mode::Off => "off",
        Mode::DryRun => "a dry run",
        Mode::On => "ON",
    };
    format!("enforcement is {words}, with {}", crate::text::counted(rules, "rule"))
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Workload {
    pub cgroup: String,
    pub container_id: Option<String>,
    pub namespace: Option<String>,
    pub pod: Option<String>,
    pub container: Option<String>,
    pub unit: Option<String>,
    #[serde(default)]
    pub image: Option<String>,
    #[serde(default)]
    pub owner: Option<Owner>,
    #[serde(default)]
    pub user: Option<String>,
    /// What a person would call it.
    pub name: String,
    /// The live ones.
    pub processes: usize,
    pub zombies: usize,
    pub orphans: usize,
    /// Since the daemon started. Unknown with no daemon.
    pub forks: Option<u64>,
    pub reparents: Option<u64>,
    /// Over the last ten minutes.
    #[serde(default)]
    pub reparents_per_minute: Option<f64>,
    pub tasks: Tasks,
}

/// Of one workload, or of those on a host that share their alerts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RecentReparents {
    pub workload: String,
    /// How many workloads it stands for. `cgroup` is the newest one's.
    pub workloads: usize,
    pub cgroup: String,
    pub owner: Option<Owner>,
    /// Ten minutes, or for how long it has been watched.
    pub seconds: u64,
    pub count: u64,
    pub per_minute: f64,
    /// Those that outlasted the zombie grace, and neither detached nor are ignored.
    pub lasting: u64,
    pub grace_seconds: u64,
    /// Those with the most lasting ones first.
    pub sources: Vec<ReparentSource>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReparentSource {
    #[serde(flatten)]
    pub origin: Origin,
    pub lasting: u64,
    /// These two only if it keeps leaving orphans that last.
    pub at_fault: Option<ProcessRef>,
    pub fix: Option<String>,
}

impl RecentReparents {
    pub fn has_fix(&self) -> bool {
        self.sources.iter().any(|source| source.fix.is_some())
    }
}

/// Against the tightest limit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tasks {
    pub current: Option<u64>,
    pub max: Option<u64>,
    pub refused: Option<u64>,
    pub seconds_to_refusal: Option<u64>,
    /// `pids.max`, `pid_max`, `threads-max` or `RLIMIT_NPROC`.
    pub limit: Option<String>,
    pub limit_cgroup: Option<String>,
    /// Other tenants are under that limit too, and `current` has their tasks.
    #[serde(default)]
    pub shared: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Orphan {
    #[serde(flatten)]
    pub process: ProcessRef,
    pub cgroup: String,
    pub workload: String,
    /// Its `count` is the size of the orphan's tree.
    #[serde(flatten)]
    pub origin: Origin,
    pub orphaned_seconds: Option<u64>,
    pub memory_bytes: Option<u64>,
    #[serde(default, rename = "use")]
    pub usage: Option<Use>,
    #[serde(default)]
    pub use_seen: Option<String>,
}

/// `138/200`, `138/200 shared`, or `138` with no limit.
impl std::fmt::Display for Tasks {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (self.current, self.max) {
            (Some(current), Some(max)) if self.shared => write!(f, "{current}/{max} shared"),
            (Some(current), Some(max)) => write!(f, "{current}/{max}"),
            (Some(current), None) => write!(f, "{current}"),
            (None, _) => f.write_str("-"),
        }
    }
}
