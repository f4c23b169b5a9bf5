//! What `top` shows, and what each key does to it.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Duration;

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::widgets::TableState;

use super::trend::Trend;
use reaper_core::report::{Finding, Severity, Status, Tree, Workload};

pub struct Board {
    pub status: Status,
    pub interval: Duration,
    pub has_color: bool,
    pub screen: Screen,
    pub order: Order,
    pub is_reversed: bool,
    /// By cgroup, so that it stays on its workload when the order changes.
    pub selected: Option<String>,
    /// Until a key moves it, the selection stays on the first row.
    has_chosen: bool,
    pub table: TableState,
    /// The first line shown of a workload's page or tree.
    pub scroll: usize,
    /// How many lines the last drawing had room for.
    pub page_height: usize,
    pub trends: HashMap<String, Trends>,
}

pub enum Screen {
    Workloads,
    Findings,
    /// `None` until it has been fetched.
    Tree(Option<Result<Tree, String>>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    Severity,
    Name,
    Processes,
    Zombies,
    Orphans,
    Reparents,
    Tasks,
    Refusal,
}

/// What a key asks of the world outside the board.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyAction {
    Nothing,
    Tree,
    Quit,
}

#[derive(Default)]
pub struct Trends {
    /// Zombies and live orphans.
    pub leaked: Trend,
    pub zombies: Trend,
    pub orphans: Trend,
    pub tasks: Trend,
}

impl Order {
    /// In the order of the columns.
    pub const ALL: [Self; 8] = [
        Self::Severity,
        Self::Name,
        Self::Processes,
        Self::Zombies,
        Self::Orphans,
        Self::Reparents,
        Self::Tasks,
        Self::Refusal,
    ];
}

impl Board {
    pub fn new(status: Status, interval: Duration, has_color: bool) -> Self {
        let mut board = Self {
            status: status.clone(),
            interval,
            has_color,
            screen: Screen::Workloads,
            order: Order::Severity,
            is_reversed: false,
            selected: None,
            has_chosen: false,
            table: TableState::default(),
            scroll: 0,
            page_height: 1,
            trends: HashMap::new(),
        };
        board.update(status);
        board
    }

    pub fn update(&mut self, status: Status) {
        let mut former = std::mem::take(&mut self.trends);
        for workload in &status.workloads {
            let mut trends = former.remove(&workload.cgroup).unwrap_or_default();
            trends.leaked.push((workload.zombies + workload.orphans) as u64);
            trends.zombies.push(workload.zombies as u64);
            trends.orphans.push(workload.orphans as u64);
            trends.tasks.push(workload.tasks.current.unwrap_or(0));
            self.trends.insert(workload.cgroup.clone(), trends);
        }
        self.status = status;
        self.sort();
    }

    pub fn findings_of<'a>(&'a self, cgroup: &'a str) -> impl Iterator<Item = &'a Finding> {
        self.status.findings.iter().filter(move |finding| finding.cgroup == cgroup)
    }

    pub fn severities(&self) -> HashMap<&str, Severity> {
        // The worst come first, and a later entry replaces an earlier one.
        self.status
            .findings
            .iter()
            .rev()
            .map(|finding| (finding.cgroup.as_str(), finding.severity))
            .collect()
    }

    pub fn workload(&self) -> Option<&Workload> {
        self.status
            .workloads
            .iter()
            .find(|workload| Some(&workload.cgroup) == self.selected.as_ref())
    }

    fn sort(&mut self) {
        let mut workloads = std::mem::take(&mut self.status.workloads);
        let severities = self.severities();
        let rank = |workload: &Workload| match self.order {
            Order::Severity => {
                let severity = severities
                    .get(workload.cgroup.as_str())
                    .map_or(0, |&severity| severity as u64 + 1);
                (severity, (workload.zombies + workload.orphans) as u64)
            }
            Order::Name => (0, 0),
            Order::Processes => (0, workload.processes as u64),
            Order::Zombies => (0, workload.zombies as u64),
            Order::Orphans => (0, workload.orphans as u64),
            Order::Reparents => (0, (workload.reparents_per_minute.unwrap_or(0.0) * 10.0) as u64),
            Order::Tasks => (0, workload.tasks.current.unwrap_or(0)),
            Order::Refusal => {
                (0, workload.tasks.seconds_to_refusal.map_or(0, |seconds| u64::MAX - seconds))
            }
        };
        workloads.sort_by_cached_key(|workload| (Reverse(rank(workload)), workload.name.clone()));
        if self.is_reversed {
            workloads.reverse();
        }
        self.status.workloads = workloads;
        if matches!(self.screen, Screen::Workloads) {
            let kept = self
                .status
                .workloads
                .iter()
                .position(|one| Some(&one.cgroup) == self.selected.as_ref());
            self.select(if self.has_chosen {
                kept.or(self.table.selected()).unwrap_or(0)
            } else {
                0
            });
        }
    }

    fn select(&mut self, row: usize) {
        let row = row.min(self.status.workloads.len().saturating_sub(1));
        self.selected = self.status.workloads.get(row).map(|workload| workload.cgroup.clone());
        self.table.select(Some(row));
    }

    pub fn press(&mut self, key: KeyEvent) -> KeyAction {
        let (page, is_list) = (self.page_height as isize, matches!(self.screen, Screen::Workloads));
        match key.code {
            KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => {
                return KeyAction::Quit;
            }
            KeyCode::Char('q') => return KeyAction::Quit,
            KeyCode::Up | KeyCode::Char('k') => self.step(-1),
            KeyCode::Down | KeyCode::Char('j') => self.step(1),
            KeyCode::PageUp => self.step(-page),
            KeyCode::PageDown | KeyCode::Char(' ') => self.step(page),
            KeyCode::Home | KeyCode::Char('g') => self.step(isize::MIN),
            KeyCode::End | KeyCode::Char('G') => self.step(isize::MAX),
            KeyCode::Enter | KeyCode::Right | KeyCode::Char('f') if self.selected.is_some() => {
                self.open(Screen::Findings)
            }
            KeyCode::Char('t') if self.selected.is_some() => {
                self.open(Screen::Tree(None));
                return KeyAction::Tree;
            }
            KeyCode::Esc | KeyCode::Left | KeyCode::Backspace => self.screen = Screen::Workloads,
            KeyCode::Char('s' | '>') if is_list => {
                self.order = Order::ALL[(self.order as usize + 1) % Order::ALL.len()]
            }
            KeyCode::Char('<') if is_list => {
                self.order =
                    Order::ALL[(self.order as usize + Order::ALL.len() - 1) % Order::ALL.len()]
            }
            KeyCode::Char('r') if is_list => self.is_reversed = !self.is_reversed,
            _ => {}
        }
        self.sort();
        KeyAction::Nothing
    }

    fn open(&mut self, screen: Screen) {
        self.screen = screen;
        self.scroll = 0;
        self.has_chosen = true;
    }

    fn step(&mut self, rows: isize) {
        if matches!(self.screen, Screen::Workloads) {
            self.has_chosen = true;
            self.select(self.table.selected().unwrap_or(0).saturating_add_signed(rows));
        } else {
            self.scroll = self.scroll.saturating_add_signed(rows);
        }
    }
}
