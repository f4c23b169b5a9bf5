//! The ptrace requests, on one thread. Nothing here allocates.

use std::io;
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
pub use libc::user_regs_struct as Registers;

/// How long a thread may take to stop.
pub const STOP_LIMIT: Duration = Duration::from_millis(100);

// Not in the libc crate for every C library.
const PTRACE_GET_SYSCALL_INFO: u32 = 0x420e;
const PTRACE_GET_RSEQ_CONFIGURATION: u32 = 0x420f;
const NT_X86_XSTATE: usize = 0x202;
const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;

/// Without it, a thread released at a system call stop by the tracer's death gets a SIGTRAP.
const OPTIONS: usize = libc::PTRACE_O_TRACESYSGOOD as usize;
/// An exec by another thread ends the trace without a SIGCHLD.
const LOOK_AGAIN: libc::timespec = libc::timespec { tv_sec: 0, tv_nsec: 5_000_000 };

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    /// By our request, or to tell of a SIGCONT.
    Trap,
    /// The whole process is stopped, as by SIGSTOP.
    Group,
    /// The thread is about to take this signal, which is lost unless it is passed on.
    Signal(i32),
    /// On entry to a system call, or on exit from it.
    Syscall,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct RseqConfiguration {
    pub area: u64,
    size: u32,
    pub signature: u32,
    flags_and_padding: u64,
}

pub struct Tracee(u32);

impl Tracee {
    /// Attaches without stopping the thread.
    pub fn seize(thread: u32) -> io::Result<Self> {
        let tracee = Self(thread);
        tracee.command(libc::PTRACE_SEIZE as _, OPTIONS).map(|()| tracee)
    }

    pub fn interrupt(&self) -> io::Result<()> {
        self.command(libc::PTRACE_INTERRUPT as _, 0)
    }

    pub fn resume(&self, signal: i32) -> io::Result<()> {
        self.command(libc::PTRACE_CONT as _, signal as usize)
    }

    pub fn resume_until_syscall(&self) -> io::Result<()> {
        self.command(libc::PTRACE_SYSCALL as _, 0)
    }

    pub fn detach(&self, signal: i32) -> io::Result<()> {
        self.command(libc::PTRACE_DETACH as _, signal as usize)
    }

    /// Lasts until the detach.
    pub fn suspend_seccomp(&self) -> io::Result<()> {
        let options = OPTIONS | libc::PTRACE_O_SUSPEND_SECCOMP as usize;
        self.command(libc::PTRACE_SETOPTIONS as _, options)
    }

    pub fn registers(&self) -> io::Result<Registers> {
        // SAFETY: the structure holds only integers, and is what the request writes.
        unsafe {
            let mut registers: Registers = std::mem::zeroed();
            self.request(libc::PTRACE_GETREGS as _, 0, &raw mut registers as _).map(|()| registers)
        }
    }

    pub fn set_registers(&self, registers: &Registers) -> io::Result<()> {
        // SAFETY: the request reads one such structure.
        unsafe { self.request(libc::PTRACE_SETREGS as _, 0, &raw const *registers as _) }
    }

    /// Fills `area` with the floating-point and vector registers, and returns their length.
    pub fn extended_state(&self, area: &mut [u8]) -> io::Result<usize> {
        let mut span = libc::iovec { iov_base: area.as_mut_ptr().cast(), iov_len: area.len() };
        // SAFETY: the request writes within the span, which `area` backs, and shortens it.
        unsafe { self.request(libc::PTRACE_GETREGSET as _, NT_X86_XSTATE, &raw mut span as _) }?;
        Ok(span.iov_len)
    }

    /// During sigsuspend, ppoll and their like, this is the mask that the call will put back.
    pub fn signal_mask(&self) -> io::Result<u64> {
        self.fetch(libc::PTRACE_GETSIGMASK as _)
    }

    pub fn set_signal_mask(&self, mask: u64) -> io::Result<()> {
        // SAFETY: the request reads the stated number of bytes.
        unsafe {
            self.request(libc::PTRACE_SETSIGMASK as _, size_of::<u64>(), &raw const mask as _)
        }
    }

    /// Where the signal of a [`Stop::Signal`] arose, if it is a fault and was not sent.
    pub fn fault_address(&self) -> io::Result<Option<u64>> {
        // SAFETY: the structure is plain data and is what the request writes, in full.
        unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            self.request(libc::PTRACE_GETSIGINFO as _, 0, &raw mut info as _)?;
            Ok((info.si_code > 0).then(|| info.si_addr() as u64))
        }
    }

    /// False inside a 32-bit system call, which a 64-bit program can make too.
    pub fn uses_64_bit_calls(&self) -> io::Result<bool> {
        let [_, architecture]: [u32; 2] = self.fetch(PTRACE_GET_SYSCALL_INFO)?;
        Ok(architecture == AUDIT_ARCH_X86_64)
    }

    pub fn rseq_configuration(&self) -> io::Result<RseqConfiguration> {
        self.fetch(PTRACE_GET_RSEQ_CONFIGURATION)
    }

    /// `None` if the thread is still running at the deadline. SIGCHLD must be blocked.
    pub fn wait_until(&self, deadline: Instant) -> io::Result<Option<Stop>> {
        loop {
            let is_late = Instant::now() >= deadline;
            let stop = self.current_stop()?;
            if stop.is_some() || is_late {
                return Ok(stop);
            }
            // SAFETY: all zeroes is a valid set, and every pointer outlives its call or is null.
            unsafe {
                let mut notice = std::mem::zeroed();
                libc::sigaddset(&mut notice, libc::SIGCHLD);
                libc::sigtimedwait(&notice, null_mut(), &LOOK_AGAIN);
            }
        }
    }

    pub fn wait(&self) -> io::Result<Stop> {
        loop {
            if let Some(stop) = self.wait_until(Instant::now() + Duration::from_secs(1))? {
                return Ok(stop);
            }
        }
    }

    fn current_stop(&self) -> io::Result<Option<Stop>> {
        // WNOWAIT leaves a signal with the thread, which still takes it if the helper is killed.
        let options = libc::WEXITED | libc::WSTOPPED | libc::WNOHANG | libc::WNOWAIT | libc::__WALL;
        // SAFETY: the structure is plain data, and waitid fills the fields that are read.
        let (thread, code, status) = unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            if libc::waitid(libc::P_PID, self.0, &mut info, options) != 0 {
                return Err(io::Error::last_os_error());
            }
            (info.si_pid(), info.si_code, info.si_status())
        };
        Ok(match (status >> 8, status & 0xff) {
            _ if thread == 0 => None,
            _ if code != libc::CLD_TRAPPED => {
                return Err(io::Error::from_raw_os_error(libc::ESRCH));
            }
            (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Some(Stop::Trap),
            (libc::PTRACE_EVENT_STOP, _) => Some(Stop::Group),
            (_, signal) if signal == libc::SIGTRAP | 0x80 => Some(Stop::Syscall),
            (_, signal) => Some(Stop::Signal(signal)),
        })
    }

    /// For the requests whose argument is a number.
    fn command(&self, request: u32, argument: usize) -> io::Result<()> {
        // SAFETY: these requests touch none of our memory.
        unsafe { self.request(request, 0, argument) }
    }

    /// For the requests that take the size of their answer.
    fn fetch<T: Pod>(&self, request: u32) -> io::Result<T> {
        let mut answer = T::zeroed();
        // SAFETY: these requests write at most the stated size, and any bytes are a valid `T`.
        unsafe { self.request(request, size_of::<T>(), &raw mut answer as _) }.map(|()| answer)
    }

    /// # Safety
    /// Where the request takes `data` as a pointer, it must be valid for that use.
    unsafe fn request(&self, request: u32, address: usize, data: usize) -> io::Result<()> {
        let (request, thread) = (u64::from(request), u64::from(self.0));
        // SAFETY: the caller vouches for `data`.
        match unsafe { libc::syscall(libc::SYS_ptrace, request, thread, address, data) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    }
}
