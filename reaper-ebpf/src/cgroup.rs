//! A task's cgroups, read in the kernel because `/proc` hides those of a zombie on v1.

use core::mem::MaybeUninit;

use aya_ebpf::helpers::generated::bpf_probe_read_kernel_str;
use reaper_common::blank::Setting::HasPidsV1;
use reaper_common::layout::Fact::*;
use reaper_common::record::{self, DEEPER_CGROUPS, MAX_CGROUP_DEPTH, PIDS_V1, UNIFIED, kind};

use crate::blank::setting;
use crate::memory::{fact, has, load, member, plain_number, pointer, read};
use crate::output::{Output, header};

/// Before Linux 6.1, how far below [`MAX_CGROUP_DEPTH`] a task can be for its path to be sent.
const MAX_LEVELS_SKIPPED: u32 = 1024;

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
        Cgroup::of(self.pids_state())
    }

    /// A `pids_cgroup`, which starts with its `cgroup_subsys_state`.
    #[inline(always)]
    pub fn pids_state(self) -> u64 {
        load::<TYPED, _>(self.0 + fact(SetControllers) + fact(PidsController) * 8)
    }

    #[inline(always)]
    pub fn ids(self) -> [u64; 2] {
        [self.unified().id(), if setting(HasPidsV1) != 0 { self.pids().id() } else { 0 }]
    }
}

impl CgroupSet {
    /// Not 0 from the request to freeze it, or a cgroup above it, in v1 or v2.
    #[inline(always)]
    pub fn freezing(self) -> u64 {
        const CGRP_FREEZE: u64 = 1 << 2;
        const FREEZING_SELF_OR_PARENT: u32 = 0b110;
        let unified = member::<u64>(self.unified().0, CgroupFlags) & CGRP_FREEZE;
        if !has(FreezerState) {
            return unified;
        }
        let freezer = read(self.0 + fact(SetControllers) + fact(FreezerController) * 8);
        unified | u64::from(member::<u32>(freezer, FreezerState) & FREEZING_SELF_OR_PARENT)
    }

    /// Sends every component of both paths.
    #[inline(always)]
    pub fn announce(self, output: impl Output) {
        self.unified().announce(UNIFIED, output);
        if setting(HasPidsV1) != 0 {
            self.pids().announce(PIDS_V1, output);
        }
    }
}

impl<const TYPED: bool> Cgroup<TYPED> {
    /// The owner of a `cgroup_subsys_state`.
    #[inline(always)]
    pub fn of(state: u64) -> Self {
        Self(load::<TYPED, _>(state + fact(ControllerCgroup)))
    }

    #[inline(always)]
    pub fn id(self) -> u64 {
        load::<TYPED, _>(load::<TYPED, u64>(self.0 + fact(CgroupNode)) + fact(NodeId))
    }

    #[inline(always)]
    pub fn untyped(self) -> Cgroup {
        Cgroup(if TYPED { plain_number(self.0) } else { self.0 })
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
    /// The root has level 0, and `level` must be no more than this cgroup's.
    #[inline(always)]
    pub fn ancestor_id(self, level: u64) -> u64 {
        if has(CgroupAncestors) {
            Self(read(self.0 + fact(CgroupAncestors) + level * 8)).id()
        } else {
            read(self.0 + fact(CgroupAncestorIds) + level * 8)
        }
    }

    #[inline(always)]
    fn level(self) -> u64 {
        member::<u32>(self.0, CgroupLevel).into()
    }

    #[inline(always)]
    fn ancestor(mut self, level: u64) -> Option<Self> {
        if has(CgroupAncestors) {
            return Some(Self(read(self.0 + fact(CgroupAncestors) + level * 8)));
        }
        for _ in 0..MAX_LEVELS_SKIPPED {
            self = Self(pointer(self.0, CgroupParent) - fact(CgroupSelf));
            if self.level() == level {
                return Some(self);
            }
        }
        None
    }

    #[inline(never)]
    fn announce(mut self, hierarchy: usize, output: impl Output) {
        // SAFETY: the record is plain numbers, for which zeroes are valid.
        let mut record: record::Cgroup = unsafe { MaybeUninit::zeroed().assume_init() };
        record.header = header(kind::CGROUP, hierarchy as u32);
        record.id = self.id();
        // The upper part of a path says whose it is, so the lower part is what is left out.
        const DEEPEST_NAMED: u64 = MAX_CGROUP_DEPTH as u64 - 2;
        if self.level() > DEEPEST_NAMED {
            record.parent = self.ancestor_id(DEEPEST_NAMED);
            record.name[..DEEPER_CGROUPS.len()].copy_from_slice(DEEPER_CGROUPS.as_bytes());
            output.send(&record);
            let Some(ancestor) = self.ancestor(DEEPEST_NAMED) else { return };
            (self, record.id) = (ancestor, record.parent);
        }
        for _ in 0..=DEEPEST_NAMED {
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
