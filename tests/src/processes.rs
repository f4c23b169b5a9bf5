//! The truth according to `/proc`, to hold reaper's answers against.

use std::fs;

use reaper_sandbox::Container;

#[derive(Clone, Debug)]
pub struct ProcessRow {
    /// As seen from the test.
    pub pid: u32,
    pub ns_pid: u32,
    pub parent: u32,
    pub comm: String,
    pub state: char,
    pub threads: u32,
}

impl ProcessRow {
    pub fn read(pid: u32) -> Option<Self> {
        let status = fs::read(format!("/proc/{pid}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let field = |name| Some(status.lines().find_map(|line| line.strip_prefix(name))?.trim());
        Some(Self {
            pid,
            ns_pid: field("NSpid:")?.split_whitespace().last()?.parse().ok()?,
            parent: field("PPid:")?.parse().ok()?,
            comm: field("Name:")?.into(),
            state: field("State:")?.chars().next()?,
            threads: field("Threads:")?.parse().ok()?,
        })
    }

    /// A dead main thread shows as Z too, while the others run.
    pub fn is_zombie(&self) -> bool {
        self.state == 'Z' && self.threads == 1
    }
}

/// Every process in the container's own PID namespace, zombies included, in order of PID there.
pub fn processes_in(container: &Container) -> Vec<ProcessRow> {
    let namespace = |pid| fs::read_link(format!("/proc/{pid}/ns/pid")).ok();
    let Some(own) = namespace(container.pid()) else {
        return Vec::new();
    };
    let mut rows: Vec<_> = fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .filter(|&pid| namespace(pid).as_ref() == Some(&own))
        .filter_map(ProcessRow::read)
        .collect();
    rows.sort_by_key(|row| row.ns_pid);
    rows
}
