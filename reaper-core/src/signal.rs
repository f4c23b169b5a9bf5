//! Signals' numbers, which are those of x86-64 and arm64.

pub const SIGHUP: u32 = 1;
pub const SIGINT: u32 = 2;
pub const SIGQUIT: u32 = 3;
pub const SIGKILL: u32 = 9;
pub const SIGTERM: u32 = 15;

/// Whether programs take it as a request to end, whatever else they use signals for.
pub fn means_stop(number: u32) -> bool {
    matches!(number, SIGINT | SIGQUIT | SIGTERM)
}

pub fn name(number: u32) -> String {
    const NAMES: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM \
        STKFLT CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";
    let name = NAMES.split(' ').nth(number.wrapping_sub(1) as usize);
    name.map_or_else(|| format!("signal {number}"), |name| format!("SIG{name}"))
}
