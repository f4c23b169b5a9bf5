//! What one daemon hands to the next. `docs/state.md` describes the file.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::diagnose::{StoredFinding, StoredPressure};
use crate::enforce::policy::StoredPolicy;
use crate::ids::WorkloadId;
use crate::lineage::{StoredEnds, StoredProcess};
use crate::lines;
pub use crate::lines::Unreadable;
use crate::time::{Moment, Timestamp};
use crate::workload::Workload;

const FORMAT: &str = "reaper checkpoint";
const VERSION: u32 = 1;
/// No file that reaper writes is larger.
pub const MAX_BYTES: usize = 64 << 20;
/// Past either, a workload's further lines are left out. It can always have the third.
const MAX_OF_A_WORKLOAD: usize = 24 << 20;
const MAX_SHARED: usize = 48 << 20;
const RESERVED: usize = 64 << 10;
/// For the lines that belong to no workload.
const LAST_LINES: usize = 4 << 20;

/// Times, PIDs and cgroups mean the same only to a daemon with the same site.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Site {
    pub boot_id: String,
    pub pid_namespace: u64,
    /// The hierarchy and id of `--cgroup`.
    pub scope: Option<(usize, u64)>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Saved {
    pub site: Site,
    pub at: Moment,
    pub time: Timestamp,
    /// The daemon wrote it as it stopped. Otherwise it may have watched for long after.
    pub is_last: bool,
    /// Its processes have all their names, and what was seen of their use.
    #[serde(default)]
    pub has_all_evidence: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Line {
    Saved(Saved),
    Workload(Workload),
    Finding(Box<StoredFinding>),
    Pressure(StoredPressure),
    Ends(StoredEnds),
    Process(StoredProcess),
    Policy(StoredPolicy),
    /// How many lines came between the header and this, and how many did not fit.
    End {
        lines: usize,
        left_out: usize,
    },
}

pub struct Checkpoint {
    pub(crate) saved: Saved,
    pub(crate) lines: Vec<Line>,
    /// Lines that did not fit when it was written, or that this version does not know.
    pub(crate) skipped: usize,
}

/// Each workload's most valuable lines must come first.
pub(crate) fn encode(saved: Saved, all: impl Iterator<Item = Line>) -> Vec<u8> {
    let mut file = lines::begin(FORMAT, VERSION);
    let (mut count, mut left_out) = (0, 0);
    let mut used: FxHashMap<Option<WorkloadId>, usize> = FxHashMap::default();
    for line in std::iter::once(Line::Saved(saved)).chain(all) {
        let (own, before) = (used.entry(line.workload()).or_default(), file.len());
        let has_room = *own < RESERVED || (*own < MAX_OF_A_WORKLOAD && before < MAX_SHARED);
        if has_room && before < MAX_BYTES - LAST_LINES {
            lines::append(&mut file, &line);
            *own += file.len() - before;
            count += 1;
        } else {
            left_out += 1;
        }
    }
    lines::append(&mut file, &Line::End { lines: count, left_out });
    file
}

/// All or nothing: a lineage with holes in it could put a leak on the wrong process.
pub fn decode(file: &[u8]) -> Result<Checkpoint, Unreadable> {
    let (mut lines, mut count) = (Vec::new(), 0);
    for json in lines::open(file, FORMAT, VERSION)? {
        lines.extend(lines::parse::<Line>(json.ok_or(Unreadable::Damaged)?));
        count += 1;
    }
    let unknown = count - lines.len();
    let Some(Line::End { lines: written, left_out }) = lines.pop() else {
        return Err(Unreadable::Damaged);
    };
    if written != count - 1 || lines.is_empty() {
        return Err(Unreadable::Damaged);
    }
    match lines.remove(0) {
        Line::Saved(saved) => {
            Ok(Checkpoint { saved, lines, skipped: left_out.saturating_add(unknown) })
        }
        _ => Err(Unreadable::Damaged),
    }
}

impl Line {
    pub fn workload(&self) -> Option<WorkloadId> {
        match self {
            Self::Workload(workload) => Some(workload.id),
            Self::Finding(finding) => Some(finding.workload),
            Self::Pressure(pressure) => pressure.workload(),
            Self::Ends(ends) => Some(ends.workload),
            Self::Process(process) => process.workload(),
            Self::Saved(_) | Self::Policy(_) | Self::End { .. } => None,
        }
    }
}
