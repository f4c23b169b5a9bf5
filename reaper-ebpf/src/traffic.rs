//! Counts what arrives on the sockets of suspects, where the kernel keeps no count of its own.
//!
//! Each hook is attached only while a suspect needs it. It goes on a function that only its kind of
//! traffic passes, by fentry or else by a kprobe. A kernel that allows neither has tracepoints,
//! which more traffic passes.

use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::{HashMap, PerCpuArray};
use aya_ebpf::programs::RawTracePointContext;
use reaper_common::layout::Fact::*;
use reaper_common::record::Descriptor;
use reaper_common::usage::descriptor_flag::COUNTED;
use reaper_common::usage::{MAX_WATCHED, WatchedProcess, WatchedSocket, hook, socket_key};

use crate::memory::{fact, has, member, plain_number, pointer, read};
use crate::sockets::{self, AF_INET, AF_INET6, AF_UNIX, IPPROTO_TCP, TCP_ESTABLISHED};
use crate::task::Task;

/// In every network namespace.
const LOOPBACK: u32 = 1;
const TCP_SYN_SENT: u8 = 2;
const TCP_SYN_RECV: u8 = 3;
/// A child that is too young for the table is found through an ancestor, this far up at most.
const GENERATIONS: u32 = 4;

#[map]
static PROCESSES: HashMap<u32, WatchedProcess> = HashMap::with_max_entries(MAX_WATCHED, 0);

#[map]
static SOCKETS: HashMap<u64, WatchedSocket> = HashMap::with_max_entries(MAX_WATCHED, 0);

/// How often the tracepoints have run, which is what they cost the machine.
#[map]
static PASSES: PerCpuArray<u64> = PerCpuArray::with_max_entries(1, 0);

#[inline(always)]
fn count_pass() {
    if let Some(passes) = PASSES.get_ptr_mut(0) {
        // SAFETY: the slot is this CPU's, and a lost increment does no harm.
        unsafe { *passes += 1 };
    }
}

#[inline(always)]
pub fn add_counts(found: &mut Descriptor) {
    if found.hook != hook::NONE
        && let Some(socket) = SOCKETS.get_ptr(socket_key(found.hook, found.inode, found.peer))
    {
        // SAFETY: the table's memory is never freed, and each count is one word.
        (found.received, found.exchanged) = unsafe { ((*socket).received, (*socket).exchanged) };
        found.flags |= COUNTED;
    }
}

#[inline(always)]
pub fn sockets_used_by(leader: Task) -> Option<u64> {
    // SAFETY: as above.
    listed(leader.member(TaskTgid), || leader).map(|watched| unsafe { (*watched).sockets })
}

/// Nearly every process is turned away by its PID alone.
#[inline(always)]
fn listed(tgid: u32, leader: impl FnOnce() -> Task) -> Option<*mut WatchedProcess> {
    let watched = PROCESSES.get_ptr_mut(tgid)?;
    // SAFETY: as above.
    (unsafe { (*watched).started } == leader().member::<u64>(TaskStarted)).then_some(watched)
}

/// Only a change matters, so two CPUs may lose an increment between them.
///
/// What `is_local` is delivered in the sender's own call. Any other packet interrupts a task that
/// has nothing to do with it.
#[inline(always)]
fn count_arrival(key: u64, is_local: impl FnOnce() -> bool) {
    let Some(watched) = SOCKETS.get_ptr_mut(key) else { return };
    // SAFETY: as above.
    unsafe {
        (*watched).exchanged = (*watched).exchanged.wrapping_add(1);
        if !is_local() || family_of_current_task() != (*watched).family {
            (*watched).received = (*watched).received.wrapping_add(1);
        }
    }
}

/// Or 0.
#[inline(never)]
fn family_of_current_task() -> u64 {
    let mut task = Task::current().leader();
    for _ in 0..GENERATIONS {
        if let Some(watched) = listed(task.member(TaskTgid), || task) {
            // SAFETY: as above.
            return unsafe { (*watched).family };
        }
        task = task.parent().leader();
    }
    0
}

#[inline(always)]
fn inode_of(sock: u64) -> u64 {
    member(pointer(sock, SockSocket), SocketInodeNumber)
}

#[inline(always)]
fn is_from_loopback(packet: u64) -> bool {
    member::<u32>(packet, PacketInterface) == LOOPBACK
}

#[inline(always)]
fn count_connection(listener: u64, packet: u64) {
    let key = sockets::address_key(listener, sockets::local_address(listener));
    count_arrival(key, || is_from_loopback(packet));
}

#[inline(always)]
fn count_message_from(socket: u64) {
    if has(UnixPeer) {
        count_arrival(inode_of(pointer(pointer(socket, SocketSock), UnixPeer)), || true);
    }
}

/// Not netlink, which a library opens to list addresses.
#[inline(always)]
fn count_own_socket(family: impl FnOnce() -> u16) {
    let tgid = (bpf_get_current_pid_tgid() >> 32) as u32;
    if let Some(watched) = listed(tgid, || Task::current().leader())
        && matches!(family(), AF_UNIX | AF_INET | AF_INET6)
    {
        // SAFETY: as above.
        unsafe { (*watched).sockets += 1 };
    }
}

#[inline(always)]
fn argument_of_kprobe(registers: u64, index: usize) -> u64 {
    let offset = match has(Registers) {
        true => fact(Registers) + index as u64 * 8,
        false => fact([Argument0, Argument1, Argument2, Argument3][index]),
    };
    read(plain_number(registers) + offset)
}

macro_rules! hooks {
    ($($fentry:ident, $kprobe:ident: |$argument:ident| $body:expr;)*) => {$(
        #[unsafe(no_mangle)]
        #[unsafe(link_section = "fentry")]
        fn $fentry(arguments: &[u64; 4]) -> i32 {
            let $argument = |index: usize| plain_number(arguments[index]);
            $body;
            0
        }

        #[unsafe(no_mangle)]
        #[unsafe(link_section = "kprobe")]
        fn $kprobe(registers: u64) -> i32 {
            let $argument = |index| argument_of_kprobe(registers, index);
            $body;
            0
        }
    )*};
}

// The loader has the functions that they go on.
hooks! {
    tcp_listener, tcp_listener_probe: |argument| count_connection(argument(2), argument(3));
    udp, udp_probe: |argument| count_arrival(inode_of(argument(0)), || is_from_loopback(argument(1)));
    unix_listener, unix_listener_probe: |argument| count_arrival(inode_of(argument(1)), || true);
    unix_datagrams, unix_datagrams_probe: |argument| {
        count_arrival(member(argument(1), SocketInodeNumber), || true)
    };
    unix_stream, unix_stream_probe: |argument| count_message_from(argument(0));
    unix_packets, unix_packets_probe: |argument| count_message_from(argument(0));
    own_sockets, own_sockets_probe: |argument| count_own_socket(|| argument(1) as u16);
    own_connections, own_connections_probe: |argument| count_own_socket(|| argument(1) as u16);
}

/// A new connection does not say which listener it is for: the one on its address, or the wildcard.
#[raw_tracepoint]
fn inet_sock_set_state(context: RawTracePointContext) -> i32 {
    count_pass();
    if (context.arg::<u8>(1), context.arg::<u8>(2)) == (TCP_SYN_RECV, TCP_ESTABLISHED) {
        let sock = context.arg(0);
        let exact = sockets::address_key(sock, sockets::local_address(sock));
        let key =
            if SOCKETS.get_ptr(exact).is_some() { exact } else { sockets::address_key(sock, 0) };
        count_arrival(key, || sockets::is_local(sock));
    } else if context.arg::<u8>(2) == TCP_SYN_SENT {
        count_own_socket(|| AF_INET);
    }
    0
}

/// From 6.3 on. It is not given the packet, so a datagram may be from anywhere.
#[raw_tracepoint]
fn sk_data_ready(context: RawTracePointContext) -> i32 {
    count_pass();
    let sock = context.arg(0);
    if member::<u16>(sock, SockProtocol) != IPPROTO_TCP {
        count_arrival(inode_of(sock), || member::<u16>(sock, SockFamily) == AF_UNIX);
    }
    0
}

/// From 6.3 on.
#[raw_tracepoint]
fn sock_send_length(context: RawTracePointContext) -> i32 {
    count_pass();
    let sock = context.arg(0);
    count_own_socket(|| member(sock, SockFamily));
    0
}
