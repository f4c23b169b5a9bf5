//! How much memory a process would give back.

/// Its proportional set size in bytes. This walks its page tables, and can block.
pub fn proportional_size(pid: u32) -> Option<u64> {
    let rollup = crate::host::files::read_short(format!("/proc/{pid}/smaps_rollup").as_ref())?;
    let line = rollup.lines().find_map(|line| line.strip_prefix("Pss:"))?;
    line.split_whitespace().next()?.parse::<u64>().ok()?.checked_mul(1024)
}
