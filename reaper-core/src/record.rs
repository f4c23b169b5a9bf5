//! Records, out of the bytes that the kernel programs wrote.

use bytemuck::{Pod, pod_read_unaligned};
use reaper_common::record::{
    Activity, Allowance, Cgroup, Change, Descriptor, ExecFiles, Header, Link, Observer, Refusals,
    Sighting, Signal, Task, flag, kind,
};

use crate::program::Exec;
use crate::text::until_nul;

bitflags::bitflags! {
    /// See [`reaper_common::record::flag`] for what each means.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Flags: u32 {
        const SESSION_LEADER = flag::SESSION_LEADER;
        const SUBREAPER = flag::SUBREAPER;
        const TERMINAL = flag::TERMINAL;
        const OOM_VICTIM = flag::OOM_VICTIM;
        const TEARDOWN = flag::TEARDOWN;
        const ZOMBIE = flag::ZOMBIE;
        const EXITING = flag::EXITING;
        const STOPPED = flag::STOPPED;
        const BLOCKED = flag::BLOCKED;
        const IGNORES_HANGUP = flag::IGNORES_HANGUP;
        const FOREIGN_BIRTH = flag::FOREIGN_BIRTH;
        const PREDATES_PARENT_EXEC = flag::PREDATES_PARENT_EXEC;
        const ADMIN = flag::ADMIN;
        const HOST_ADMIN = flag::HOST_ADMIN;
        const BLOCKS_SIGCHLD = flag::BLOCKS_SIGCHLD;
        const HANDLES_SIGCHLD = flag::HANDLES_SIGCHLD;
        const GROUP_LEADER = flag::GROUP_LEADER;
        const GROUP_LOST_LEADER = flag::GROUP_LOST_LEADER;
        const GROUP_IS_SESSION = flag::GROUP_IS_SESSION;
        const ONLY_FORKED = flag::ONLY_FORKED;
        const WORKS_IN_ROOT_FOLDER = flag::WORKS_IN_ROOT_FOLDER;
        const DUMPS_CORE = flag::DUMPS_CORE;
        const KERNEL_THREAD = flag::KERNEL_THREAD;
        const FROZEN = flag::FROZEN;
        const MAY_BE_FROZEN = flag::MAY_BE_FROZEN;
        const NAMED_AFTER_FILE = flag::NAMED_AFTER_FILE;
    }
}

pub trait HasFlags {
    fn flags(&self) -> Flags;
}

impl HasFlags for Task {
    fn flags(&self) -> Flags {
        Flags::from_bits_retain(self.flags)
    }
}

/// See [`reaper_common::record::kind`] for what each means.
#[derive(Clone, Debug, PartialEq)]
pub enum Record<'a> {
    Fork(Change),
    Exec(Change, Exec<'a>),
    Exit(Change),
    Move(Change),
    Leave(Change),
    Outsider(Change),
    Free(Link),
    ZombieAdopted(Link),
    Collecting(Link),
    Signal(Signal),
    Cgroup(Cgroup),
    Sighting(Sighting),
    Descriptor(Descriptor),
    Activity(Activity),
    Observer(Observer),
    Refusals(Refusals),
    UserLimit(Allowance),
    NamespaceLimit(Allowance),
}

impl<'a> Record<'a> {
    /// Takes one record off the front, and lends it to `each`. `None` if it is incomplete or of no
    /// known kind. To return it would copy as much as the largest kind takes.
    pub fn take(bytes: &mut &'a [u8], each: &mut dyn FnMut(&Self)) -> Option<()> {
        let header: Header = take(&mut &**bytes)?;
        match header.kind {
            kind::FORK => each(&Self::Fork(take(bytes)?)),
            kind::EXEC => {
                let mut rest = *bytes;
                let change: Change = take(&mut rest)?;
                let has = |flag| change.task.flags & flag != 0;
                let length = if has(flag::WITH_FILES) { size_of::<ExecFiles>() } else { 0 };
                let (path, executable) = rest.split_off(..length)?.split_at(length / 2);
                let exec = Exec {
                    arguments: rest.split_off(..header.value as usize)?,
                    is_script: has(flag::SCRIPT),
                    path: until_nul(path),
                    executable: until_nul(executable),
                };
                *bytes = rest;
                each(&Self::Exec(change, exec))
            }
            kind::EXIT => each(&Self::Exit(take(bytes)?)),
            kind::MOVE => each(&Self::Move(take(bytes)?)),
            kind::LEAVE => each(&Self::Leave(take(bytes)?)),
            kind::OUTSIDER => each(&Self::Outsider(take(bytes)?)),
            kind::FREE => each(&Self::Free(take(bytes)?)),
            kind::ZOMBIE_ADOPTED => each(&Self::ZombieAdopted(take(bytes)?)),
            kind::COLLECTING => each(&Self::Collecting(take(bytes)?)),
            kind::SIGNAL => each(&Self::Signal(take(bytes)?)),
            kind::CGROUP => each(&Self::Cgroup(take(bytes)?)),
            kind::SIGHTING => each(&Self::Sighting(take(bytes)?)),
            kind::DESCRIPTOR => each(&Self::Descriptor(take(bytes)?)),
            kind::ACTIVITY => each(&Self::Activity(take(bytes)?)),
            kind::OBSERVER => each(&Self::Observer(take(bytes)?)),
            kind::REFUSALS => each(&Self::Refusals(take(bytes)?)),
            kind::USER_LIMIT => each(&Self::UserLimit(take(bytes)?)),
            kind::NAMESPACE_LIMIT => each(&Self::NamespaceLimit(take(bytes)?)),
            _ => return None,
        }
        Some(())
    }
}

#[inline]
fn take<T: Pod>(bytes: &mut &[u8]) -> Option<T> {
    bytes.split_off(..size_of::<T>()).map(pod_read_unaligned)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(1000))]

        #[test]
        fn any_bytes_give_a_record_or_stay_untouched(
            kind in 0..20u32,
            value in prop_oneof![0..64u32, any::<u32>()],
            rest in prop::collection::vec(any::<u8>(), 0..320),
        ) {
            let bytes = [&kind.to_ne_bytes()[..], &value.to_ne_bytes(), &rest].concat();
            let mut left = &bytes[..];
            let record = Record::take(&mut left, &mut |_| ());
            prop_assert_eq!(record.is_none(), left.len() == bytes.len());
        }
    }
}
