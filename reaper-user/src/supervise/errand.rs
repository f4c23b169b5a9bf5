//! Reads that wait for as long as their process is stuck, kept off the thread that has the deadlines.
//!
//! A command line waits for the process's memory lock, and `stat` for the end of its exec.

use std::cell::RefCell;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::Duration;

/// A read takes microseconds, unless it waits for a lock or for a CPU.
const PATIENCE: Duration = Duration::from_millis(100);
/// Each stuck read keeps a thread. Past this, nothing is read that can wait.
const MAX_STUCK: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Errand {
    Stat(u32),
    CommandLine(u32),
}

#[derive(Default)]
struct Errands {
    runner: Option<Runner>,
    stuck: Vec<(Errand, JoinHandle<()>)>,
}

struct Runner {
    jobs: Sender<Box<dyn FnOnce() + Send>>,
    thread: JoinHandle<()>,
    /// Its own folder in `/proc`.
    folder: Arc<OnceLock<PathBuf>>,
}

thread_local! {
    static ERRANDS: RefCell<Option<Errands>> = const { RefCell::new(None) };
}

/// Call after the last fork, and before the job can use up the PIDs. Until then, or if there is no
/// PID even now, the caller reads by itself.
pub fn begin() {
    ERRANDS.set(Runner::start().map(|runner| Errands { runner: Some(runner), stuck: Vec::new() }));
}

/// `None` if it is stuck.
pub fn run<T: Send + 'static>(
    errand: Errand,
    read: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    ERRANDS.with_borrow_mut(|errands| match errands {
        Some(errands) => errands.run(errand, read),
        None => Some(read()),
    })
}

impl Errands {
    fn run<T: Send + 'static>(
        &mut self,
        errand: Errand,
        read: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        self.stuck.retain(|(_, thread)| !thread.is_finished());
        if self.stuck.len() >= MAX_STUCK || self.stuck.iter().any(|(stuck, _)| *stuck == errand) {
            return None;
        }
        let runner = self.runner.take().or_else(Runner::start)?;
        let (answer, answered) = mpsc::sync_channel(1);
        runner.jobs.send(Box::new(move || drop(answer.send(read())))).ok()?;
        let outcome = loop {
            match answered.recv_timeout(PATIENCE) {
                Err(RecvTimeoutError::Timeout) if runner.only_waits_for_a_cpu() => {}
                outcome => break outcome.ok().or_else(|| answered.try_recv().ok()),
            }
        };
        match outcome {
            Some(_) => self.runner = Some(runner),
            None => self.stuck.push((errand, runner.thread)),
        }
        outcome
    }
}

impl Runner {
    fn start() -> Option<Self> {
        let ((jobs, queue), folder) = (mpsc::channel::<Box<dyn FnOnce() + Send>>(), Arc::default());
        let own_folder: Arc<OnceLock<_>> = Arc::clone(&folder);
        let work = move || {
            let own = fs::read_link("/proc/thread-self").unwrap_or_default();
            own_folder.get_or_init(|| Path::new("/proc").join(own));
            queue.into_iter().for_each(|job| job());
        };
        Some(Self { jobs, thread: std::thread::Builder::new().spawn(work).ok()?, folder })
    }

    fn only_waits_for_a_cpu(&self) -> bool {
        let Some(folder) = self.folder.get() else { return true };
        fs::read_to_string(folder.join("status")).is_ok_and(|status| status.contains("\nState:\tR"))
    }
}
