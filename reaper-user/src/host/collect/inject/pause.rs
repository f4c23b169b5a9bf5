//! One pause of the adopter, from attach to detach. Nothing in between allocates.

use std::fs::File;
use std::time::{Duration, Instant};

use super::borrowed::Borrowed;
use super::memory::Memory;
use super::rseq;
use super::tracee::{STOP_LIMIT, Stop, Tracee};
use super::zombie::Zombie;
use crate::host::collect::adopter::Adopter;
use crate::host::collect::status::Status;
use crate::host::collect::{Left, Refusal};

/// No further call is begun once the thread has been held this long.
const BUDGET: Duration = Duration::from_millis(1);
const CODE_SEGMENT_64_BIT: u64 = 0x33;

pub struct Target {
    adopter: Adopter,
    thread_status: File,
    memory: Memory,
    /// How many PID namespaces the adopter's lies below ours.
    pub depth: usize,
}

impl Target {
    pub fn prepare(adopter: Adopter) -> Result<Self, Refusal> {
        let Adopter { pid, thread, .. } = adopter;
        let thread_status = File::open(format!("/proc/{pid}/task/{thread}/status"))?;
        let memory = Memory::survey(thread)?;
        let levels = Status::read(&thread_status)?.numbers("NSpid").count();
        let depth = levels.checked_sub(1).ok_or(Refusal::Errno(libc::ENODATA))?;
        Ok(Self { adopter, thread_status, memory, depth })
    }

    pub fn pid(&self) -> u32 {
        self.adopter.pid
    }

    /// Deals with the first zombies of the batch, as many as one pause allows: possibly none.
    /// Returns the length of the pause, if there was one.
    pub fn collect(&self, batch: &mut [Zombie]) -> (Option<Duration>, Result<(), Refusal>) {
        if batch.iter().all(|zombie| zombie.outcome().is_some()) {
            return (None, Ok(()));
        }
        let tracee = match self.seize() {
            Ok(tracee) => tracee,
            Err(refusal) => return (None, Err(refusal)),
        };
        let started = Instant::now();
        let result = stop(&tracee).and_then(|mut stop| {
            let result = self.while_stopped(&tracee, &mut stop, batch);
            tracee.detach(if let Stop::Signal(signal) = stop { signal } else { 0 })?;
            result
        });
        (Some(started.elapsed()), result)
    }

    /// ptrace takes a bare number, so the thread is identified both before and after the attach,
    /// which by itself stops nothing.
    fn seize(&self) -> Result<Tracee, Refusal> {
        let identify = || {
            if Status::read(&self.thread_status)?.is_dead() || self.adopter.handle.has_exited() {
                return Err(Refusal::Changed);
            }
            Ok(())
        };
        identify()?;
        let tracee = Tracee::seize(self.adopter.thread);
        identify()?;
        Ok(tracee?)
    }

    fn while_stopped(
        &self,
        tracee: &Tracee,
        stop: &mut Stop,
        batch: &mut [Zombie],
    ) -> Result<(), Refusal> {
        let deadline = Instant::now() + BUDGET;
        if *stop == Stop::Group {
            return Err(Refusal::Stopped);
        }
        self.memory.check_unchanged()?;
        let mut registers = tracee.registers()?;
        if registers.cs != CODE_SEGMENT_64_BIT || !tracee.uses_64_bit_calls()? {
            return Err(Refusal::OtherAbi);
        }
        // Asked for even without a filter, since another thread can impose one at any time.
        let is_suspended = tracee.suspend_seccomp().is_ok();
        let status = Status::read(&self.thread_status)?;
        if !is_suspended && status.may_have_seccomp() {
            return Err(Refusal::Seccomp);
        }
        let resume_address = rseq::resume_address(tracee, &self.memory, &registers);
        let room = self.memory.room(&status, registers.rsp)?;
        let (Some(resume_address), Some(room)) = (resume_address, room) else {
            return Ok(());
        };
        registers.rip = resume_address;

        let mut thread = Borrowed::prepare(tracee, &self.memory, stop, registers, room)?;
        let result = thread.divert().and_then(|()| wait_for_each(&mut thread, batch, deadline));
        thread.give_back().and(result)
    }
}

/// Ends in a [`Stop::Trap`] or a [`Stop::Group`].
fn stop(tracee: &Tracee) -> Result<Stop, Refusal> {
    let deadline = Instant::now() + STOP_LIMIT;
    tracee.interrupt()?;
    loop {
        match tracee.wait_until(deadline)?.ok_or(Refusal::DidNotStop)? {
            // It came before the interrupt. Any stop can use up an interrupt, so ask again.
            Stop::Signal(signal) => tracee.interrupt().and_then(|()| tracee.resume(signal))?,
            stop => return Ok(stop),
        }
    }
}

fn wait_for_each(
    thread: &mut Borrowed,
    batch: &mut [Zombie],
    deadline: Instant,
) -> Result<(), Refusal> {
    for zombie in batch {
        let Zombie::Ready { handle, ns_pid } = zombie else { continue };
        if !thread.enter_call()? {
            break;
        }
        // As late as can be: the adopter's other threads run on, and may wait and fork.
        let ns_pid = (!handle.is_reaped()).then_some(*ns_pid);
        *zombie = Zombie::Done(match thread.finish_call(ns_pid)? {
            1.. if ns_pid.is_some() => Ok(()),
            _ if handle.is_reaped() => Err(Left::Gone),
            // A tracer outside our PID namespace does not show in /proc.
            0 => Err(Left::Traced),
            error => Err(Left::Errno(error.unsigned_abs() as i32)),
        });
        if Instant::now() >= deadline {
            break;
        }
    }
    Ok(())
}
