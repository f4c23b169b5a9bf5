//! What processes do that shows their use, and what the kernel's counters and hooks make of it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use reaper_common::record::{Activity, Descriptor, class, kind};
use reaper_common::usage::descriptor_flag::{AWAITED, COUNTED};
use reaper_common::usage::{activity_flag, hook};

use super::kernel::Kernel;
use super::truth::{File, Id, MICROSECOND};
use crate::diagnose::{Skips, Watchlist};
use crate::record::Record;

/// One process's totals.
#[derive(Clone, Copy, Debug, Default)]
pub struct Effort {
    pub runtime: u64,
    pub written: u64,
    pub sockets: u64,
}

#[derive(Default)]
pub struct Traffic {
    /// These two go with the daemon.
    watchlist: Arc<Watchlist>,
    counted_by_hooks: BTreeMap<u64, [u32; 2]>,
    /// By inode, for pipes and TCP connections.
    counted_by_kernel: BTreeMap<u64, u32>,
    /// The pipes that nobody waits on.
    pub forgotten: BTreeSet<u64>,
    /// Those in uninterruptible sleep.
    pub blocked: Vec<Id>,
    pub lacks_hooks: bool,
    /// The hooks cost so much that they rest whenever they may.
    pub is_heavy: bool,
    /// Of every hook.
    pub skips: u64,
}

impl Traffic {
    pub fn count_only(&mut self, watchlist: Arc<Watchlist>) {
        self.watchlist = if self.lacks_hooks { Arc::default() } else { watchlist };
        self.counted_by_hooks.retain(|inode, _| self.watchlist.sockets.get(inode).is_some());
    }

    pub fn skips(&self) -> Skips {
        let mut skips =
            [(!self.lacks_hooks && !self.is_resting()).then_some(self.skips); hook::COUNT];
        for at in [hook::OWN_SOCKETS, hook::OWN_CONNECTIONS].map(usize::from) {
            skips[at].take_if(|_| !self.watchlist.hooks_for_processes[at]);
        }
        skips
    }

    pub fn is_resting(&self) -> bool {
        self.is_heavy && self.watchlist.are_all_asleep
    }

    pub fn has_hooks_attached(&self) -> bool {
        *self.watchlist != Watchlist::default()
    }
}

fn hook_of(file: &File) -> u8 {
    match file.class {
        class::LISTENER => hook::TCP_LISTENER,
        class::UNIX_ACCEPTED | class::UNIX_CONNECTED | class::SOCKET_PAIR => hook::UNIX_STREAM,
        _ => hook::NONE,
    }
}

impl Kernel {
    /// As for a timer.
    pub fn wake(&mut self, id: Id) {
        self[id].effort.runtime += 20 * MICROSECOND;
    }

    pub fn write(&mut self, id: Id) {
        self.wake(id);
        self[id].effort.written += 80;
    }

    pub fn make_socket(&mut self, id: Id) {
        self.wake(id);
        self[id].effort.sockets +=
            u64::from(self.traffic.watchlist.hooks_for_processes.contains(&true));
    }

    /// Something arrives on the receiver's latest descriptor of this class, and it runs. With no
    /// sender, that is from another machine.
    pub fn deliver(&mut self, sender: Option<Id>, receiver: Id, class: u8) {
        let file = *self[receiver].files.iter().rfind(|file| file.class == class).unwrap();
        self.wake(receiver);
        let listed = &self.traffic.watchlist;
        if hook_of(&file) == hook::NONE {
            *self.traffic.counted_by_kernel.entry(file.inode).or_default() += 1;
        } else if let Some((family, _)) = listed.sockets.get(&file.inode)
            && !self.traffic.is_resting()
        {
            let mut lineage = sender.into_iter().flat_map(|sender| self.upwards(sender)).take(4);
            let is_kin = lineage.find_map(|id| listed.processes.get(&self[id].key)) == Some(family);
            drop(lineage);
            let [received, exchanged] =
                self.traffic.counted_by_hooks.entry(file.inode).or_default();
            (*received, *exchanged) = (*received + u32::from(!is_kin), *exchanged + 1);
        }
    }

    pub fn with_counts(&self, file: &File, descriptor: Descriptor) -> Descriptor {
        let (traffic, hook) = (&self.traffic, hook_of(file));
        let counts = match hook {
            hook::NONE => {
                Some([traffic.counted_by_kernel.get(&file.inode).copied().unwrap_or(0); 2])
            }
            _ if traffic.watchlist.sockets.get(&file.inode).is_none() => None,
            _ => Some(traffic.counted_by_hooks.get(&file.inode).copied().unwrap_or_default()),
        };
        let [received, exchanged] = counts.unwrap_or_default();
        let is_awaited = !traffic.forgotten.contains(&file.inode);
        let flags = (u8::from(counts.is_some()) * COUNTED) | (u8::from(is_awaited) * AWAITED);
        let peer = match hook {
            hook::TCP_LISTENER => file.inode,
            hook::UNIX_STREAM => descriptor.holder.tgid << 32 | file.peer,
            _ => file.peer,
        };
        Descriptor { received, exchanged, flags, hook, peer, ..descriptor }
    }

    pub fn threads(&self) -> impl Iterator<Item = Record<'static>> {
        self.present.iter().filter(|&&id| self.is_watched(id)).map(|&id| {
            let (process, Effort { runtime, written, sockets }) = (self[id].key, self[id].effort);
            let is_listed = self.traffic.watchlist.processes.get(&process).is_some();
            let flags = (u32::from(is_listed) * activity_flag::LISTED)
                | (u32::from(self.traffic.blocked.contains(&id)) * activity_flag::BLOCKED);
            let header = self.header(kind::ACTIVITY, flags);
            Record::Activity(Activity { header, process, runtime, written, sockets })
        })
    }
}
