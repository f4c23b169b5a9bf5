//! Threads for calls that can block for ever. The first ones start with the engine, since a host
//! that has run out of PIDs, which is when reaper matters, would give it none later.

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError, Weak, mpsc};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{Instant, timeout_at};

use reaper_core::ids::WorkloadId;

/// What a job can get stuck on. While one is stuck, its lane takes no other, so that each thing
/// which hangs costs one thread.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// Its processes' command lines and PSS, which wait for a process's memory lock.
    Workload(Option<WorkloadId>),
    /// The same, for a container with all that is nested in it.
    Container(String),
    Descriptors,
    RuntimeFiles(PathBuf),
    Units,
    Users,
    AuditWrite,
    AuditRead,
    Configuration,
    StateWrite,
    StateRead,
    Ancestors,
    Adopter(u32),
}

type Job = Box<dyn FnOnce() + Send>;

pub struct Pool {
    name: &'static str,
    /// How many threads it tries to keep free of stuck jobs.
    wanted: usize,
    most: usize,
    threads: Cell<usize>,
    jobs: mpsc::Sender<Job>,
    queue: Arc<Mutex<mpsc::Receiver<Job>>>,
    /// Jobs that were given up while they ran. Each holds its token until it returns.
    stuck: RefCell<Vec<(Lane, Weak<()>)>>,
}

/// A job under way. Dropping it gives the job up, and one that had not begun never does.
pub struct Pending<'a, T> {
    pool: &'a Pool,
    lane: Lane,
    results: UnboundedReceiver<T>,
    running: Arc<Mutex<Weak<()>>>,
}

impl Pool {
    pub fn start(name: &'static str, wanted: usize, most: usize) -> Result<Self> {
        let (jobs, queue) = mpsc::channel();
        let queue = Arc::new(Mutex::new(queue));
        let pool =
            Self { name, wanted, most, threads: Cell::new(0), jobs, queue, stuck: <_>::default() };
        (0..wanted).try_for_each(|_| pool.add_thread()).context("cannot start a thread")?;
        Ok(pool)
    }

    fn add_thread(&self) -> std::io::Result<()> {
        let queue = self.queue.clone();
        let next = move || queue.lock().unwrap_or_else(PoisonError::into_inner).recv().ok();
        let work = move || std::iter::from_fn(next).for_each(|job: Job| job());
        std::thread::Builder::new().name(self.name.into()).spawn(work)?;
        self.threads.update(|threads| threads + 1);
        Ok(())
    }

    /// The job sends its results as it has them, and should stop once that fails. `None` if the
    /// lane is stuck, or every thread is.
    pub fn submit<T: Send + 'static>(
        &self,
        lane: Lane,
        job: impl FnOnce(&UnboundedSender<T>) + Send + 'static,
    ) -> Option<Pending<'_, T>> {
        let mut stuck = self.stuck.borrow_mut();
        stuck.retain(|(_, token)| token.strong_count() > 0);
        let is_short = || self.threads.get() < (stuck.len() + self.wanted).min(self.most);
        while is_short() && self.add_thread().is_ok() {}
        if stuck.len() >= self.threads.get() || stuck.iter().any(|(other, _)| *other == lane) {
            return None;
        }
        let ((sender, results), running) = (unbounded_channel(), Arc::<Mutex<_>>::default());
        let shared = running.clone();
        let unless_given_up = move || {
            let token = Arc::new(());
            *shared.lock().unwrap_or_else(PoisonError::into_inner) = Arc::downgrade(&token);
            if !sender.is_closed() {
                job(&sender);
            }
            // Before the sender, whose end tells the caller that the job is over.
            drop(token);
        };
        self.jobs.send(Box::new(unless_given_up)).ok()?;
        Some(Pending { pool: self, lane, results, running })
    }

    /// `None` if it took too long, or its lane is stuck.
    pub async fn run<T: Send + 'static>(
        &self,
        lane: Lane,
        timeout: Duration,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let pending = self.submit(lane, |results| drop(results.send(job())))?;
        pending.results_by(Instant::now() + timeout).await.0.pop()
    }
}

impl<T> Pending<'_, T> {
    /// What it has sent by then, and whether that is all.
    pub async fn results_by(mut self, deadline: Instant) -> (Vec<T>, bool) {
        let mut results = Vec::new();
        // What has arrived is taken even when this thread was too slow to meet the deadline.
        while let Ok(count) = timeout_at(deadline, self.results.recv_many(&mut results, 4096)).await
        {
            if count == 0 {
                return (results, true);
            }
            if Instant::now() >= deadline {
                break;
            }
        }
        let is_whole = self.results.is_closed();
        self.results.close();
        results.extend(std::iter::from_fn(|| self.results.try_recv().ok()));
        (results, is_whole)
    }
}

impl<T> Drop for Pending<'_, T> {
    fn drop(&mut self) {
        self.results.close();
        let token = self.running.lock().unwrap_or_else(PoisonError::into_inner).clone();
        if token.strong_count() > 0 {
            self.pool.stuck.borrow_mut().push((self.lane.clone(), token));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONG: Duration = Duration::from_secs(60);

    #[tokio::test]
    async fn a_stuck_lane_is_skipped_until_it_recovers_and_others_are_not() {
        // With no room for a further thread, as on a host that is out of PIDs.
        let pool = Pool::start("test", 2, 2).unwrap();
        let ((release, released), (begin, begun)) = (mpsc::channel::<()>(), mpsc::channel());
        let hang = move |results: &UnboundedSender<_>| {
            results.send(1).unwrap();
            begin.send(()).unwrap();
            let _ = released.recv();
        };
        let pending = pool.submit(Lane::AuditRead, hang).unwrap();
        begun.recv().unwrap();
        assert_eq!(pending.results_by(Instant::now()).await, (vec![1], false));
        assert_eq!(pool.run(Lane::AuditRead, LONG, || 2).await, None);
        assert_eq!(pool.run(Lane::AuditWrite, LONG, || 3).await, Some(3));

        drop(release);
        let deadline = Instant::now() + LONG;
        while pool.run(Lane::AuditRead, LONG, || 4).await != Some(4) {
            assert!(Instant::now() < deadline, "the lane was never tried again");
            std::thread::yield_now();
        }
    }
}
