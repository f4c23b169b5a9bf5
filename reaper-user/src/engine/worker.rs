//! Threads for calls that can block. They start with the engine, since a host that has run out
//! of PIDs, which is when reaper matters, would give it none later.

use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::oneshot;

const MAX_QUEUED_JOBS: usize = 32;

/// One for each thing that can hang, so that it holds up nothing else.
pub struct Workers {
    /// Command lines and PSS, which wait for a process's memory lock.
    pub memory: Worker,
    pub descriptors: Worker,
    /// The container runtimes' files.
    pub names: Worker,
    /// The audit log, and the helper that collects.
    pub actions: Worker,
}

pub struct Worker(SyncSender<Box<dyn FnOnce() + Send>>);

impl Workers {
    pub fn start() -> Result<Self> {
        Ok(Self {
            memory: Worker::start("memory")?,
            descriptors: Worker::start("descriptors")?,
            names: Worker::start("names")?,
            actions: Worker::start("actions")?,
        })
    }
}

impl Worker {
    fn start(name: &str) -> Result<Self> {
        let (jobs, queue) = sync_channel::<Box<dyn FnOnce() + Send>>(MAX_QUEUED_JOBS);
        let thread = std::thread::Builder::new().name(name.into());
        thread
            .spawn(move || queue.into_iter().for_each(|job| job()))
            .context("cannot start a thread")?;
        Ok(Self(jobs))
    }

    /// `None` if it took too long. A job that had not begun by then never does.
    pub async fn run<T: Send + 'static>(
        &self,
        patience: Duration,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let (reply, result) = oneshot::channel();
        let unless_given_up = move || {
            if !reply.is_closed() {
                let _ = reply.send(job());
            }
        };
        self.0.try_send(Box::new(unless_given_up)).ok()?;
        tokio::time::timeout(patience, result).await.ok()?.ok()
    }
}
