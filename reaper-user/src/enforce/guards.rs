//! The processes that are never signalled, whoever asks.

use procfs::process::Process as ProcEntry;

use crate::diagnose::Scene;
use crate::lineage::Process;
use crate::program::Role;
use crate::report::Kind;
use crate::workload::Workload;

const MAX_ANCESTORS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protection {
    Own,
    Moved,
    Runtime,
    Entered,
    Ignored,
    MayBeIgnored,
    Init,
}

/// What an action is about.
#[derive(Clone, Copy)]
pub struct Ground<'a> {
    pub workload: &'a Workload,
    pub kind: Kind,
    /// The PIDs of reaper, of the command that asked, and of their ancestors.
    pub own: &'a [u32],
}

impl Protection {
    pub fn of(scene: &Scene<'_>, ground: Ground<'_>, process: &Process) -> Option<Self> {
        let Ground { workload, own, .. } = ground;
        Some(match () {
            () if own.contains(&process.pid) => Self::Own,
            () if !process.is_watched()
                || process.pid == 0
                || process.workload() != Some(workload.id) =>
            {
                Self::Moved
            }
            () if process.role() == Role::Runtime => Self::Runtime,
            () if scene.is_entered(process) => Self::Entered,
            () => {
                let init = process.is_init().then_some(Self::Init);
                return Self::of_name(scene, ground, process.name()).or(init);
            }
        })
    }

    /// What the ignore entries say of this name.
    pub fn of_name(scene: &Scene<'_>, ground: Ground<'_>, name: &str) -> Option<Self> {
        let Ground { workload, kind, .. } = ground;
        match scene.ignores.cover(workload, kind, &[name]) {
            true => Some(Self::Ignored),
            false => scene.ignores.may_cover(workload, kind, &[name]).then_some(Self::MayBeIgnored),
        }
    }

    /// A browser's sandbox is a namespace, and what runs in it is as abandoned as the browser.
    pub fn covers_descendants(self) -> bool {
        self != Self::Init
    }

    pub fn reason(self) -> &'static str {
        match self {
            Self::Own => "reaper runs in it or below it",
            Self::Moved => "it is in another workload",
            Self::Runtime => "it is a container runtime",
            Self::Entered => "it is a live exec command",
            Self::Ignored => "the configuration ignores it",
            Self::MayBeIgnored => {
                "its container's names are unknown, so an ignore entry may cover it"
            }
            Self::Init => "it is a PID namespace's init",
        }
    }
}

/// From `/proc`, because the table knows nothing beyond `--cgroup`.
pub fn with_ancestors(pids: &[u32]) -> Vec<u32> {
    let parent = |&pid: &u32| Some(ProcEntry::new(pid as i32).ok()?.stat().ok()?.ppid as u32);
    let upwards = |&pid: &u32| {
        std::iter::successors(Some(pid), parent).take_while(|&pid| pid != 0).take(MAX_ANCESTORS)
    };
    pids.iter().flat_map(upwards).collect()
}
