//! Logs to stderr through a thread, so that a reader who stops reading stalls nothing.

use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use log::{LevelFilter, Log, Metadata, Record};

const MAX_QUEUED_LINES: usize = 1024;

static UNWRITTEN: AtomicU64 = AtomicU64::new(0);
static DROPPED: AtomicU64 = AtomicU64::new(0);

struct Logger(SyncSender<String>);

pub fn start(level: LevelFilter) -> Result<()> {
    let (lines, queue) = sync_channel::<String>(MAX_QUEUED_LINES);
    let write = move || {
        for mut line in queue {
            let dropped = DROPPED.swap(0, Ordering::Relaxed);
            if dropped > 0 {
                line += &stamped(
                    log::Level::Warn,
                    format_args!("{dropped} log lines were dropped: stderr was not being read"),
                );
            }
            let _ = std::io::stderr().write_all(line.as_bytes());
            UNWRITTEN.fetch_sub(1, Ordering::Relaxed);
        }
    };
    std::thread::Builder::new().name("log".into()).spawn(write).context("cannot start a thread")?;
    log::set_max_level(level);
    Ok(log::set_boxed_logger(Box::new(Logger(lines)))?)
}

fn stamped(level: log::Level, message: std::fmt::Arguments<'_>) -> String {
    let now = SystemTime::now().max(SystemTime::UNIX_EPOCH);
    format!("{} {level:5} {message}\n", humantime::format_rfc3339_seconds(now))
}

impl Log for Logger {
    /// Libraries speak only when somebody is debugging.
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("reaper") || log::max_level() >= LevelFilter::Debug
    }

    fn log(&self, record: &Record<'_>) {
        if !self.enabled(record.metadata()) {
            return;
        }
        UNWRITTEN.fetch_add(1, Ordering::Relaxed);
        if self.0.try_send(stamped(record.level(), *record.args())).is_err() {
            UNWRITTEN.fetch_sub(1, Ordering::Relaxed);
            DROPPED.fetch_add(1, Ordering::Relaxed);
        }
    }

    fn flush(&self) {
        let deadline = Instant::now() + Duration::from_secs(1);
        while UNWRITTEN.load(Ordering::Relaxed) > 0 && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}
