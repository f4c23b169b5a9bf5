//! Where things are in the running kernel. rustc emits no CO-RE relocations, so the loader
//! looks each fact up in BTF and writes it into the programs, as a [blank](crate::blank).

/// How to find a fact in BTF. A path steps through embedded structs with `.`, and `|` separates
/// the names that a member has had.
#[derive(Clone, Copy, Debug)]
pub enum Source {
    /// The byte offset of a member of this size, or of any size if 0.
    Member(&'static str, &'static str, u32),
    /// The bit offset of a flag that is a bitfield on some kernels and a bool on others.
    Bit(&'static str, &'static str),
    Size(&'static str),
    Enumerator(&'static str, &'static str),
    /// 0, if the kernel has a typedef of this name.
    Typedef(&'static str),
}

/// The value of an optional fact that this kernel lacks.
pub const ABSENT: u32 = u32::MAX;

macro_rules! facts {
    (required { $($required:ident = $source:expr,)* } optional { $($optional:ident = $other:expr,)* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Fact { $($required,)* $($optional,)* }

        /// In the order of [`Fact`], each with whether reaper needs it.
        pub const SOURCES: &[(Source, bool)] = {
            use Source::*;
            &[$(($source, true),)* $(($other, false),)*]
        };
    };
}

pub const FACTS: usize = SOURCES.len();

facts! {
    required {
        TaskState = Member("task_struct", "__state|state", 0),
        TaskFlags = Member("task_struct", "flags", 4),
        TaskPtrace = Member("task_struct", "ptrace", 4),
        TaskTid = Member("task_struct", "pid", 4),
        TaskTgid = Member("task_struct", "tgid", 4),
        TaskRealParent = Member("task_struct", "real_parent", 8),
        TaskParent = Member("task_struct", "parent", 8),
        TaskLeader = Member("task_struct", "group_leader", 8),
        TaskPid = Member("task_struct", "thread_pid", 8),
        TaskExitState = Member("task_struct", "exit_state", 4),
        TaskExitCode = Member("task_struct", "exit_code", 4),
        TaskStarted = Member("task_struct", "start_boottime", 8),
        TaskComm = Member("task_struct", "comm", 0),
        TaskSignal = Member("task_struct", "signal", 8),
        TaskSighand = Member("task_struct", "sighand", 8),
        TaskCgroups = Member("task_struct", "cgroups", 8),
        TaskMemory = Member("task_struct", "mm", 8),
        TaskNamespaces = Member("task_struct", "nsproxy", 8),
        TaskParentExecId = Member("task_struct", "parent_exec_id", 8),
        TaskSelfExecId = Member("task_struct", "self_exec_id", 8),
        TaskCredentials = Member("task_struct", "real_cred", 8),
        TaskFiles = Member("task_struct", "files", 8),
        TaskFolders = Member("task_struct", "fs", 8),
        TaskBlockedSignals = Member("task_struct", "blocked", 8),
        TaskParentDeathSignal = Member("task_struct", "pdeath_signal", 4),
        FoldersRoot = Member("fs_struct", "root.dentry", 8),
        FoldersCurrent = Member("fs_struct", "pwd.dentry", 8),
        CredentialsUid = Member("cred", "uid", 4),
        CredentialsUser = Member("cred", "user", 8),
        CredentialsCapabilities = Member("cred", "cap_effective", 8),
        CredentialsNamespace = Member("cred", "user_ns", 8),
        UserNamespaceLevel = Member("user_namespace", "level", 4),
        SignalLive = Member("signal_struct", "live", 4),
        SignalThreads = Member("signal_struct", "nr_threads", 4),
        SignalFlags = Member("signal_struct", "flags", 4),
        SignalPending = Member("signal_struct", "shared_pending.signal", 8),
        SignalExitCode = Member("signal_struct", "group_exit_code", 4),
        SignalPids = Member("signal_struct", "pids", 32),
        SignalSessionLeader = Member("signal_struct", "leader", 4),
        SignalTerminal = Member("signal_struct", "tty", 8),
        SignalOomMemory = Member("signal_struct", "oom_mm", 8),
        SignalLimits = Member("signal_struct", "rlim", 0),
        SignalSubreaper = Bit("signal_struct", "is_child_subreaper"),
        SighandActions = Member("sighand_struct", "action", 0),
        ActionHandler = Member("k_sigaction", "sa.sa_handler", 8),
        ActionSize = Size("k_sigaction"),
        SiginfoCode = Member("kernel_siginfo", "si_code", 4),
        SiginfoChild = Member("kernel_siginfo", "_sifields._sigchld._pid", 4),
        MemoryArgumentsStart = Member("mm_struct", "arg_start", 8),
        MemoryArgumentsEnd = Member("mm_struct", "arg_end", 8),
        MemoryExecutable = Member("mm_struct", "exe_file", 8),
        ExecPath = Member("linux_binprm", "filename", 8),
        ExecInterpreter = Member("linux_binprm", "interp", 8),
        FileEntry = Member("file", "f_path.dentry", 8),
        EntryName = Member("dentry", "d_name.name", 8),
        PidLevel = Member("pid", "level", 4),
        PidNumbers = Member("pid", "numbers", 0),
        PidSize = Size("pid"),
        PidTasks = Member("pid", "tasks", 0),
        UpidNumber = Member("upid", "nr", 4),
        UpidNamespace = Member("upid", "ns", 8),
        UpidSize = Size("upid"),
        PidNamespaceInit = Member("pid_namespace", "child_reaper", 8),
        PidNamespaceInode = Member("pid_namespace", "ns.inum", 4),
        PidNamespaceUsed = Member("pid_namespace", "pid_allocated", 4),
        NamespacesCgroup = Member("nsproxy", "cgroup_ns", 8),
        CgroupNamespaceRoot = Member("cgroup_namespace", "root_cset", 8),
        SetUnified = Member("css_set", "dfl_cgrp", 8),
        SetControllers = Member("css_set", "subsys", 0),
        ControllerCgroup = Member("cgroup_subsys_state", "cgroup", 8),
        ControllerParent = Member("cgroup_subsys_state", "parent", 8),
        CgroupParent = Member("cgroup", "self.parent", 8),
        CgroupSelf = Member("cgroup", "self", 0),
        CgroupFlags = Member("cgroup", "flags", 8),
        CgroupLevel = Member("cgroup", "level", 4),
        CgroupNode = Member("cgroup", "kn", 8),
        CgroupRoot = Member("cgroup", "root", 8),
        NodeId = Member("kernfs_node", "id", 8),
        NodeName = Member("kernfs_node", "name", 8),
        FileInode = Member("file", "f_inode", 8),
        FileMode = Member("file", "f_mode", 4),
        FilePrivate = Member("file", "private_data", 8),
        InodeNumber = Member("inode", "i_ino", 8),
        InodeMode = Member("inode", "i_mode", 2),
        InodeDevice = Member("inode", "i_rdev", 4),
        InodeSuperblock = Member("inode", "i_sb", 8),
        SuperblockDevice = Member("super_block", "s_dev", 4),
        SuperblockMagic = Member("super_block", "s_magic", 8),
        SocketSock = Member("socket", "sk", 8),
        SocketType = Member("socket", "type", 2),
        SocketFile = Member("socket", "file", 8),
        SockFamily = Member("sock", "__sk_common.skc_family", 2),
        SockState = Member("sock", "__sk_common.skc_state", 1),
        SockPort = Member("sock", "__sk_common.skc_num", 2),
        SockPeerPort = Member("sock", "__sk_common.skc_dport", 2),
        SockAddresses = Member("sock", "__sk_common.skc_addrpair", 8),
        SockSocket = Member("sock", "sk_socket", 8),
        SockProtocol = Member("sock", "sk_protocol", 2),
        SockBacklog = Member("sock", "sk_max_ack_backlog", 4),
        SockChoices = Bit("sock", "sk_userlocks"),
        SockPeerPid = Member("sock", "sk_peer_pid", 8),
        SocketWaiters = Member("socket", "wq.wait.head", 16),
        SocketInodeNumber = Member("socket_alloc", "vfs_inode.i_ino", 8),
        TcpReceived = Member("tcp_sock", "bytes_received", 8),
        TcpSent = Member("tcp_sock", "bytes_sent", 8),
        PacketInterface = Member("sk_buff", "skb_iif", 4),
        NetworkInode = Member("net", "ns.inum", 4),
        PipeHead = Member("pipe_inode_info", "head", 4),
        PipeReaders = Member("pipe_inode_info", "rd_wait.head", 16),
        TaskRuntime = Member("task_struct", "se.sum_exec_runtime", 8),
        SignalRuntime = Member("signal_struct", "sum_sched_runtime", 8),
    }
    optional {
        // From 7.0 on this guards tracepoints, which had run with preemption off.
        PreemptibleTracepoints = Typedef("class_srcu_fast_notrace_t"),
        FreezerController = Enumerator("cgroup_subsys_id", "freezer_cgrp_id"),
        FreezerState = Member("freezer", "state", 4),
        PidsController = Enumerator("cgroup_subsys_id", "pids_cgrp_id"),
        PidsCurrent = Member("pids_cgroup", "counter", 8),
        PidsMax = Member("pids_cgroup", "limit", 8),
        // A kernel has one of these two. The second came with 6.11.
        PidsRefusals = Member("pids_cgroup", "events_limit", 8),
        PidsLocalEvents = Member("pids_cgroup", "events_local", 16),
        // From 5.16 on. Before that, a process did not count as exiting during its core dump.
        SignalCoreDump = Member("signal_struct", "core_state", 8),
        // Each PID namespace has its own from 6.14 on.
        PidNamespaceMax = Member("pid_namespace", "pid_max", 4),
        // A user's tasks were counted in the first until 5.14, and are in the last from 6.1 on.
        UserTasks = Member("user_struct", "processes", 4),
        CredentialsCounts = Member("cred", "ucounts", 8),
        CountsOfAll = Member("ucounts", "ucount", 0),
        CountsTasksIndex = Enumerator("ucount_type", "UCOUNT_RLIMIT_NPROC"),
        CountsOfLimits = Member("ucounts", "rlimit", 0),
        // Absent without CONFIG_FILE_LOCKING.
        InodeLocks = Member("inode", "i_flctx", 8),
        LocksOfFlock = Member("file_lock_context", "flc_flock", 16),
        LocksOfFcntl = Member("file_lock_context", "flc_posix", 16),
        LockLink = Member("file_lock", "c.flc_list|fl_list", 16),
        LockFile = Member("file_lock", "c.flc_file|fl_file", 8),
        LockTaker = Member("file_lock", "c.flc_pid|fl_pid", 4),
        LockWaiters = Member("file_lock", "c.flc_blocked_requests|fl_blocked_requests", 16),
        LockWaiterLink = Member("file_lock", "c.flc_blocked_member|fl_blocked_member", 16),
        // A kernel has one of these two. The second came with 6.1.
        CgroupAncestorIds = Member("cgroup", "ancestor_ids", 0),
        CgroupAncestors = Member("cgroup", "ancestors", 0),
        // Absent where Unix sockets are a module.
        UnixPeer = Member("unix_sock", "peer", 8),
        UnixAddress = Member("unix_sock", "addr", 8),
        AddressHolders = Member("unix_address", "refcnt", 4),
        // Absent without CONFIG_TASK_XACCT, and the next two without CONFIG_TASK_IO_ACCOUNTING.
        TaskWritten = Member("task_struct", "ioac.wchar", 8),
        SignalWritten = Member("signal_struct", "ioac.wchar", 8),
        TaskDirtied = Member("task_struct", "ioac.write_bytes", 8),
        SignalDirtied = Member("signal_struct", "ioac.write_bytes", 8),
        // Absent without network namespaces, and the next two without IPv6.
        SockNetwork = Member("sock", "__sk_common.skc_net.net", 8),
        SockPeerAddress6 = Member("sock", "__sk_common.skc_v6_daddr", 16),
        SockAddress6 = Member("sock", "__sk_common.skc_v6_rcv_saddr", 16),
        // Where a kprobe finds a function's arguments: on arm64 in the first, or else in the others.
        Registers = Member("pt_regs", "regs", 0),
        Argument0 = Member("pt_regs", "di", 8),
        Argument1 = Member("pt_regs", "si", 8),
        Argument2 = Member("pt_regs", "dx", 8),
        Argument3 = Member("pt_regs", "cx", 8),
    }
}
