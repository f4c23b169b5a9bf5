use std::time::Duration;

use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::crossterm::event::KeyCode;
use ratatui::style::Color;

use super::board::{Board, KeyAction, Screen};
use super::draw;

/// After twenty updates in which the first workload's zombies grew.
const STATUS: &str = include_str!("../../../../reaper-output/src/samples/status.json");
const TREE: &str = include_str!("../../../../reaper-output/src/samples/tree.json");

fn sample<T: serde::de::DeserializeOwned>(json: &str) -> T {
    serde_json::from_str(json).unwrap()
}

fn board(has_color: bool) -> Board {
    let mut board = Board::new(sample(STATUS), Duration::from_secs(1), has_color);
    board.trends.clear();
    for fewer in (0..20).rev() {
        let mut status: reaper_core::report::Status = sample(STATUS);
        let leaking = status.workloads.iter_mut().max_by_key(|workload| workload.zombies).unwrap();
        leaking.zombies = leaking.zombies.saturating_sub(fewer);
        board.update(status);
    }
    board
}

fn screen(board: &mut Board, width: u16, height: u16) -> TestBackend {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    terminal.draw(|frame| draw::board(frame, board)).unwrap();
    terminal.backend().clone()
}

fn press(board: &mut Board, keys: &str) {
    keys.chars()
        .for_each(|key| assert_eq!(board.press(KeyCode::Char(key).into()), KeyAction::Nothing));
}

#[test]
fn each_screen_fits_80_by_24() {
    let mut board = board(false);
    insta::assert_snapshot!("workloads", screen(&mut board, 80, 24));
    board.press(KeyCode::Enter.into());
    insta::assert_snapshot!("findings", screen(&mut board, 80, 24));
    assert_eq!(board.press(KeyCode::Char('t').into()), KeyAction::Tree);
    board.screen = Screen::Tree(Some(Ok(sample(TREE))));
    insta::assert_snapshot!("tree", screen(&mut board, 80, 24));
}

#[test]
fn the_selection_stays_on_its_workload_when_the_order_changes() {
    let names = |board: &Board| {
        board.status.workloads.iter().map(|one| one.name.clone()).collect::<Vec<_>>()
    };
    let mut board = board(false);
    press(&mut board, "j");
    let chosen = board.selected.clone();
    press(&mut board, "s");
    assert!(names(&board).is_sorted());
    press(&mut board, "r");
    assert!(names(&board).iter().rev().is_sorted());
    press(&mut board, "rs");
    assert!(board.status.workloads.iter().rev().is_sorted_by_key(|one| one.processes));
    assert_eq!(board.selected, chosen);
}

#[test]
fn without_colour_no_cell_has_any() {
    let is_coloured = |has_color| {
        screen(&mut board(has_color), 80, 24)
            .buffer()
            .content
            .iter()
            .any(|cell| cell.fg != Color::Reset)
    };
    assert!(is_coloured(true) && !is_coloured(false));
}

#[test]
fn any_key_works_at_any_size_even_when_the_workloads_have_gone() {
    for (width, height) in [(0, 0), (1, 1), (20, 3), (47, 7), (300, 100)] {
        let mut board = board(true);
        for keys in ["G", "f", "G", "k", "g", " "] {
            press(&mut board, keys);
            screen(&mut board, width, height);
        }
        board.update(reaper_core::report::Status { workloads: Vec::new(), ..sample(STATUS) });
        screen(&mut board, width, height);
        board.press(KeyCode::Esc.into());
        press(&mut board, "jf<");
        screen(&mut board, width, height);
        assert_eq!(board.selected, None);
    }
}
