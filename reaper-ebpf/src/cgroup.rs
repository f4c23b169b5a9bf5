//! A task's cgroups, read in the kernel because `/proc` hides those of a zombie on v1.

use core::mem::MaybeUninit;

use aya_ebpf::helpers::generated::bpf_probe_read_kernel_str;
use reaper_common::layout::Fact::*;
use reaper_common::record::{self, MAX_CGROUP_DEPTH, PIDS_V1, UNIFIED, kind};

use crate::memory::{fact, has, load, pointer};
use crate::output::{Output, header};
use crate::scope;

/// A `css_set`: tasks share one exactly when they share every cgroup.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct CgroupSet<const TYPED: bool = false>(pub u64);

/// Null above a root, and in a hierarchy that does not exist.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Cgroup<const TYPED: bool = false>(pub u64);

impl<const TYPED: bool> CgroupSet<TYPED> {
    #[inline(always)]
    pub fn unified(self) -> Cgroup<TYPED> {
        Cgroup(load::<TYPED, _>(self.0 + fact(SetUnified)))
    }

    /// The nearest cgroup that has the pids controller, in whichever hierarchy that is.
    #[inline(always)]
    pub fn pids(self) -> Cgroup<TYPED> {
        if !has(PidsController) {
            return self.unified();
        }
        let controller = load::<TYPED, _>(self.0 + fact(SetControllers) + fact(PidsController) * 8);
        Cgroup::of(controller)
    }

    #[inline(always)]
    pub fn ids(self) -> [u64; 2] {
        [self.unified().id(), if scope::has_pids_v1() { self.pids().id() } else { 0 }]
    }
}

impl CgroupSet {
    /// Sends every component of both paths.
    #[inline(always)]
    pub fn announce(self, output: impl Output) {
        self.unified().announce(UNIFIED, output);
        if scope::has_pids_v1() {
            self.pids().announce(PIDS_V1, output);
        }
    }
}

impl<const TYPED: bool> Cgroup<TYPED> {
    /// The owner of a `cgroup_subsys_state`.
    #[inline(always)]
    fn of(state: u64) -> Self {
        Self(load::<TYPED, _>(state + fact(ControllerCgroup)))
    }

    #[inline(always)]
    pub fn id(self) -> u64 {
        load::<TYPED, _>(load::<TYPED, u64>(self.0 + fact(CgroupNode)) + fact(NodeId))
    }

    #[inline(always)]
    pub fn hierarchy(self) -> u64 {
        pointer(self.0, CgroupRoot)
    }

    #[inline(always)]
    pub fn parent(self) -> Option<Self> {
        let state = load::<TYPED, _>(self.0 + fact(CgroupParent));
        (state != 0).then(|| if TYPED { Self::of(state) } else { Self(state - fact(CgroupSelf)) })
    }
}

impl Cgroup {
    #[inline(never)]
    fn announce(mut self, hierarchy: usize, output: impl Output) {
        // SAFETY: the record is plain numbers, for which zeroes are valid.
        let mut record: record::Cgroup = unsafe { MaybeUninit::zeroed().assume_init() };
        record.header = header(kind::CGROUP, hierarchy as u32);
        record.id = self.id();
        for _ in 0..MAX_CGROUP_DEPTH {
            let parent = self.parent();
            record.parent = parent.map_or(0, Self::id);
            let name = pointer(pointer(self.0, CgroupNode), NodeName);
            // SAFETY: the helper checks the address and writes no more than the array holds.
            unsafe { bpf_probe_read_kernel_str(record.name.as_mut_ptr().cast(), 256, name as _) };
            output.send(&record);
            let Some(parent) = parent else { break };
            (self, record.id) = (parent, record.parent);
        }
    }
}
