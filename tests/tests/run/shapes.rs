//! Ways to leave a process behind. Each script returns once its leak is in place.

pub const SHAPES: [(&str, &str); 6] = [
    ("background child", "leave_sleep"),
    ("double fork", "(leave_sleep)"),
    ("setsid", "leave_sleep setsid"),
    ("stopped", "leave_sleep; kill -STOP $!; await is_in_state $! T"),
    ("ignores SIGTERM", "leave_sleep env --ignore-signal=TERM"),
    (
        "keeps forking daemons",
        "(while :; do leave_sleep setsid; : >forking; sleep 0.1; done) & await test -e forking",
    ),
];

/// All the shapes at once, and their worst combinations.
pub fn every_leak() -> String {
    let worst = [
        "leave_sleep setsid env --ignore-signal=TERM; kill -STOP $!",
        "setsid run-fixture main-thread-exits & await is_in_state $! Z",
        "setsid env --ignore-signal=TERM sh -c \
         'while :; do setsid sleep 1000 & : >storming; sleep 0.03; done' & await test -e storming",
    ];
    SHAPES.map(|(_, script)| script).iter().chain(&worst).map(|line| format!("{line}\n")).collect()
}

/// Options that keep a test short.
pub const QUICK: &str = "--grace 50ms --term-grace 200ms";
