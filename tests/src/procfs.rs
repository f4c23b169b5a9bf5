//! Single facts about one process, from `/proc`.

use std::fs;

use crate::{ProcessRow, wait_until};

/// A line of `/proc/PID/status`. Empty if the process is gone.
pub fn status_field(pid: u32, name: &str) -> String {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    value.unwrap_or_default().trim().to_owned()
}

/// A line of `/proc/PID/status` such as `VmRSS`, in KiB.
pub fn memory_kib(pid: u32, field: &str) -> u64 {
    status_field(pid, field).split_whitespace().next().unwrap().parse().unwrap()
}

pub fn state(pid: u32) -> Option<char> {
    Some(ProcessRow::read(pid)?.state)
}

#[track_caller]
pub fn wait_for_state(pid: u32, wanted: char) {
    wait_until(&format!("{pid} to be in state {wanted}"), || state(pid) == Some(wanted));
}

pub fn is_zombie(pid: u32) -> bool {
    ProcessRow::read(pid).is_some_and(|row| row.is_zombie())
}

pub fn start_ticks(pid: u32) -> u64 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    stat.rsplit_once(") ").unwrap().1.split(' ').nth(19).unwrap().parse().unwrap()
}

pub fn arguments(pid: u32) -> Vec<String> {
    let line = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    String::from_utf8_lossy(&line).split_terminator('\0').map(Into::into).collect()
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
