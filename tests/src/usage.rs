//! What a process and its eBPF programs have used, as the kernel counts it.

use std::collections::BTreeMap;
use std::fs;
use std::os::fd::{FromRawFd, OwnedFd};
use std::path::PathBuf;

/// Seconds, of all its threads.
pub fn cpu(pid: u32) -> f64 {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: each call writes one value, through a pointer to a live one.
    let failed = unsafe {
        libc::clock_getcpuclockid(pid as i32, &raw mut clock)
            | libc::clock_gettime(clock, &raw mut time)
    };
    assert_eq!(failed, 0, "PID {pid} has ended");
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// Seconds in its programs, while [`time_programs`] was held.
pub fn programs_cpu(pid: u32) -> f64 {
    sum_over(pid, "prog_id", "run_time_ns") / 1e9
}

/// Kernel memory that its maps take.
pub fn maps_mib(pid: u32) -> f64 {
    sum_over(pid, "map_id", "memlock") / f64::from(1 << 20)
}

/// How many attachments it has. Those of iterators last only for a pass, and are left out.
pub fn links(pid: u32) -> usize {
    let is_lasting =
        |text: &String| text.contains("link_id:") && !text.contains("link_type:\titer");
    let is_kprobe = |target: PathBuf| target.ends_with("anon_inode:[perf_event]");
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
    let kprobes = descriptors.filter(|entry| fs::read_link(entry.path()).is_ok_and(is_kprobe));
    descriptions(pid).filter(is_lasting).count() + kprobes.count()
}

fn descriptions(pid: u32) -> impl Iterator<Item = String> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fdinfo")).unwrap().flatten();
    descriptors.filter_map(|entry| fs::read_to_string(entry.path()).ok())
}

pub fn memory_mib(pid: u32, field: &str) -> f64 {
    crate::memory_kib(pid, field) as f64 / 1024.0
}

pub fn bytes_written(pid: u32) -> u64 {
    number(&fs::read_to_string(format!("/proc/{pid}/io")).unwrap(), "wchar").unwrap()
}

/// Counts each object once, however many descriptors lead to it.
fn sum_over(pid: u32, id: &str, field: &str) -> f64 {
    let by_id: BTreeMap<_, _> =
        descriptions(pid).filter_map(|text| number(&text, id).zip(number(&text, field))).collect();
    by_id.values().sum::<u64>() as f64
}

fn number(text: &str, field: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')?.trim().parse().ok())
}

/// The kernel times every eBPF program for as long as this is open.
pub fn time_programs() -> OwnedFd {
    const BPF_ENABLE_STATS: u32 = 32;
    open_bpf(BPF_ENABLE_STATS, &[0])
}

/// For a command that only reads its attributes, and gives a descriptor.
pub fn open_bpf(command: u32, attributes: &[u64]) -> OwnedFd {
    // SAFETY: the kernel reads no more than the slice, and checks each pointer in it.
    let result = unsafe {
        libc::syscall(libc::SYS_bpf, command, attributes.as_ptr(), size_of_val(attributes))
    };
    assert!(result >= 0, "bpf command {command}: {}", std::io::Error::last_os_error());
    // SAFETY: the descriptor is new, and nothing else owns it.
    unsafe { OwnedFd::from_raw_fd(result as i32) }
}
