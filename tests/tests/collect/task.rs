//! Looks at one process through `/proc`.

use std::fs;

use reaper_tests::{ProcessRow, wait_until};
use serde_json::{Value, json};

pub fn identity(pid: u32) -> Value {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let start_ticks = stat.rsplit_once(") ").unwrap().1.split(' ').nth(19).unwrap();
    json!({"pid": pid, "start_ticks": start_ticks.parse::<u64>().unwrap()})
}

/// Empty if the process is gone.
pub fn status_field(pid: u32, name: &str) -> String {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    value.unwrap_or_default().trim().to_owned()
}

pub fn state(pid: u32) -> Option<char> {
    Some(ProcessRow::read(pid)?.state)
}

#[track_caller]
pub fn await_state(pid: u32, wanted: char) {
    wait_until(&format!("{pid} to be in state {wanted}"), || state(pid) == Some(wanted));
}

pub fn threads(pid: u32) -> Vec<u32> {
    let entries = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten();
    entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect()
}

pub fn children(pid: u32) -> Vec<u32> {
    let list = |thread| fs::read_to_string(format!("/proc/{pid}/task/{thread}/children"));
    let lists: String = threads(pid).into_iter().flat_map(list).collect();
    lists.split_whitespace().map(|child| child.parse().unwrap()).collect()
}

pub fn is_zombie(pid: u32) -> bool {
    ProcessRow::read(pid).is_some_and(|row| row.is_zombie())
}

/// Runs `leak`, and returns the children that the adopter gained by it, once all are zombies.
pub fn zombies_from(adopter: u32, leak: impl FnOnce()) -> Vec<u32> {
    let before = children(adopter);
    leak();
    let mut gained = children(adopter);
    gained.retain(|child| !before.contains(child));
    for &child in &gained {
        wait_until("an orphan to exit", || is_zombie(child));
    }
    gained
}

/// Only for the test's own unreaped children, and for theirs: those PIDs cannot be reused.
pub fn signal(pid: u32, signal: i32) {
    // SAFETY: kill takes no pointer.
    assert_eq!(unsafe { libc::kill(pid as i32, signal) }, 0);
}
