//! What the helper reads from stdin, and the lines it writes to stdout. All of it is JSON.

use std::io::{self, Read};
use std::time::Duration;

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::{Left, Refusal};
use reaper_core::ids::Identity;

pub const HELPER_COMMAND: &str = "collect-helper";

const MAX_ZOMBIES: usize = 1 << 20;
const MAX_JOB_BYTES: u64 = 64 * (MAX_ZOMBIES as u64 + 2);

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Job {
    pub adopter: Identity,
    pub zombies: Vec<Identity>,
}

impl Job {
    /// Drops repeats, so that each zombie has one outcome.
    pub fn new(adopter: Identity, zombies: &[Identity]) -> Result<Self, Refusal> {
        if zombies.len() > MAX_ZOMBIES {
            return Err(Refusal::Failed(format!("collect takes at most {MAX_ZOMBIES} zombies")));
        }
        let mut seen = FxHashSet::default();
        let zombies = zombies.iter().copied().filter(|&zombie| seen.insert(zombie)).collect();
        Ok(Self { adopter, zombies })
    }

    /// A job cut off by its writer's death is not valid JSON, so no part of it is done.
    pub fn from_stdin() -> Result<Self, Refusal> {
        let job: Self = serde_json::from_reader(io::stdin().lock().take(MAX_JOB_BYTES))
            .map_err(|error| Refusal::Failed(format!("cannot read the job: {error}")))?;
        Self::new(job.adopter, &job.zombies)
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Report {
    /// Outcomes for the job's next zombies, in its order.
    Batch {
        outcomes: Vec<Result<(), Left>>,
        pause: Option<Duration>,
    },
    End(Result<(), Refusal>),
}
