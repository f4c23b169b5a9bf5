//! The helper's work on x86-64: the zombies in batches, with one short pause for each batch.

mod borrowed;
mod frame;
mod memory;
mod pause;
mod rseq;
mod tracee;
mod zombie;

use std::thread;
use std::time::Duration;

use super::Refusal;
use super::adopter::Adopter;
use super::protocol::{Job, Report};
use pause::Target;
use tracee::STOP_LIMIT;
use zombie::Zombie;

/// Also the bound on open pidfds.
const MAX_BATCH: usize = 64;
/// The least time that the adopter runs between two pauses.
const REST: Duration = Duration::from_millis(2);
const MAX_FRUITLESS_PAUSES: u32 = 20;

/// `report` is called only while detached, and says whether to go on.
///
/// After an error the calling thread must exit, since it may still be the tracer of a thread that
/// did not stop. A report could block, so the one for the failed batch is left in `unsent`.
pub fn work(
    job: &Job,
    mut report: impl FnMut(&Report) -> bool,
    unsent: &mut Option<Report>,
) -> Result<(), Refusal> {
    let target = Target::prepare(Adopter::examine(job.adopter)?)?;
    let mut waiting = job.zombies.iter();
    let mut batch = Vec::with_capacity(MAX_BATCH);
    let mut fruitless = 0;
    loop {
        let more = waiting.by_ref().take(MAX_BATCH - batch.len());
        batch.extend(more.map(|&zombie| Zombie::examine(zombie, target.pid(), target.depth)));
        let (pause, result) = target.collect(&mut batch);
        let outcomes: Vec<_> = batch.iter().map_while(Zombie::outcome).collect();
        batch.drain(..outcomes.len());
        fruitless = if outcomes.is_empty() { fruitless + 1 } else { 0 };
        let progress = Report::Batch { outcomes, pause };
        if result.is_err() {
            *unsent = Some(progress);
            return result;
        }
        let may_go_on = report(&progress);
        if batch.is_empty() && waiting.len() == 0 {
            return Ok(());
        }
        if !may_go_on {
            return Err(Refusal::Interrupted);
        }
        if fruitless > 0 {
            // It may have been stopped or frozen since the first look.
            Adopter::examine(job.adopter)?;
        }
        if fruitless == MAX_FRUITLESS_PAUSES {
            return Err(Refusal::Restless);
        }
        if let Some(pause) = pause {
            thread::sleep(pause.clamp(REST, STOP_LIMIT));
        }
    }
}
