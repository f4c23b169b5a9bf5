//! Tests that cannot run here say so, and fail in CI.

use std::io::Write;

/// Exists only on a host with the cgroup v1 freezer.
pub const V1_FREEZER: &str = "/sys/fs/cgroup/freezer/cgroup.procs";

/// Ends the test unless it runs as root, and each of these is a program on `PATH` or a path.
#[macro_export]
macro_rules! needs {
    ($($program:expr),*) => {
        if !$crate::can_run(&[$($program),*]) {
            return;
        }
    };
}

pub fn can_run(programs: &[&str]) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let is_installed = |name: &str| std::env::split_paths(&path).any(|dir| dir.join(name).exists());
    let mut missing: Vec<_> = programs.iter().copied().filter(|name| !is_installed(name)).collect();
    if !rustix::process::geteuid().is_root() {
        missing.push("root");
    }
    if missing.is_empty() {
        return true;
    }
    let thread = std::thread::current();
    let complaint = format!("{} needs {}", thread.name().unwrap_or("a test"), missing.join(", "));
    let is_excused = missing == [V1_FREEZER] && std::env::var_os("CI_HAS_NO_CGROUP_V1").is_some();
    assert!(is_excused || std::env::var_os("CI").is_none(), "{complaint}");
    // Not `eprintln!`, whose output the test runner hides for a test that passes.
    let _ = writeln!(std::io::stderr(), "SKIPPED: {complaint}");
    false
}
