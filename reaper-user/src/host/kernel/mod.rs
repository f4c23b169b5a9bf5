//! Everything that comes from the kernel, as [`Record`]s.

mod blanks;
mod btf;
mod hook_cost;
mod hooks;
mod iterator;
mod layout;
mod lookup;
mod mounts;
mod proc_scan;
mod programs;
mod ring;
mod ring_memory;
mod skips;

use std::sync::Arc;

use anyhow::Result;
pub use layout::Layout;
pub use mounts::{Mount, Mounts, Scope};
pub use proc_scan::ProcScan;
pub use programs::{NoPrivilege, Programs, require_privilege, require_release};
use reaper_core::diagnose::{Skips, Watchlist};
pub use reaper_core::record::Record;
use reaper_core::workload::Viewpoint;

use reaper_core::time::Moment;

/// One pass over every descriptor or thread, for another thread. It fails at the deadline.
pub type Pass = Box<dyn FnOnce(Moment, &mut dyn FnMut(&Record<'_>)) -> Result<()> + Send>;

const TOO_SLOW: &str = "it took too long";

pub enum EventSource {
    Ebpf(Box<Programs>),
    /// Snapshots only, for a user without privilege.
    Proc(ProcScan),
}

impl EventSource {
    /// Hands over the events that have happened since the last call.
    pub fn drain(&mut self, each: impl FnMut(&Record<'_>)) {
        if let Self::Ebpf(programs) = self {
            programs.ring.drain(each);
        }
    }

    /// Has the kernel wake the reader once, for the next record. False if there is one already.
    pub fn wake_for_next_record(&mut self) -> bool {
        match self {
            Self::Ebpf(programs) => programs.ring.wake_for_next_record(),
            Self::Proc(_) => true,
        }
    }

    /// Whether every event from before `moment` has been handed over, or counted as lost.
    pub fn is_drained_up_to(&self, moment: Moment) -> bool {
        matches!(self, Self::Ebpf(programs) if programs.ring.is_drained_up_to(moment))
    }

    /// Hands over every watched process, in no useful order.
    pub fn snapshot(&mut self, each: impl FnMut(&Record<'_>)) -> Result<()> {
        match self {
            Self::Ebpf(programs) => programs.snapshot(each),
            Self::Proc(scan) => scan.snapshot(each),
        }
    }

    pub fn descriptors(&mut self) -> Result<Pass> {
        match self {
            Self::Ebpf(programs) => programs.pass("descriptors"),
            Self::Proc(_) => Ok(Box::new(|deadline, each| {
                proc_scan::descriptors(deadline, &mut |found| each(&Record::Descriptor(found)))
            })),
        }
    }

    /// `/proc` cannot show who asks a process for anything, so without eBPF no use is watched.
    pub fn threads(&mut self) -> Result<Pass> {
        match self {
            Self::Ebpf(programs) => programs.pass("activity"),
            Self::Proc(_) => Ok(Box::new(|_, _| Ok(()))),
        }
    }

    pub fn count_traffic(&mut self, watchlist: Arc<Watchlist>) {
        if let Self::Ebpf(programs) = self {
            programs.count_traffic(watchlist);
        }
    }

    pub fn rest_costly_hooks(&mut self, now: Moment) {
        if let Self::Ebpf(programs) = self {
            programs.rest_costly_hooks(now);
        }
    }

    pub fn skips(&self) -> Skips {
        match self {
            Self::Ebpf(programs) => programs.skips(),
            Self::Proc(_) => Skips::default(),
        }
    }

    /// How many events have been lost so far.
    pub fn lost(&mut self) -> u64 {
        match self {
            Self::Ebpf(programs) => programs.lost(),
            Self::Proc(_) => 0,
        }
    }
}
