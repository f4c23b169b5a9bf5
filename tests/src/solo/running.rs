//! A started script: its output, its signals and its exit.

use std::io::Read;
use std::process::Child;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use rustix::process::{Pid, Signal};

use crate::{PATIENCE, signal, wait_for, wait_until};

/// Dropping it kills the script.
pub struct Run {
    child: Child,
    pub stdout: Capture,
    pub stderr: Capture,
}

#[derive(Debug, PartialEq)]
pub struct Finished {
    /// `None` after death by a signal.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub(super) fn of(mut child: Child) -> Self {
        let stdout = Capture::of(child.stdout.take().unwrap());
        let stderr = Capture::of(child.stderr.take().unwrap());
        Self { child, stdout, stderr }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, which: Signal) {
        signal(self.pid(), which);
    }

    /// The group is the run's own, and its leader has not been collected.
    pub fn signal_group(&self, signal: Signal) {
        rustix::process::kill_process_group(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn wait(&mut self) -> Option<i32> {
        wait_for("the script to exit", || self.child.try_wait().unwrap()).code()
    }

    /// For a run that other work on the machine can starve for minutes.
    pub fn finish_within(mut self, time: std::time::Duration) -> Finished {
        reaper_sandbox::poll(time, || self.child.try_wait().unwrap());
        self.finish()
    }

    /// Waits for the exit and for the end of both streams.
    pub fn finish(mut self) -> Finished {
        let code = self.wait();
        wait_until("the end of the output", || self.stdout.has_ended() && self.stderr.has_ended());
        let finished = Finished { code, stdout: self.stdout.text(), stderr: self.stderr.text() };
        println!("exit {code:?}, stderr: {}", finished.stderr);
        finished
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// What a stream has given so far.
pub struct Capture {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Capture {
    pub fn of(mut source: impl Read + Send + 'static) -> Self {
        let bytes = Arc::<Mutex<Vec<u8>>>::default();
        let sink = bytes.clone();
        let reader = std::thread::spawn(move || {
            let mut chunk = [0; 8192];
            while let Ok(length @ 1..) = source.read(&mut chunk) {
                sink.lock().unwrap().extend(&chunk[..length]);
            }
        });
        Self { bytes, reader }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock().unwrap()).into_owned()
    }

    pub fn has_ended(&self) -> bool {
        self.reader.is_finished()
    }

    #[track_caller]
    pub fn wait_for_text(&self, wanted: &str) {
        let found = reaper_sandbox::poll(PATIENCE, || self.text().find(wanted).map(drop));
        assert!(found.is_some(), "{wanted:?} never came; got {:?}", self.text());
    }
}
