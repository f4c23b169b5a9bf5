//! Questions about a `task_struct`.

use aya_ebpf::helpers::generated::{bpf_get_current_task, bpf_probe_read_kernel_str};
use reaper_common::layout::Fact::{self, *};
use reaper_common::record::{self, Key, flag};

use crate::cgroup::CgroupSet;
use crate::credentials::Credentials;
use crate::memory::{Plain, fact, is_set, load, member, plain_number, pointer};
use crate::pid::{Pid, is_nested, observed_number};

pub const PF_EXITING: u32 = 0x4;
pub const PF_KTHREAD: u32 = 0x20_0000;
const SIGNAL_GROUP_EXIT: u32 = 0x4;
/// Only an init has this flag, until it begins to exit.
const SIGNAL_UNKILLABLE: u32 = 0x40;
const SIGKILL: u32 = 9;
pub const SIGCHLD: u32 = 17;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Task<const TYPED: bool = false>(pub u64);

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper has no preconditions.
        Self(unsafe { bpf_get_current_task() })
    }

    /// The address of that name, or 0.
    #[inline(always)]
    pub fn executable_name(self) -> u64 {
        let file = pointer(pointer(self.0, TaskMemory), MemoryExecutable);
        pointer(pointer(file, FileEntry), EntryName)
    }

    /// [`flag::NAMED_AFTER_FILE`], or 0.
    #[inline(never)]
    pub fn naming(self) -> u32 {
        let (mut file, mut comm) = ([0u64; 2], [0u64; 2]);
        // SAFETY: the helper checks each address, and writes no more than the array holds.
        unsafe {
            bpf_probe_read_kernel_str(file.as_mut_ptr().cast(), 16, self.executable_name() as _);
            bpf_probe_read_kernel_str(comm.as_mut_ptr().cast(), 16, (self.0 + fact(TaskComm)) as _);
        }
        flag_if_zero((file[0] ^ comm[0]) | (file[1] ^ comm[1]), flag::NAMED_AFTER_FILE)
    }

    #[inline(always)]
    pub fn is_live_init(self) -> bool {
        member::<u32>(self.signal(), SignalFlags) & SIGNAL_UNKILLABLE != 0
    }
}

impl<const TYPED: bool> Task<TYPED> {
    #[inline(always)]
    pub fn member<T: Plain>(self, member: Fact) -> T {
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
        (self.member::<u32>(TaskPtrace) != 0).then(|| Task(pointer(self.0, TaskParent)))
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
        Pid::at::<TYPED>(self.member(TaskPid))
    }

    /// Some verifiers want a typed pointer that RCU protects to be checked for null.
    #[inline(always)]
    pub fn credentials(self) -> Option<Credentials<TYPED>> {
        let address = self.member(TaskCredentials);
        (!TYPED || address != 0).then_some(Credentials(address))
    }

    #[inline(always)]
    pub fn uid(self) -> u32 {
        self.credentials().map_or(0, Credentials::uid)
    }

    #[inline(always)]
    pub fn privilege(self) -> u32 {
        self.credentials().map_or(0, Credentials::privilege)
    }

    /// [`flag::BLOCKS_SIGCHLD`], or 0.
    #[inline(always)]
    pub fn sigchld_mask(self) -> u32 {
        (self.member::<u32>(TaskBlockedSignals) >> (SIGCHLD - 1) & 1) * flag::BLOCKS_SIGCHLD
    }

    /// Only of a leader.
    #[inline(always)]
    pub fn key(self) -> Key {
        Key { started: self.member(TaskStarted), tgid: self.member::<u32>(TaskTgid).into() }
    }

    /// Always by helper: some verifiers take a handler for a pointer, and allow no arithmetic on it.
    #[inline(always)]
    pub fn handler(self, signal: u32) -> u64 {
        let actions = pointer(self.0, TaskSighand) + fact(SighandActions);
        pointer(actions + u64::from(signal - 1) * fact(ActionSize), ActionHandler)
    }

    #[inline(always)]
    pub fn is_group_exiting(self) -> bool {
        self.signal_member::<u32>(SignalFlags) & SIGNAL_GROUP_EXIT != 0
            || self.signal_member::<u32>(SignalLive) == 0
    }

    /// Of a thread that exits. Threads that exit together can each say so; the reader drops repeats.
    #[inline(always)]
    pub fn is_last_thread(self) -> bool {
        self.signal_member::<u32>(SignalLive) == 0
    }

    /// Whether its process is a subreaper or a namespace's init.
    #[inline(always)]
    pub fn can_adopt(self) -> bool {
        let signal = self.signal();
        let flags: u32 = load::<TYPED, _>(signal + fact(SignalFlags));
        (flags & SIGNAL_UNKILLABLE) | subreaper_bit::<TYPED>(signal) != 0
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
            flags |= self.reasons_for_kill(described.level.into());
        }
        (status, flags)
    }

    #[inline(never)]
    fn reasons_for_kill(self, level: u32) -> u32 {
        let init: Task = Task(pointer(self.pid().namespace(level), PidNamespaceInit));
        let is_oom_victim = pointer(self.signal(), SignalOomMemory) != 0;
        (u32::from(init.is_group_exiting()) * flag::TEARDOWN)
            | (u32::from(is_oom_victim) * flag::OOM_VICTIM)
    }

    /// Describes the process that this thread belongs to.
    #[inline(always)]
    pub fn describe(self) -> record::Task {
        let (leader, signal) = (self.leader(), self.signal());
        let (pid, key) = (leader.pid(), leader.key());
        record::Task {
            key,
            parent: leader.parent().leader().key(),
            cgroups: self.cgroups().ids(),
            pid: if is_nested() { observed_number(pid) } else { key.tgid as u32 },
            ns_pid: pid.own_number::<TYPED>(),
            level: pid.level as u16,
            execs: leader.member::<u64>(TaskSelfExecId) as u16,
            // Arithmetic, because each branch here would multiply the verifier's work.
            flags: (subreaper_bit::<TYPED>(signal) * flag::SUBREAPER)
                | ((load::<TYPED, u32>(signal + fact(SignalSessionLeader)) & 1)
                    * flag::SESSION_LEADER)
                | (is_set::<TYPED>(load::<TYPED, _>(signal + fact(SignalTerminal)))
                    * flag::TERMINAL),
            comm: leader.comm(),
        }
    }

    #[inline(always)]
    fn comm(self) -> [u8; 16] {
        if !TYPED {
            return member(self.0, TaskComm);
        }
        let start = self.0 + fact(TaskComm);
        let halves: [u64; 2] = [load::<TYPED, _>(start), load::<TYPED, _>(start + 8)];
        (u128::from(halves[1]) << 64 | u128::from(halves[0])).to_le_bytes()
    }
}

#[inline(always)]
fn subreaper_bit<const TYPED: bool>(signal: u64) -> u32 {
    let bit = fact(SignalSubreaper);
    (load::<TYPED, u8>(signal + bit / 8) >> (bit % 8) & 1).into()
}

/// With no branch, which would double the verifier's work.
#[inline(always)]
pub fn flag_if_zero(value: u64, flag: u32) -> u32 {
    let is_not_zero = core::hint::black_box(value | value.wrapping_neg()) >> 63;
    (is_not_zero as u32 ^ 1) * flag
}
