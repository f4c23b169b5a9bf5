//! Questions about a `task_struct`.

use aya_ebpf::helpers::generated::bpf_get_current_task;
use reaper_common::layout::Fact::{self, *};
use reaper_common::record::{self, Key, flag};

use crate::cgroup::CgroupSet;
use crate::memory::{Plain, fact, load, member, plain_number, pointer, read};
use crate::scope;

pub const PF_EXITING: u32 = 0x4;
pub const PF_KTHREAD: u32 = 0x20_0000;
const SIGNAL_GROUP_EXIT: u32 = 0x4;
/// Only an init has this flag, until it begins to exit.
const SIGNAL_UNKILLABLE: u32 = 0x40;
const SIGKILL: u32 = 9;
pub const SIGCHLD: u32 = 17;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Task<const TYPED: bool = false>(pub u64);

/// A `struct pid`: one number for each namespace from the root down to its own.
#[derive(Clone, Copy)]
pub struct Pid {
    address: u64,
    pub level: u32,
}

impl Pid {
    #[inline(always)]
    pub fn at(address: u64) -> Self {
        Self { address, level: member(address, PidLevel) }
    }

    #[inline(always)]
    fn entry(self, level: u32) -> u64 {
        self.address + fact(PidNumbers) + u64::from(level) * fact(UpidSize)
    }

    #[inline(always)]
    pub fn number(self, level: u32) -> u32 {
        if level > self.level { 0 } else { member(self.entry(level), UpidNumber) }
    }

    #[inline(always)]
    pub fn namespace(self, level: u32) -> u64 {
        if level > self.level { 0 } else { pointer(self.entry(level), UpidNamespace) }
    }
}

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper has no preconditions.
        Self(unsafe { bpf_get_current_task() })
    }

    /// [`flag::ADMIN`] and [`flag::HOST_ADMIN`], by arithmetic alone.
    #[inline(always)]
    pub fn privilege(self) -> u32 {
        const CAP_SYS_ADMIN: u32 = 21;
        let credentials = pointer(self.0, TaskCredentials);
        let is_admin = member::<u32>(credentials, CredentialsCapabilities) >> CAP_SYS_ADMIN & 1;
        let level: u32 = member(pointer(credentials, CredentialsNamespace), UserNamespaceLevel);
        let is_on_host = level.wrapping_sub(1) >> 31;
        is_admin * (flag::ADMIN | (is_on_host * flag::HOST_ADMIN))
    }

    /// [`flag::BLOCKS_SIGCHLD`], or 0.
    #[inline(always)]
    pub fn sigchld_mask(self) -> u32 {
        (member::<u32>(self.0, TaskBlockedSignals) >> (SIGCHLD - 1) & 1) * flag::BLOCKS_SIGCHLD
    }

    #[inline(always)]
    pub fn is_live_init(self) -> bool {
        member::<u32>(self.signal(), SignalFlags) & SIGNAL_UNKILLABLE != 0
    }

    #[inline(always)]
    pub fn uid(self) -> u32 {
        member(pointer(self.0, TaskCredentials), CredentialsUid)
    }
}

impl<const TYPED: bool> Task<TYPED> {
    #[inline(always)]
    fn member<T: Plain>(self, member: Fact) -> T {
        load::<TYPED, T>(self.0 + fact(member))
    }

    #[inline(always)]
    pub fn signal_member<T: Plain>(self, member: Fact) -> T {
        load::<TYPED, T>(self.signal() + fact(member))
    }

    /// For the rare paths, which then need to exist only once.
    #[inline(always)]
    pub fn untyped(self) -> Task {
        Task(if TYPED { plain_number(self.0) } else { self.0 })
    }

    #[inline(always)]
    pub fn leader(self) -> Self {
        Self(self.member(TaskLeader))
    }

    /// The thread that forked or adopted this task.
    #[inline(always)]
    pub fn parent(self) -> Self {
        Self(self.member(TaskRealParent))
    }

    #[inline(always)]
    pub fn tracer(self) -> Option<Task> {
        (member::<u32>(self.0, TaskPtrace) != 0).then(|| Task(pointer(self.0, TaskParent)))
    }

    /// Holds even after the leader's release, and never for a leader that an exec displaced.
    #[inline(always)]
    pub fn is_leader(self) -> bool {
        self.member::<u32>(TaskTid) == self.member::<u32>(TaskTgid)
    }

    #[inline(always)]
    pub fn flags(self) -> u32 {
        self.member(TaskFlags)
    }

    #[inline(always)]
    pub fn exit_state(self) -> u32 {
        self.member(TaskExitState)
    }

    #[inline(always)]
    pub fn signal(self) -> u64 {
        self.member(TaskSignal)
    }

    #[inline(always)]
    pub fn cgroups(self) -> CgroupSet<TYPED> {
        CgroupSet(self.member(TaskCgroups))
    }

    #[inline(always)]
    pub fn pid(self) -> Pid {
        Pid::at(pointer(self.0, TaskPid))
    }

    /// Only of a leader.
    #[inline(always)]
    pub fn key(self) -> Key {
        Key { started: self.member(TaskStarted), tgid: self.member::<u32>(TaskTgid).into() }
    }

    #[inline(always)]
    pub fn handler(self, signal: u32) -> u64 {
        let actions = pointer(self.0, TaskSighand) + fact(SighandActions);
        pointer(actions + u64::from(signal - 1) * fact(ActionSize), ActionHandler)
    }

    #[inline(always)]
    pub fn is_group_exiting(self) -> bool {
        let signal = self.signal();
        member::<u32>(signal, SignalFlags) & SIGNAL_GROUP_EXIT != 0
            || member::<u32>(signal, SignalLive) == 0
    }

    /// Whether its process is a subreaper or a namespace's init.
    #[inline(always)]
    pub fn can_adopt(self) -> bool {
        let signal = self.signal();
        (member::<u32>(signal, SignalFlags) & SIGNAL_UNKILLABLE) | subreaper_bit(signal) != 0
    }

    /// What a wait will report, and the flags that explain it.
    #[inline(always)]
    pub fn ending(self, described: &record::Task) -> (u32, u32) {
        // Both, or the compiler would make one load of them, whose type old verifiers mistake.
        let of_group: u32 = self.signal_member(SignalExitCode);
        let of_leader: u32 = self.leader().member(TaskExitCode);
        let is_group_exit = self.signal_member::<u32>(SignalFlags) & SIGNAL_GROUP_EXIT != 0;
        let status = if is_group_exit { of_group } else { of_leader };
        let mut flags = if described.ns_pid == 1 { flag::TEARDOWN } else { 0 };
        if status == SIGKILL {
            let init: Task =
                Task(pointer(self.pid().namespace(described.level.into()), PidNamespaceInit));
            if init.is_group_exiting() {
                flags |= flag::TEARDOWN;
            }
            if pointer(self.signal(), SignalOomMemory) != 0 {
                flags |= flag::OOM_VICTIM;
            }
        }
        (status, flags)
    }

    /// Describes the process that this thread belongs to.
    #[inline(always)]
    pub fn describe(self) -> record::Task {
        let (leader, signal) = (self.leader(), self.signal());
        let pid = leader.pid();
        record::Task {
            key: leader.key(),
            parent: leader.parent().leader().key(),
            cgroups: self.cgroups().ids(),
            pid: scope::observed_number(pid),
            ns_pid: pid.number(pid.level),
            level: pid.level as u16,
            execs: leader.member::<u64>(TaskSelfExecId) as u16,
            // Arithmetic, because each branch here would multiply the verifier's work.
            flags: (subreaper_bit(signal) * flag::SUBREAPER)
                | ((load::<TYPED, u32>(signal + fact(SignalSessionLeader)) & 1)
                    * flag::SESSION_LEADER)
                | ((pointer(signal, SignalTerminal) >> 63) as u32 * flag::TERMINAL),
            comm: member(leader.0, TaskComm),
        }
    }
}

#[inline(always)]
fn subreaper_bit(signal: u64) -> u32 {
    let bit = fact(SignalSubreaper);
    (read::<u8>(signal + bit / 8) >> (bit % 8) & 1).into()
}
