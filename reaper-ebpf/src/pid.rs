//! PIDs, and which of their numbers the observer sees.

use reaper_common::blank::Setting::IsInRootNamespace;
use reaper_common::layout::Fact::*;

use crate::blank::setting;
use crate::memory::{fact, load, member, pointer};

/// A `struct pid`: one number for each namespace from the root down to its own.
#[derive(Clone, Copy)]
pub struct Pid {
    address: u64,
    pub level: u32,
}

impl Pid {
    #[inline(always)]
    pub fn at<const TYPED: bool>(address: u64) -> Self {
        Self { address, level: load::<TYPED, _>(address + fact(PidLevel)) }
    }

    /// The offset varies, so only a helper can read there. The mask bounds it for the verifier.
    #[inline(always)]
    fn entry(self, level: u32) -> u64 {
        self.address + ((fact(PidNumbers) + u64::from(level) * fact(UpidSize)) & 0xffff)
    }

    #[inline(always)]
    pub fn number(self, level: u32) -> u32 {
        if level > self.level { 0 } else { member(self.entry(level), UpidNumber) }
    }

    /// In its own namespace. Since Linux 6.5 the array has no fixed length, and so may be loaded from.
    #[inline(always)]
    pub fn own_number<const TYPED: bool>(self) -> u32 {
        let first = fact(PidNumbers) + fact(UpidNumber);
        match self.level {
            0 if TYPED => load::<TYPED, _>(self.address + first),
            1 if TYPED && fact(PidSize) <= fact(PidNumbers) => {
                load::<TYPED, _>(self.address + (first + fact(UpidSize)))
            }
            level => self.number(level),
        }
    }

    #[inline(always)]
    pub fn namespace(self, level: u32) -> u64 {
        if level > self.level { 0 } else { pointer(self.entry(level), UpidNamespace) }
    }
}

/// Set once by the `locate` program, before any other runs. The root namespace is level 0.
static mut OBSERVER_LEVEL: u32 = 0;
static mut OBSERVER_NAMESPACE: u32 = 0;

#[inline(always)]
pub fn set_observer(pid: Pid) {
    // SAFETY: only `locate` writes these, and no other program is attached yet.
    unsafe {
        OBSERVER_LEVEL = pid.level;
        OBSERVER_NAMESPACE = member(pid.namespace(pid.level), PidNamespaceInode);
    }
}

/// Whether the observer is below the root PID namespace.
#[inline(always)]
pub fn is_nested() -> bool {
    // The setting spares the usual observer a read from a cold page.
    // SAFETY: nothing writes this any more. Volatile, or the compiler would read it in any case.
    setting(IsInRootNamespace) == 0 && unsafe { (&raw const OBSERVER_LEVEL).read_volatile() != 0 }
}

/// The PID that `ps` shows beside the observer, or 0 if it shows none.
#[inline(always)]
pub fn observed_number(pid: Pid) -> u32 {
    // SAFETY: nothing writes these any more.
    let (level, namespace) = unsafe { (OBSERVER_LEVEL, OBSERVER_NAMESPACE) };
    if level != 0 && member::<u32>(pid.namespace(level), PidNamespaceInode) != namespace {
        return 0;
    }
    pid.number(level)
}
