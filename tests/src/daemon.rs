//! A running `reaper daemon` or `reaper watch`, and what each has said.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use rustix::process::{Signal, set_parent_process_death_signal};
use serde_json::Value;

use crate::json::whole_lines;
use crate::{Lab, Metrics, PATIENCE, Workload, memory_kib, wait_for};

/// Dropping it kills it. A failing test shows its log.
pub struct Daemon {
    pub process: Child,
    pub address: String,
    log: PathBuf,
}

/// `reaper watch --json`
pub struct Watch {
    process: Child,
    output: PathBuf,
}

/// Should the test be killed, so is the child.
fn spawn(mut command: Command, stderr: &Path, sign_of_life: &str) -> Child {
    // SAFETY: the hook only makes one system call.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
    let mut child = command.stderr(File::create(stderr).unwrap()).spawn().unwrap();
    wait_for(sign_of_life, || {
        let (has_ended, said) =
            (child.try_wait().unwrap().is_some(), fs::read_to_string(stderr).unwrap());
        assert!(!has_ended, "reaper ended at once:\n{said}");
        (said.contains(sign_of_life) && said.ends_with('\n')).then_some(())
    });
    child
}

impl Daemon {
    /// Returns once it is ready.
    pub fn start(command: Command, log: PathBuf) -> Self {
        const READY: &str = "ready: metrics at http://";
        let process = spawn(command, &log, READY);
        let said = fs::read_to_string(&log).unwrap();
        let address = said.split(READY).nth(1).unwrap().split('/').next().unwrap().into();
        Self { process, address, log }
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    #[track_caller]
    pub fn wait_for_log(&self, words: &str) {
        let found = reaper_sandbox::poll(PATIENCE, || self.log().find(words));
        assert!(found.is_some(), "the daemon never said: {words}");
    }

    /// Returns once it has ended.
    pub fn stop(mut self, signal: Signal) {
        self.signal(signal);
        let status = wait_for("the daemon to end", || self.process.try_wait().unwrap());
        assert_eq!(status.success(), signal != Signal::KILL, "{status}");
    }

    pub fn signal(&self, signal: Signal) {
        crate::signal(self.process.id(), signal);
    }

    /// Its heap and stacks.
    pub fn heap_mib(&self) -> u64 {
        memory_kib(self.process.id(), "RssAnon") / 1024
    }

    /// The status code and the body.
    pub fn get(&self, path: &str) -> (u16, String) {
        let (mut stream, mut answer) = (TcpStream::connect(&self.address).unwrap(), String::new());
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream
            .write_all(
                format!("GET {path} HTTP/1.1\r\nHost: reaper\r\nConnection: close\r\n\r\n")
                    .as_bytes(),
            )
            .unwrap();
        stream.read_to_string(&mut answer).unwrap();
        (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.into())
    }

    pub fn metrics(&self) -> Metrics {
        let (status, text) = self.get("/metrics");
        assert_eq!(status, 200, "{text}");
        Metrics(text)
    }

    /// Waits until the matching samples add up to `expected`.
    #[track_caller]
    pub fn wait_for_metric(&self, name: &str, labels: &[(&str, &str)], expected: u64) {
        let mut found = None;
        reaper_sandbox::poll(PATIENCE, || {
            found = self.metrics().sum(name, labels);
            found.filter(|&sum| sum == expected)
        });
        assert_eq!(found, Some(expected), "{name} {labels:?}");
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        if std::thread::panicking() {
            eprintln!("the daemon's log:\n{}", self.log());
        }
    }
}

impl Lab {
    /// Returns once it is subscribed. One at a time.
    pub fn watch(&self, flags: &[&str]) -> Watch {
        let (mut command, output) = (
            self.reaper(&[&["watch", "--json"], flags].concat()),
            self.scratch.join("watch.jsonl"),
        );
        command.stdout(File::create(&output).unwrap());
        Watch { process: spawn(command, &self.scratch.join("watch.log"), "watching"), output }
    }
}

impl Watch {
    /// So far, with this `event`.
    pub fn events(&self, event: &str) -> Vec<Value> {
        let mut events = whole_lines(&fs::read_to_string(&self.output).unwrap());
        events.retain(|line| line["event"] == event);
        events
    }

    pub fn events_in(&self, workload: &Workload, event: &str) -> Vec<Value> {
        let mut events = self.events(event);
        events.retain(|line| line["cgroup"] == workload.path());
        events
    }

    #[track_caller]
    pub fn wait_for(&self, event: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let found = reaper_sandbox::poll(PATIENCE, || self.events(event).into_iter().find(&holds));
        found.unwrap_or_else(|| {
            panic!("no such {event} among {:#}", Value::from(self.events(event)))
        })
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
