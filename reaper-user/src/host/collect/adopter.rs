//! What `/proc` tells of an adopter, and the refusals that follow from it.

use std::fs::{self, File};

use rustix::thread::{CapabilitySet, capabilities};

use super::Refusal;
use super::status::Status;
use crate::host::freezer;
use crate::host::handle::Handle;
use reaper_core::ids::Identity;

#[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "only the injection reads it"))]
pub struct Adopter {
    pub pid: u32,
    pub handle: Handle,
    /// The thread that will make the calls: the leader, unless it has exited.
    pub thread: u32,
}

impl Adopter {
    pub fn examine(identity: Identity) -> Result<Self, Refusal> {
        if !cfg!(target_arch = "x86_64") {
            return Err(Refusal::UnsupportedArchitecture);
        }
        let handle = Handle::open(identity)?.ok_or(Refusal::Gone)?;
        let thread = usable_thread(identity.pid);
        // Also proves that what was just read was not about a new owner of the PID.
        if handle.has_exited() {
            return Err(Refusal::Gone);
        }
        Ok(Self { pid: identity.pid, handle, thread: thread? })
    }

    /// Foresees the kernel's answer to a request to suspend the adopter's filter.
    pub fn check_seccomp(&self) -> Result<(), Refusal> {
        let is_privileged =
            capabilities(None).is_ok_and(|own| own.effective.contains(CapabilitySet::SYS_ADMIN));
        let may_suspend = is_privileged && !Status::of(std::process::id())?.may_have_seccomp();
        if !may_suspend && Status::of(self.thread)?.may_have_seccomp() {
            return Err(Refusal::Seccomp);
        }
        Ok(())
    }
}

fn usable_thread(pid: u32) -> Result<u32, Refusal> {
    let mut first_alive = None;
    // The kernel lists the leader first, and then the other threads from the oldest.
    for entry in fs::read_dir(format!("/proc/{pid}/task"))? {
        let Ok(thread) = entry?.file_name().to_string_lossy().parse() else { continue };
        let status = match Status::of(thread).map_err(Refusal::from) {
            Err(Refusal::Changed) => continue,
            status => status?,
        };
        match status.number("TracerPid")? {
            0 if status.is_stopped() => return Err(Refusal::Stopped),
            0 if status.is_dead() => {}
            0 => first_alive = first_alive.or(Some(thread)),
            tracer => return Err(Refusal::Traced { tracer }),
        }
    }
    let thread = first_alive.ok_or(Refusal::Gone)?;
    if freezer::holds(thread)? {
        return Err(Refusal::Frozen);
    }
    // Opening this takes the same permission as attaching.
    File::open(format!("/proc/{thread}/mem"))?;
    if !is_64_bit(&fs::read(format!("/proc/{thread}/auxv"))?) {
        return Err(Refusal::OtherAbi);
    }
    Ok(thread)
}

/// The auxiliary vector is in the program's word size. Unlike the program's file, it is not on a
/// file system that could hang.
fn is_64_bit(auxv: &[u8]) -> bool {
    let page_size = [libc::AT_PAGESZ, rustix::param::page_size() as u64].map(u64::to_ne_bytes);
    auxv.chunks_exact(16).any(|entry| entry == page_size.as_flattened())
}
