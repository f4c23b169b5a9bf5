//! Counts the events that the kernel kept from a program, and from all its stand-ins too.

use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use aya::Ebpf;
use aya::maps::{MapData, PerCpuArray};

/// Programs that run after a tracepoint's own, where that one can be preempted and then skipped.
pub struct StandIns {
    pub of: &'static str,
    pub attached_to: &'static str,
    pub programs: &'static [&'static str],
    /// Their places in the map `RESCUED`.
    counters: Range<u32>,
}

/// `sched_wakeup_new` comes with interrupts off, before the child can run, and so is never skipped.
/// An exec or an exit is lost only if four tasks of one CPU are preempted, one in each program.
/// The other tracepoints cannot be preempted, short of `PREEMPT_RT`.
pub const STAND_INS: [StandIns; 3] = [
    StandIns {
        of: "sched_process_fork",
        attached_to: "sched_wakeup_new",
        programs: &["fork_stand_in_0"],
        counters: 0..1,
    },
    StandIns {
        of: "sched_process_exec",
        attached_to: "sched_process_exec",
        programs: &["exec_stand_in_0", "exec_stand_in_1", "exec_stand_in_2"],
        counters: 1..4,
    },
    StandIns {
        of: "sched_process_exit",
        attached_to: "sched_process_exit",
        programs: &["exit_stand_in_0", "exit_stand_in_1", "exit_stand_in_2"],
        counters: 4..7,
    },
];

/// The programs of one tracepoint.
pub struct Reporters {
    pub first: String,
    pub stand_ins: Option<&'static StandIns>,
    /// As of the last time that every skip was explained.
    settled: Counts,
    lost: u64,
}

#[derive(Default)]
struct Counts {
    rescued: u64,
    skips_of_stand_ins: Vec<u64>,
    skips: u64,
}

impl Reporters {
    pub fn new(first: String, stand_ins: Option<&'static StandIns>) -> Self {
        Self { first, stand_ins, settled: Counts::default(), lost: 0 }
    }

    /// So far.
    pub fn lost(&mut self, ebpf: &Ebpf, rescued: &PerCpuArray<MapData, u64>) -> u64 {
        let skips_of = |name: &str| skips_of(ebpf, name);
        let skips = skips_of(&self.first);
        let Some(stand_ins) = self.stand_ins else { return skips };
        if skips != self.settled.skips {
            let per_cpu = stand_ins.counters.clone().filter_map(|at| rescued.get(&at, 0).ok());
            // Against the order in which an event meets them, so that none looks explained too early.
            self.take_in(Counts {
                rescued: per_cpu.map(|counts| counts.iter().sum::<u64>()).sum(),
                skips_of_stand_ins: stand_ins.programs.iter().map(|name| skips_of(name)).collect(),
                skips: skips_of(&self.first),
            });
        }
        self.lost
    }

    /// A skipped event may be on its way to a stand-in. It is lost only if each of those skipped too.
    fn take_in(&mut self, now: Counts) {
        let before = &self.settled;
        let unexplained = now.skips.saturating_sub(before.skips + now.rescued - before.rescued);
        let earlier = before.skips_of_stand_ins.iter().chain(std::iter::repeat(&0));
        let rises = now.skips_of_stand_ins.iter().zip(earlier).map(|(now, before)| now - before);
        let lost = rises.fold(unexplained, u64::min);
        if unexplained == 0 || lost > 0 {
            self.lost += lost;
            self.settled = now;
        }
    }
}

pub fn skips_of(ebpf: &Ebpf, name: &str) -> u64 {
    let program = ebpf.program(name).and_then(|program| program.fd().ok());
    program.map_or(0, |program| recursion_misses(program.as_fd()))
}

/// aya does not expose this member of `bpf_prog_info`. Kernels before 5.12 leave it at 0.
fn recursion_misses(program: BorrowedFd<'_>) -> u64 {
    const BPF_OBJ_GET_INFO_BY_FD: libc::c_long = 15;
    const RECURSION_MISSES: usize = 26;
    #[repr(C)]
    struct Request {
        descriptor: u32,
        length: u32,
        info: *mut u64,
    }
    let mut info = [0u64; RECURSION_MISSES + 1];
    let (descriptor, length) = (program.as_raw_fd() as u32, size_of_val(&info) as u32);
    let mut request = Request { descriptor, length, info: info.as_mut_ptr() };
    // SAFETY: the kernel writes at most `length` bytes, and follows no pointer in a zeroed info.
    unsafe {
        libc::syscall(libc::SYS_bpf, BPF_OBJ_GET_INFO_BY_FD, &raw mut request, size_of::<Request>())
    };
    info[RECURSION_MISSES]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_is_lost_only_once_every_program_has_skipped_it() {
        let mut reporters = Reporters::new(String::new(), None);
        for (skips, of_stand_ins, rescued, lost) in [
            // One was rescued, and one is on its way.
            (2, [0, 0], 1, 0),
            (2, [1, 0], 2, 0),
            // Both stand-ins skipped what the first program had.
            (3, [5, 5], 3, 0),
            (4, [6, 5], 3, 0),
            (4, [6, 6], 3, 1),
            // A report that came twice hides no later loss.
            (5, [6, 6], 5, 1),
            (6, [7, 7], 5, 2),
        ] {
            reporters.take_in(Counts { rescued, skips_of_stand_ins: of_stand_ins.into(), skips });
            assert_eq!(reporters.lost, lost, "after {skips} skips");
        }
    }
}
