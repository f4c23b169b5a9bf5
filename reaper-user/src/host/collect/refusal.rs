//! Why an adopter was left alone, or why the work ended early.

use std::{fmt, io};

use serde::{Deserialize, Serialize};

/// Only `Failed` allocates, so the helper can make any other while it is attached.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Refusal {
    UnsupportedArchitecture,
    Gone,
    Traced { tracer: u32 },
    Stopped,
    Frozen,
    OtherAbi,
    NotPermitted,
    DidNotStop,
    Seccomp,
    DispatchesSyscalls,
    NoSignalReturn,
    NoStackRoom,
    Changed,
    Restless,
    Interrupted,
    HelperDied,
    HelperStalled,
    Errno(i32),
    Failed(String),
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::UnsupportedArchitecture => {
                let here = std::env::consts::ARCH;
                return write!(f, "collect works only on x86-64, and this machine is {here}");
            }
            Self::Gone => "the adopter has exited",
            Self::Traced { tracer } => {
                return write!(f, "the adopter is being traced by PID {tracer}");
            }
            Self::Stopped => "the adopter is stopped",
            Self::Frozen => "the adopter's cgroup is frozen",
            Self::OtherAbi => "the adopter is not running 64-bit x86 code",
            Self::NotPermitted => {
                "reaper may not trace the adopter: it lacks CAP_SYS_PTRACE, a security policy \
                 forbids it, or another tracer is attached"
            }
            Self::DidNotStop => "the adopter's thread did not stop within 100 ms",
            Self::Seccomp => {
                "the adopter's seccomp filter cannot be suspended: that takes CAP_SYS_ADMIN, no \
                 filter on reaper itself, and a kernel with CONFIG_CHECKPOINT_RESTORE"
            }
            Self::DispatchesSyscalls => {
                "the adopter intercepts its own system calls (syscall user dispatch)"
            }
            Self::NoSignalReturn => {
                "the adopter's code has no rt_sigreturn call, which it would need to recover if \
                 reaper were killed"
            }
            Self::NoStackRoom => "the adopter has no unused room at the end of its main stack",
            Self::Changed => "the adopter exited, ran another program or lost the thread in use",
            Self::Restless => "the adopter's thread was never in a state to make the call",
            Self::Interrupted => "reaper's helper was asked to stop",
            Self::HelperDied => "reaper's helper died; check that the adopter still runs",
            Self::HelperStalled => {
                "reaper's helper or the adopter is not running; the helper will put the adopter \
                 back and exit as soon as both do"
            }
            Self::Errno(errno) => {
                let error = io::Error::from_raw_os_error(*errno);
                return write!(f, "cannot work on the adopter: {error}");
            }
            Self::Failed(reason) => reason,
        })
    }
}

impl std::error::Error for Refusal {}

/// For an error from tracing the adopter or from reading its files in `/proc`.
impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(libc::EPERM | libc::EACCES) => Self::NotPermitted,
            Some(libc::ESRCH | libc::ENOENT | libc::ECHILD) => Self::Changed,
            errno => Self::Errno(errno.unwrap_or(libc::EIO)),
        }
    }
}
