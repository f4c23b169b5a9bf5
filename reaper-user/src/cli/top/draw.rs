//! Puts the board on the screen. Everything fits 80 by 24.

use std::time::Duration;

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Text};
use ratatui::widgets::{Block, Borders, Cell, Paragraph, Row, Table, Wrap};

use super::board::{Board, Order, Screen};
use reaper_core::duration::brief;
use reaper_core::report::{AnsweredBy, Severity, Workload};
use reaper_output::{Page, Siblings, totals};

/// In the order of [`Order::ALL`]. The name takes what is left.
const COLUMNS: [(&str, u16); 8] = [
    ("!", 4),
    ("WORKLOAD", 0),
    ("PROCS", 6),
    ("ZOMB", 5),
    ("ORPH", 5),
    ("REP/M", 6),
    ("TASKS", 12),
    ("FULL IN", 8),
];

pub fn board(frame: &mut Frame<'_>, board: &mut Board) {
    let [top, body, bottom] = Layout::vertical([Length(1), Fill(1), Length(1)]).areas(frame.area());
    let alone = if board.status.source == AnsweredBy::Snapshot { "(no daemon) " } else { "" };
    frame.render_widget(Line::from(format!("{alone}{}", totals(&board.status))).bold(), top);
    let keys = match board.screen {
        Screen::Workloads => {
            workloads(frame, body, board);
            match board.status.workloads.iter().any(|workload| workload.tasks.shared) {
                true => {
                    "↑↓ select  enter findings  t tree  s sort  r reverse  q quit    * shared limit"
                }
                false => "↑↓ select   enter findings   t tree   s sort   r reverse   q quit",
            }
        }
        Screen::Findings => {
            findings(frame, body, board);
            "↑↓ scroll   t tree   esc back   q quit"
        }
        Screen::Tree(_) => {
            tree(frame, body, board);
            "↑↓ scroll   t reload   enter findings   esc back   q quit"
        }
    };
    frame.render_widget(Line::from(keys).dim(), bottom);
}

fn workloads(frame: &mut Frame<'_>, area: Rect, board: &mut Board) {
    let [list, preview] = Layout::vertical([Fill(1), Length(5)]).areas(area);
    let trend_width = (area.width.saturating_sub(44) / 4).min(40);
    let fixed = COLUMNS.iter().map(|(_, width)| width + 1).sum::<u16>() + trend_width + 1;
    let name_width = area.width.saturating_sub(fixed);
    let severities = board.severities();
    let row = |workload: &Workload| {
        let severity = severities.get(workload.cgroup.as_str()).copied();
        let mark = severity.map_or(String::new(), |severity| severity.label()[..4].to_uppercase());
        let figures = [workload.processes, workload.zombies, workload.orphans]
            .map(|figure| figure.to_string());
        let figures =
            figures.into_iter().chain([reparents(workload), tasks(workload), full_in(workload)]);
        let trend =
            board.trends.get(&workload.cgroup).map(|trends| trends.leaked.line(trend_width.into()));
        let cells = [mark, tail(&workload.name, name_width.into())].map(Cell::from).into_iter();
        let cells = cells.chain(figures.map(|figure| Line::from(figure).right_aligned().into()));
        Row::new(cells.chain(trend.map(Cell::from))).style(color(board, severity))
    };
    let rows: Vec<_> = board.status.workloads.iter().map(row).collect();
    let heading = |(order, (title, _)): (Order, (&str, u16))| {
        let arrow = if board.is_reversed == (order == Order::Name) { "▼" } else { "▲" };
        let line = Line::from(format!("{title}{}", if order == board.order { arrow } else { "" }));
        Cell::from(if order as usize > 1 { line.right_aligned() } else { line })
    };
    let header =
        Row::new(Order::ALL.into_iter().zip(COLUMNS).map(heading).chain(["ZOMB+ORPH".into()]))
            .bold();
    let widths = COLUMNS
        .map(|(_, width)| if width == 0 { name_width } else { width })
        .into_iter()
        .chain([trend_width]);
    let table = Table::new(rows, widths.map(Length))
        .header(header)
        .row_highlight_style(Style::new().reversed())
        .highlight_symbol(">");
    frame.render_stateful_widget(table, list, &mut board.table);
    board.page_height = list.height.saturating_sub(1).into();

    let found = board.selected.iter().flat_map(|cgroup| board.findings_of(cgroup));
    let found = found.map(|finding| {
        let usage = finding.usage.map(|usage| format!(" ({usage})")).unwrap_or_default();
        Line::styled(
            format!("{}: {}{usage}", finding.kind, finding.headline),
            color(board, Some(finding.severity)),
        )
    });
    let lines: Text<'_> = found
        .chain(board.status.notes.iter().map(|note| Line::from(note.as_str()).dim()))
        .collect();
    frame.render_widget(
        Paragraph::new(lines).wrap(Wrap { trim: true }).block(titled(board, "")),
        preview,
    );
}

fn findings(frame: &mut Frame<'_>, area: Rect, board: &mut Board) {
    let mut page = Page::wrapped(area.width.into());
    let cgroup = board.selected.clone().unwrap_or_default();
    if let Some((workload, trends)) = board.workload().zip(board.trends.get(&cgroup)) {
        let width = usize::from(area.width).saturating_sub(22);
        for (label, figure, trend) in [
            ("zombies", workload.zombies.to_string(), &trends.zombies),
            ("orphans", workload.orphans.to_string(), &trends.orphans),
            ("tasks", workload.tasks.to_string(), &trends.tasks),
        ] {
            page.push(&format!("{label:8}{figure:>12}  {}\n", trend.line(width)));
        }
        page.push(&format!("{:22}each mark is {}\n\n", "", brief(board.interval)));
    } else {
        page.push("This workload has ended.\n\n");
    }
    let open: Vec<_> = board.findings_of(&cgroup).collect();
    let resolved: Vec<_> =
        board.status.resolved.iter().filter(|finding| finding.cgroup == cgroup).collect();
    page.findings(&open, &resolved);
    let reparents = board.status.recent_reparents.iter().filter(|recent| recent.cgroup == cgroup);
    reparents.for_each(|reparents| page.reparents(reparents, &open));
    if open.is_empty() {
        page.push("No finding is open.\n");
    }
    scrolled(frame, area, board, "", page.text());
}

fn tree(frame: &mut Frame<'_>, area: Rect, board: &mut Board) {
    let mut page = Page::wrapped(area.width.into());
    match &board.screen {
        Screen::Tree(Some(Ok(tree))) => page.tree(tree, Siblings::Grouped),
        Screen::Tree(Some(Err(complaint))) => page.push(complaint),
        _ => {}
    }
    scrolled(frame, area, board, ", by birth", page.text());
}

fn scrolled(frame: &mut Frame<'_>, area: Rect, board: &mut Board, what: &str, text: &str) {
    let (height, length) =
        (usize::from(area.height.saturating_sub(1)), text.trim_end().lines().count());
    (board.page_height, board.scroll) = (height, board.scroll.min(length.saturating_sub(height)));
    let mut block = titled(board, what);
    if length > height {
        block = block.title(
            Line::from(format!(" {}-{} of {length} ", board.scroll + 1, board.scroll + height))
                .right_aligned(),
        );
    }
    let styled = |line| {
        let opens_with =
            |severity: &Severity| str::starts_with(line, &severity.label().to_uppercase());
        Line::styled(
            line,
            color(
                board,
                [Severity::Critical, Severity::Warning, Severity::Info]
                    .into_iter()
                    .find(opens_with),
            ),
        )
    };
    let lines: Text<'_> = text.lines().skip(board.scroll).take(height).map(styled).collect();
    frame.render_widget(Paragraph::new(lines).block(block), area);
}

fn titled(board: &Board, what: &str) -> Block<'static> {
    let name = board.workload().map(|workload| &workload.name).or(board.selected.as_ref());
    Block::new()
        .borders(Borders::TOP)
        .title(name.map_or(String::new(), |name| format!("{name}{what} ")))
}

fn color(board: &Board, severity: Option<Severity>) -> Style {
    match severity.filter(|_| board.has_color) {
        Some(Severity::Critical) => Color::Red.into(),
        Some(Severity::Warning) => Color::Yellow.into(),
        Some(Severity::Info) => Color::Cyan.into(),
        None => Style::new(),
    }
}

fn reparents(workload: &Workload) -> String {
    match workload.reparents_per_minute {
        None => "-".into(),
        Some(rate) if rate < 10.0 => rate.to_string(),
        Some(rate) => format!("{rate:.0}"),
    }
}

/// There is no room for the word.
fn tasks(workload: &Workload) -> String {
    workload.tasks.to_string().replace(" shared", "*")
}

fn full_in(workload: &Workload) -> String {
    match workload.tasks.seconds_to_refusal {
        None => "-".into(),
        Some(0) => "now".into(),
        Some(seconds) => brief(Duration::from_secs(seconds)),
    }
}

/// The end of a name is what tells it from its neighbours.
fn tail(name: &str, width: usize) -> String {
    match name.chars().count().checked_sub(width + 1) {
        Some(excess) => std::iter::once('…').chain(name.chars().skip(excess + 2)).collect(),
        None => name.into(),
    }
}
