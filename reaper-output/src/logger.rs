//! Logs to stderr through a thread, so that a reader who stops reading stalls nothing.

use std::io::Write;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use log::{Level, LevelFilter, Log, Metadata, Record};
use serde_json::json;

const MAX_QUEUED_LINES: usize = 1024;

static UNWRITTEN: AtomicU64 = AtomicU64::new(0);
static DROPPED: AtomicU64 = AtomicU64::new(0);
static STYLE: OnceLock<Style> = OnceLock::new();

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

struct Logger {
    lines: SyncSender<String>,
    style: Style,
}

#[derive(Clone, Copy)]
struct Style {
    format: LogFormat,
    /// The journal has its own times, and takes a priority from the start of each line.
    is_for_journal: bool,
}

pub fn start(level: LevelFilter, format: LogFormat) -> Result<()> {
    let style = Style { format, is_for_journal: stderr_is_journal() };
    let (lines, queue) = sync_channel::<String>(MAX_QUEUED_LINES);
    let write = move || {
        for mut line in queue {
            let dropped = DROPPED.swap(0, Ordering::Relaxed);
            if dropped > 0 {
                let message =
                    format!("{dropped} log lines were dropped: stderr was not being read");
                line += &style.line(Level::Warn, &message);
            }
            let _ = std::io::stderr().write_all(line.as_bytes());
            UNWRITTEN.fetch_sub(1, Ordering::Relaxed);
        }
    };
    std::thread::Builder::new().name("log".into()).spawn(write).context("cannot start a thread")?;
    log::set_max_level(level);
    log::set_boxed_logger(Box::new(Logger { lines, style }))?;
    STYLE.get_or_init(|| style);
    Ok(())
}

/// Why the command has failed, whatever the level of the log.
pub fn last_words(error: &str) {
    let line =
        match STYLE.get().filter(|style| style.is_for_journal || style.format == LogFormat::Json) {
            Some(style) => style.line(Level::Error, error),
            None => format!("reaper: {error}\n"),
        };
    let _ = std::io::stderr().write_all(line.as_bytes());
}

/// A service's children inherit the variable, also where their stderr goes elsewhere.
fn stderr_is_journal() -> bool {
    let stream = std::env::var("JOURNAL_STREAM").unwrap_or_default();
    rustix::fs::fstat(std::io::stderr())
        .is_ok_and(|it| stream == format!("{}:{}", it.st_dev, it.st_ino))
}

impl Style {
    fn line(self, level: Level, message: &str) -> String {
        let time = humantime::format_rfc3339_seconds(SystemTime::now().max(SystemTime::UNIX_EPOCH));
        let priority = match level {
            _ if !self.is_for_journal => "",
            Level::Error => "<3>",
            Level::Warn => "<4>",
            Level::Info => "<6>",
            Level::Debug | Level::Trace => "<7>",
        };
        match self.format {
            LogFormat::Json => {
                let level = level.as_str().to_lowercase();
                format!(
                    "{priority}{}\n",
                    json!({"time": time.to_string(), "level": level, "message": message})
                )
            }
            LogFormat::Text if self.is_for_journal => {
                message.lines().map(|line| format!("{priority}{line}\n")).collect()
            }
            LogFormat::Text => format!("{time} {level:5} {message}\n"),
        }
    }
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
        if self.lines.try_send(self.style.line(record.level(), &record.args().to_string())).is_err()
        {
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
