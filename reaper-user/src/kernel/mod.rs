//! Everything that comes from the kernel, as [`Record`]s.

mod btf;
mod layout;
mod mounts;
mod proc_scan;
mod programs;
mod record;
mod ring;

use anyhow::Result;
pub use layout::Layout;
pub use mounts::{Mount, Mounts, Scope};
pub use proc_scan::ProcScan;
pub use programs::{NoPrivilege, Programs, require_privilege, require_release};
use reaper_common::record::{Descriptor, Key};
pub use record::Record;

/// A list of descriptors that can be read on another thread.
pub type DescriptorScan = Box<dyn FnOnce() -> Result<Vec<Descriptor>> + Send>;

/// More open pipes and sockets than this, and no conclusion is drawn from any.
const MAX_DESCRIPTORS: usize = 500_000;

pub enum Source {
    Ebpf(Box<Programs>),
    /// Snapshots only, for a user without privilege.
    Proc(ProcScan),
}

/// How this process sees the machine.
#[derive(Default)]
pub struct Viewpoint {
    pub own: Key,
    /// The ids of the cgroups that are `/` in each hierarchy.
    pub cgroup_roots: [u64; 2],
    /// Their paths, up to the real roots.
    pub cgroups: Vec<reaper_common::record::Cgroup>,
    /// The ids of cgroups whose directories are known.
    pub directories: Vec<(u64, Mount)>,
    /// The hierarchy and id of `--cgroup`.
    pub scope: Option<(usize, u64)>,
}

impl Source {
    /// Hands over the events that have happened since the last call.
    pub fn drain(&mut self, each: impl FnMut(Record<'_>)) {
        if let Self::Ebpf(programs) = self {
            programs.ring.drain(each);
        }
    }

    /// Hands over every watched process, in no useful order.
    pub fn snapshot(&mut self, each: impl FnMut(Record<'_>)) -> Result<()> {
        match self {
            Self::Ebpf(programs) => programs.snapshot(each),
            Self::Proc(scan) => scan.snapshot(each),
        }
    }

    pub fn descriptors(&mut self) -> Result<DescriptorScan> {
        match self {
            Self::Ebpf(programs) => programs.descriptors(),
            Self::Proc(_) => Ok(Box::new(proc_scan::descriptors)),
        }
    }

    /// How many events have been lost so far.
    pub fn lost(&self) -> u64 {
        match self {
            Self::Ebpf(programs) => programs.lost(),
            Self::Proc(_) => 0,
        }
    }
}
