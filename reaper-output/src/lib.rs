//! What reaper's programs print: documents as people read them, and the log. Every name in a
//! document is printable already.

mod action;
mod death;
mod history;
pub mod logger;
mod markdown;
mod reparents;
#[cfg(test)]
mod samples;
mod status;
mod story;
#[cfg(test)]
mod tests;
mod tree;

use std::fmt::{self, Display, Write as _};
use std::io::{self, IsTerminal, Write};

use anstyle::{AnsiColor, Style};
use anyhow::Result;
use clap::builder::BoolishValueParser;
use serde::Serialize;
pub use status::totals;
pub use tree::Siblings;

/// The exit status of a command that found something wrong, refused, or left something undone.
pub const NOT_WELL: u8 = 1;
/// That of a command that failed itself. clap gives 2 for wrong usage.
pub const OWN_FAILURE: u8 = 3;

use reaper_core::report::{Checkup, Event, EventKind, Severity, Verdict};
use reaper_core::time::time_of_day;

/// Where the text of a labelled line starts.
const TEXT_COLUMN: usize = 16;
const NARROWEST_TEXT: usize = 24;

#[derive(clap::Args)]
pub struct Format {
    /// Print JSON
    #[arg(long, env = "REAPER_JSON", value_parser = BoolishValueParser::new())]
    pub json: bool,
}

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
pub enum Color {
    Bold,
    Dim,
    Red,
    Green,
    Yellow,
    Cyan,
}

impl Color {
    fn style(self) -> Style {
        match self {
            Self::Bold => Style::new().bold(),
            Self::Dim => Style::new().dimmed(),
            Self::Red => AnsiColor::Red.on_default(),
            Self::Green => AnsiColor::Green.on_default(),
            Self::Yellow => AnsiColor::Yellow.on_default(),
            Self::Cyan => AnsiColor::Cyan.on_default(),
        }
    }
}

impl From<Severity> for Color {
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
    has_color: bool,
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

pub fn color_is_wanted() -> bool {
    std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

impl Page {
    pub fn plain() -> Self {
        Self { text: String::new(), has_color: false, width: None }
    }

    pub fn wrapped(width: usize) -> Self {
        Self { width: Some(width).filter(|&width| width >= 40), ..Self::plain() }
    }

    pub fn for_stdout() -> Self {
        let columns = rustix::termios::tcgetwinsize(io::stdout()).map_or(0, |size| size.ws_col);
        Self {
            has_color: io::stdout().is_terminal() && color_is_wanted(),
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

    pub fn line(&mut self, text: impl Display) {
        let _ = writeln!(self.text, "{text}");
    }

    pub fn colored(&self, color: Color, text: impl Display) -> String {
        let style = if self.has_color { color.style() } else { Style::new() };
        format!("{style}{text}{style:#}")
    }

    /// Goes on from `column`, and starts further lines there too. A word is never split.
    fn flow(&mut self, column: usize, text: &str) {
        let Some(width) = self.width else { return self.line(text) };
        let options = textwrap::Options::new(width.saturating_sub(column).max(NARROWEST_TEXT))
            .break_words(false)
            .word_splitter(textwrap::WordSplitter::NoHyphenation);
        self.line(textwrap::wrap(text, options).join(&format!("\n{:column$}", "")));
    }

    pub fn paragraph(&mut self, indent: usize, text: &str) {
        self.push(&" ".repeat(indent));
        self.flow(indent, text);
    }

    pub fn field(&mut self, label: &str, text: impl AsRef<str>) {
        let label = self.colored(Color::Dim, format!("  {label:0$} ", TEXT_COLUMN - 3));
        self.push(&label);
        self.flow(TEXT_COLUMN, text.as_ref());
    }

    /// The label goes only on the first line, and a long list is cut.
    pub fn fields(
        &mut self,
        label: &str,
        texts: impl ExactSizeIterator<Item = String>,
        most: usize,
    ) {
        let more = texts.len().saturating_sub(most);
        let shown = texts.take(most).chain((more > 0).then(|| format!("and {more} more")));
        for (index, text) in shown.enumerate() {
            self.field(if index == 0 { label } else { "" }, text);
        }
    }

    pub fn event(&mut self, event: &Event) {
        let text = match &event.kind {
            EventKind::Finding { finding, .. } if finding.resolved.is_some() => {
                self.colored(Color::Green, event)
            }
            EventKind::Finding { finding, .. } => self.colored(finding.severity.into(), event),
            EventKind::Action { .. } | EventKind::Gap { .. } => self.colored(Color::Bold, event),
            _ => event.to_string(),
        };
        self.line(format!("{} {text}", self.colored(Color::Dim, time_of_day(&event.time))));
    }

    pub fn checkup(&mut self, checkup: &Checkup) {
        for check in &checkup.checks {
            let color = match check.verdict {
                Verdict::Ok => Color::Green,
                Verdict::Warning => Color::Yellow,
                Verdict::Failed => Color::Red,
            };
            self.push(&format!(
                "{} {:14}",
                self.colored(color, format!("{:8}", check.verdict)),
                check.name
            ));
            self.flow(23, &check.detail);
        }
    }
}
