//! Documents as people read them. Every name in them is printable already.

mod action;
mod lineage;
#[cfg(test)]
pub mod samples;
mod status;
#[cfg(test)]
mod tests;

use std::fmt::{self, Display, Write as _};
use std::io::{self, IsTerminal, Write};

use anyhow::Result;
use serde::Serialize;
pub use status::totals;

use super::options::Format;
use crate::clock::time_of_day;
use crate::report::{Checkup, Event, Happening, Severity, Verdict};

/// Where the text of a labelled line starts.
const TEXT_COLUMN: usize = 16;
const NARROWEST_TEXT: usize = 24;

/// stdout was closed, as by `head`.
#[derive(Debug)]
pub struct ReaderLeft;

impl Display for ReaderLeft {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("stdout was closed")
    }
}

impl std::error::Error for ReaderLeft {}

#[derive(Clone, Copy)]
enum Ink {
    Bold = 1,
    Dim = 2,
    Red = 31,
    Green = 32,
    Yellow = 33,
    Cyan = 36,
}

impl From<Severity> for Ink {
    fn from(severity: Severity) -> Self {
        match severity {
            Severity::Critical => Self::Red,
            Severity::Warning => Self::Yellow,
            Severity::Info => Self::Cyan,
        }
    }
}

pub struct Page {
    text: String,
    has_colour: bool,
    /// Lines are wrapped only for a terminal, so that grep finds whole ones.
    width: Option<usize>,
}

pub fn print<T: Serialize>(
    document: &T,
    format: &Format,
    write: impl FnOnce(&mut Page, &T),
) -> Result<()> {
    let mut page = Page::for_stdout();
    match format.json {
        true => page.line(serde_json::to_string(document)?),
        false => write(&mut page, document),
    }
    page.flush()
}

/// A word on stderr that is no failure.
pub fn remark(text: &str) {
    let _ = writeln!(io::stderr(), "reaper: {text}");
}

pub fn colour_is_wanted() -> bool {
    std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

impl Page {
    pub fn plain() -> Self {
        Self { text: String::new(), has_colour: false, width: None }
    }

    pub fn wrapped(width: usize) -> Self {
        Self { width: Some(width).filter(|&width| width >= 40), ..Self::plain() }
    }

    pub fn for_stdout() -> Self {
        let columns = rustix::termios::tcgetwinsize(io::stdout()).map_or(0, |size| size.ws_col);
        Self {
            has_colour: io::stdout().is_terminal() && colour_is_wanted(),
            ..Self::wrapped(columns.into())
        }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn push(&mut self, text: &str) {
        self.text += text;
    }

    pub fn flush(&mut self) -> Result<()> {
        let mut stdout = io::stdout().lock();
        match stdout
            .write_all(std::mem::take(&mut self.text).as_bytes())
            .and_then(|()| stdout.flush())
        {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(ReaderLeft.into()),
            written => {
                Ok(written.map_err(|error| anyhow::anyhow!("cannot write to stdout: {error}"))?)
            }
        }
    }

    fn line(&mut self, text: impl Display) {
        let _ = writeln!(self.text, "{text}");
    }

    fn inked(&self, ink: Ink, text: impl Display) -> String {
        if self.has_colour { format!("\x1b[{}m{text}\x1b[0m", ink as u8) } else { text.to_string() }
    }

    /// Goes on from `column`, and starts further lines there too.
    fn flow(&mut self, column: usize, text: &str) {
        let (room, mut used) = (
            self.width.map_or(usize::MAX, |width| width.saturating_sub(column).max(NARROWEST_TEXT)),
            0,
        );
        for (index, word) in text.split(' ').enumerate() {
            let escapes = word.split('\x1b').skip(1).filter_map(|rest| Some(rest.find('m')? + 2));
            let length = word.chars().count() - escapes.sum::<usize>();
            if index > 0 && used + 1 + length > room {
                let _ = write!(self.text, "\n{:column$}", "");
                used = 0;
            } else if index > 0 {
                self.text.push(' ');
                used += 1;
            }
            self.text += word;
            used += length;
        }
        self.text.push('\n');
    }

    fn paragraph(&mut self, indent: usize, text: &str) {
        self.push(&" ".repeat(indent));
        self.flow(indent, text);
    }

    fn field(&mut self, label: &str, text: impl AsRef<str>) {
        let label = self.inked(Ink::Dim, format!("  {label:0$} ", TEXT_COLUMN - 3));
        self.push(&label);
        self.flow(TEXT_COLUMN, text.as_ref());
    }

    /// The label goes only on the first line, and a long list is cut.
    fn fields(&mut self, label: &str, texts: impl ExactSizeIterator<Item = String>, most: usize) {
        let more = texts.len().saturating_sub(most);
        let shown = texts.take(most).chain((more > 0).then(|| format!("and {more} more")));
        for (index, text) in shown.enumerate() {
            self.field(if index == 0 { label } else { "" }, text);
        }
    }

    pub fn event(&mut self, event: &Event) {
        let text = match &event.happening {
            Happening::Finding { finding, .. } if finding.resolved.is_some() => {
                self.inked(Ink::Green, event)
            }
            Happening::Finding { finding, .. } => self.inked(finding.severity.into(), event),
            Happening::Action { .. } | Happening::Gap { .. } => self.inked(Ink::Bold, event),
            _ => event.to_string(),
        };
        self.line(format!("{} {text}", self.inked(Ink::Dim, time_of_day(&event.time))));
    }

    pub fn checkup(&mut self, checkup: &Checkup) {
        for check in &checkup.checks {
            let ink = match check.verdict {
                Verdict::Ok => Ink::Green,
                Verdict::Warning => Ink::Yellow,
                Verdict::Failed => Ink::Red,
            };
            self.push(&format!(
                "{} {:14}",
                self.inked(ink, format!("{:8}", check.verdict)),
                check.name
            ));
            self.flow(23, &check.detail);
        }
    }
}
