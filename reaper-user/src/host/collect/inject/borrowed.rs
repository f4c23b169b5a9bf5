//! A stopped thread, made to call wait4 and then put back.
//!
//! While borrowed, the thread always stands before the adopter's own rt_sigreturn code, with its
//! stack pointer at a frame that holds its true state. Each time it enters that system call, the
//! helper swaps in a wait4 and rewinds it. Without the helper the call goes through, and the
//! thread has restored itself.

use std::time::Instant;

use super::frame;
use super::memory::Memory;
use super::tracee::{Registers, STOP_LIMIT, Stop, Tracee};
use crate::host::collect::Refusal;

const TRAP_FLAG: u64 = 1 << 8;
const NOT_IN_A_SYSCALL: u64 = u64::MAX;
/// The signals that our code can raise stay open: the kernel resets the handler of a blocked one.
const BLOCKED: u64 = !(bit(libc::SIGSEGV) | bit(libc::SIGBUS) | bit(libc::SIGSYS));

const fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

pub struct Borrowed<'a> {
    tracee: &'a Tracee,
    memory: &'a Memory,
    /// The caller's record of the stop that the thread is in, which its detach depends on.
    stop: &'a mut Stop,
    registers: Registers,
    signal_mask: u64,
    room: u64,
}

impl<'a> Borrowed<'a> {
    /// Leaves the thread as it is. [`Self::give_back`] must follow any [`Self::divert`].
    pub fn prepare(
        tracee: &'a Tracee,
        memory: &'a Memory,
        stop: &'a mut Stop,
        registers: Registers,
        room: u64,
    ) -> Result<Self, Refusal> {
        let signal_mask = tracee.signal_mask()?;
        memory.fill(room, &frame::build(tracee, &registers, signal_mask, room)?)?;
        Ok(Self { tracee, memory, stop, registers, signal_mask, room })
    }

    /// The registers come first: from then on the frame would undo the mask.
    pub fn divert(&self) -> Result<(), Refusal> {
        self.tracee.set_registers(&self.before_signal_return())?;
        Ok(self.tracee.set_signal_mask(BLOCKED)?)
    }

    /// Runs the thread up to its next system call. False if it has to be given back first.
    pub fn enter_call(&mut self) -> Result<bool, Refusal> {
        let deadline = Instant::now() + STOP_LIMIT;
        loop {
            self.tracee.resume_until_syscall()?;
            *self.stop = match self.tracee.wait_until(deadline)? {
                Some(stop) => stop,
                // A thread in the v2 freezer does not run, but does answer this.
                None => self.tracee.interrupt().and_then(|()| self.tracee.wait())?,
            };
            match *self.stop {
                Stop::Syscall => return Ok(true),
                Stop::Trap if Instant::now() < deadline => {}
                Stop::Trap => return Ok(false),
                Stop::Group => return Err(Refusal::Stopped),
                Stop::Signal(signal) => return self.disown_fault(signal).map(|()| false),
            }
        }
    }

    /// Turns the call just entered into a wait for `ns_pid`, or into nothing. Returns its result.
    pub fn finish_call(&mut self, ns_pid: Option<u32>) -> Result<i64, Refusal> {
        let mut call = self.before_signal_return();
        if let Some(ns_pid) = ns_pid {
            call.orig_rax = libc::SYS_wait4 as u64;
            (call.rdi, call.rsi, call.rdx, call.r10) = (ns_pid.into(), 0, libc::WNOHANG as u64, 0);
        }
        self.tracee.set_registers(&call)?;
        self.tracee.resume_until_syscall()?;
        *self.stop = self.tracee.wait()?;
        Ok(self.tracee.registers()?.rax as i64)
    }

    pub fn give_back(self) -> Result<(), Refusal> {
        // The thread was taken in the kernel's signal code. Put back there, it has its system
        // call restarted or failed by the usual rules, whichever signals came meanwhile.
        if *self.stop == Stop::Syscall {
            self.tracee.interrupt()?;
            self.tracee.resume(0)?;
            *self.stop = self.tracee.wait()?;
        }
        self.tracee.set_signal_mask(self.signal_mask)?;
        self.tracee.set_registers(&self.registers)?;
        self.memory.wipe(self.room)
    }

    fn before_signal_return(&self) -> Registers {
        Registers {
            rip: self.memory.signal_return.start,
            rsp: self.room,
            orig_rax: NOT_IN_A_SYSCALL,
            eflags: self.registers.eflags & !TRAP_FLAG,
            ..self.registers
        }
    }

    /// Keeps from the adopter a signal that our use of its code raised. Any other is its own.
    fn disown_fault(&mut self, signal: i32) -> Result<(), Refusal> {
        let code = self.memory.signal_return.start..=self.memory.signal_return.end;
        let address = self.tracee.fault_address()?;
        if bit(signal) & BLOCKED != 0 || !address.is_some_and(|address| code.contains(&address)) {
            return Ok(());
        }
        *self.stop = Stop::Trap;
        Err(if signal == libc::SIGSYS { Refusal::DispatchesSyscalls } else { Refusal::Changed })
    }
}
