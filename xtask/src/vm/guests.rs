//! Which kernels are booted and how, and which tests run on them.

use crate::dist::Arch;

#[derive(Clone, Copy)]
pub struct Guest {
    pub name: &'static str,
    pub arch: Arch,
    /// The Debian suite, of which the newest kernel in `series` is taken.
    pub suite: &'static str,
    pub series: &'static str,
    /// For the kernel's command line. `init.sh` reads `cgroups`, and checks the others.
    pub options: &'static str,
}

impl Guest {
    pub fn tests(&self, is_quick: bool) -> Vec<&'static str> {
        let usual = if is_quick { QUICK_TESTS } else { KERNEL_FACING };
        let has_storm = self.suite == "trixie-backports";
        usual.iter().copied().chain(has_storm.then_some(STORM)).collect()
    }
}

const fn amd64(
    name: &'static str,
    suite: &'static str,
    series: &'static str,
    options: &'static str,
) -> Guest {
    Guest { name, arch: Arch::Amd64, suite, series, options }
}

pub const GUESTS: [Guest; 10] = [
    amd64("5.10", "bullseye", "5.10", ""),
    amd64("6.1", "bookworm", "6.1", ""),
    amd64("6.1-v1", "bookworm", "6.1", "cgroups=v1"),
    amd64("6.12", "trixie", "6.12", ""),
    amd64("6.12-lazy", "trixie", "6.12", "rcu_nocbs=all rcutree.enable_rcu_lazy=1"),
    amd64("6.18", "trixie-backports", "6.18", ""),
    amd64("7.0", "trixie-backports", "7.0", ""),
    amd64("7", "trixie-backports", "7", ""),
    amd64("7-preempt", "trixie-backports", "7", "preempt=full"),
    Guest { name: "6.12-arm64", arch: Arch::Arm64, suite: "trixie", series: "6.12", options: "" },
];

/// The strictest verifier; and a kernel that preempts programs, and counts refused forks the other way.
pub const QUICK_GUESTS: [&str; 2] = ["5.10", "7"];

/// For the kernels on either side of the change that made programs preemptible.
const STORM: &str = "storm::";

const KERNEL_FACING: &[&str] = &[
    "counts::",
    "doctor::it_loads",
    "healthy::",
    "leaks::",
    "nested::",
    "remedies::",
    "scope::",
    "usage::",
    "watch::arguments",
    "watch::by_itself",
    "watch::signals",
    "whole_host::",
    "workloads::",
];

/// Between them they run every kernel program.
const QUICK_TESTS: &[&str] = &[
    "counts::zombies_of_a_storm",
    "doctor::it_loads",
    "leaks::each_way",
    "nested::it_reports",
    "remedies::",
    "usage::",
    "watch::signals",
    "whole_host::",
    "workloads::a_leak_is_seen",
];
