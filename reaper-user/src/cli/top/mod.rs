//! `reaper top`

mod board;
mod draw;
#[cfg(test)]
mod tests;
mod trend;

use std::io::IsTerminal;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use board::{Board, KeyAction, Screen};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyEventKind};
use signal_hook::consts::{SIGINT, SIGTERM};

use super::client::{Alone, Client};
use super::options::Options;
use reaper_core::protocol::Request;
use reaper_output::color_is_wanted;

const SHORTEST_INTERVAL: Duration = Duration::from_millis(200);

/// Show workloads live, with trends, findings and trees
#[derive(clap::Args)]
pub struct Args {
    /// Time between updates
    #[arg(long, value_name = "D", env = "REAPER_INTERVAL", value_parser = reaper_core::duration::parse)]
    #[arg(default_value = "1s")]
    interval: Duration,

    #[command(flatten)]
    options: Options,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let has_terminal = std::io::stdout().is_terminal() && std::io::stdin().is_terminal();
    ensure!(
        has_terminal,
        "top needs a terminal (with kubectl exec, add -it). `reaper status` prints the same findings"
    );
    let mut client = Client::open(&args.options, Alone::KeepWatching)?;
    // So that the terminal is restored.
    let must_end = Arc::new(AtomicBool::new(false));
    for signal in [SIGTERM, SIGINT] {
        signal_hook::flag::register(signal, must_end.clone())?;
    }
    let mut terminal = ratatui::try_init().context("cannot set the terminal up")?;
    let outcome = show(&mut terminal, &mut client, args.interval.max(SHORTEST_INTERVAL), &must_end);
    let _ = ratatui::try_restore();
    outcome.map(|()| ExitCode::SUCCESS)
}

fn show(
    terminal: &mut DefaultTerminal,
    client: &mut Client,
    interval: Duration,
    must_end: &AtomicBool,
) -> Result<()> {
    let status = |client: &mut Client| {
        client.ask(&Request::Status { all: false, fresh: false, selection: <_>::default() })
    };
    let mut board = Board::new(status(client)?, interval, color_is_wanted());
    let mut due = Instant::now() + interval;
    while !must_end.load(Ordering::Relaxed) {
        terminal.draw(|frame| draw::board(frame, &mut board))?;
        let mut action = KeyAction::Nothing;
        if event::poll(due.saturating_duration_since(Instant::now()).min(Duration::from_secs(1)))?
            && let Event::Key(key) = event::read()?
            && key.kind != KeyEventKind::Release
        {
            action = board.press(key);
        }
        if Instant::now() >= due {
            board.update(status(client)?);
            due = Instant::now() + interval;
        }
        match (action, &board.screen, board.selected.clone()) {
            (KeyAction::Quit, ..) => break,
            // A tree costs the daemon a snapshot, so it is fetched only on request.
            (KeyAction::Tree, Screen::Tree(_), target) => {
                let tree = client.ask(&Request::Tree { target });
                board.screen = Screen::Tree(Some(tree.map_err(|error| format!("{error:#}"))));
            }
            _ => {}
        }
    }
    Ok(())
}
